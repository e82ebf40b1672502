"""Extractive question answering: which words of the story answer "Who is the winner?"."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int
from scipy.special import softmax

from data_pipelines.common.hub import pretrained_config, pretrained_tokenizer
from data_pipelines.errors import UserError
from data_pipelines.records.analysis import Span
from skvg_jax.core.parameters import InitRngs
from skvg_jax.layers.bert import Bert, BertSpec
from skvg_jax.layers.linear import Linear
from skvg_jax.weights import bert
from skvg_jax.weights.snapshots import restore

_LENGTHS = (104, 160, 384)  # each is compiled once; most stories fit the first
_LONGEST_QUESTION = 48
_RENAMES = [(r"^encoder/", ""), *bert.RENAMES, (r"^(?!qa_outputs)", "roberta/")]


class SpanModel(nnx.Module):
    def __init__(self, spec: BertSpec, *, rngs: nnx.Rngs) -> None:
        self.encoder = Bert(spec, rngs=rngs)
        self.qa_outputs = Linear(spec.width, 2, rngs=rngs)

    def __call__(
        self, ids: Int[Array, " tokens"], mask: Bool[Array, " tokens"]
    ) -> Float[Array, "tokens 2"]:
        """Logits for the answer's first and last token."""
        tokens = self.encoder(ids, mask, dtype=self.qa_outputs.kernel.dtype)
        return self.qa_outputs(tokens.astype("float32"))


@dataclass(frozen=True)
class Reply:
    offsets: Int[np.ndarray, "tokens 2"]  # characters of the story
    logits: Float[np.ndarray, "tokens 2"]
    silence: float  # by how much "the story does not say" beats the best span, in logits

    def share(self, spans: Iterable[Span]) -> float:
        """The probability that the answer starts or ends within these spans."""
        inside = np.zeros(len(self.offsets), bool)
        for start, end in spans:
            inside |= (self.offsets[:, 0] < end) & (self.offsets[:, 1] > start)
        return float(softmax(self.logits, axis=0)[inside].sum() / 2)


class Reader:
    def __init__(self, source: str, dtype: str = "float32") -> None:
        model = _load_model(source, dtype)
        self._words = np.asarray(model.encoder.words.embedding[...])
        self._average_word = self._words[::16].mean(0)
        graph, self._state = nnx.split(model)
        self._mark = jax.jit(lambda state, ids, mask: nnx.merge(graph, state)(ids, mask))
        self._tokenizer = pretrained_tokenizer(source)
        self._tokenizer.encode_special_tokens = True  # a "</s>" in a story is only text
        self._tokenizer.post_processor = None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def ask(self, question: str, story: str) -> Reply:
        """A long story is read in windows that overlap by half."""
        start, end, pad = map(self._tokenizer.token_to_id, ("<s>", "</s>", "<pad>"))
        asked = [start, *self._tokenizer.encode(question).ids[:_LONGEST_QUESTION], end, end]
        tokens = self._tokenizer.encode(story)
        room = _LENGTHS[-1] - len(asked) - 1
        logits = np.full((len(tokens), 2), -np.inf, np.float32)
        silence = np.inf
        for first in range(0, max(len(tokens) - room // 2, 1), room // 2):
            window = tokens.ids[first : first + room]
            ids = [*asked, *window, end]
            length = next(length for length in _LENGTHS if length >= len(ids))
            padded = np.array(ids + [pad] * (length - len(ids)), np.int32)
            marks = jax.device_get(self._mark(self._state, padded, np.arange(length) < len(ids)))
            part = logits[first : first + len(window)]
            np.maximum(part, marks[len(asked) : len(ids) - 1], out=part)
            silence = min(silence, marks[0].sum())
        return Reply(np.array(tokens.offsets), logits, float(silence - logits.max(0).sum()))

    def meaning(self, words: Sequence[str]) -> Float[np.ndarray, " width"]:
        """The mean direction of these words' input embeddings."""
        pieces = (self._tokenizer.encode(f" {word}").ids for word in words)
        vectors = np.array([self._words[ids].mean(0) - self._average_word for ids in pieces])
        return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).mean(0)


def _load_model(source: str, dtype: str) -> SpanModel:
    config = pretrained_config(source)
    if config.get("model_type") != "roberta":
        raise UserError(f"{source} is not a RoBERTa. Use deepset/roberta-base-squad2.")
    spec = BertSpec.from_transformers(config)
    model = nnx.eval_shape(lambda: SpanModel(spec, rngs=InitRngs(0)))
    return restore(model, source, _RENAMES, r"\.pooler\.|position_ids$", dtype)
