"""F-coref, through the fastcoref library, with its side effects contained."""

import contextlib
import logging
import random
from collections.abc import Iterator, Sequence

import numpy as np
import spacy

from data_pipelines.errors import UserError
from data_pipelines.records.analysis import Span

_OR_RULES = "or choose the rules with --coref rules (--config.data.coref=rules in a config)."


class FCoref:
    def __init__(self, model: str) -> None:
        with _global_state_kept():
            try:
                import datasets
                import fastcoref
                import torch
                from fastcoref.coref_models.modeling_fcoref import FCorefModel
            except ImportError as error:
                raise UserError(
                    f'fastcoref is not installed ({error}). Run `pip install ".[torch]"`, '
                    + _OR_RULES
                ) from error

            logging.getLogger("fastcoref").setLevel(logging.WARNING)
            datasets.disable_progress_bars()
            FCorefModel.all_tied_weights_keys = {}  # transformers 5 asks for it; fastcoref has none
            try:
                with torch.random.fork_rng(devices=[]):
                    # It only tokenises, so a blank pipeline saves parsing each story twice.
                    self._model = fastcoref.FCoref(
                        model, nlp=spacy.blank("en"), enable_progress_bar=False
                    )
            except (OSError, ValueError, AttributeError) as error:
                raise UserError(
                    f"Cannot load F-coref's weights {model!r}: {str(error).splitlines()[0]}\n"
                    "Fetch them with `hf download biu-nlp/f-coref` where the Hugging Face Hub can "
                    "be reached, " + _OR_RULES
                ) from error

    def clusters(self, stories: Sequence[str]) -> list[list[list[Span]]]:
        """Each story's clusters of character spans."""
        texts = list(dict.fromkeys(story for story in stories if story.strip()))
        results = self._model.predict(texts) if texts else []
        found = {result.text: result for result in results}
        for text in texts:
            if text not in found:  # fastcoref drops these without a word
                raise UserError(
                    f"A story is longer than F-coref's limit of {self._model.max_doc_len} tokens: "
                    f"{text[:60]!r}... Shorten it, " + _OR_RULES
                )

        def spans(story: str) -> Iterator[list[Span]]:
            for cluster in found[story].clusters:
                # A mention that starts or ends on a special token has no characters.
                located = (found[story].char_map[mention][1] for mention in cluster)
                yield [span for span in located if span is not None]

        return [list(spans(story)) if story in found else [] for story in stories]


@contextlib.contextmanager
def _global_state_kept() -> Iterator[None]:
    """Importing fastcoref configures the root logger, and loading it reseeds the generators."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        root.setLevel(level)
        root.handlers[:] = handlers
        random.setstate(python_state)
        np.random.set_state(numpy_state)
