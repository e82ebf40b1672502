"""The reader's batches. Each is a function of the seed and its step alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from data_pipelines.corpus.markup import MarkedStory
from data_pipelines.corpus.variation import Variation
from skvg_jax.models.reader.examples import Example, example_of
from skvg_jax.models.reader.passage import PassageTokenizer

_LENGTHS = (32, 96, 120, 144, 184, 320)  # each is compiled once; longer passages are left out
_TOKENS_A_BATCH = 1920


class ReaderBatches:
    def __init__(
        self,
        stories: Sequence[MarkedStory],
        tokenize: PassageTokenizer,
        epochs: int,
        seed: int | None,
    ) -> None:
        """Without a seed, the stories come as they were written."""
        self._tokenize, self._seed, self._vary = tokenize, seed, Variation(stories)
        by_length = defaultdict(list)
        for story in stories:
            for query in story.queries:
                tokens = len(tokenize(query.words.text, story.words.text).ids)
                if length := next((length for length in _LENGTHS if tokens <= length), None):
                    by_length[length].append(replace(story, queries=(query,)))
        self.queries = sum(map(len, by_length.values()))
        self._plan: list[tuple[int, list[MarkedStory]]] = []
        rng = np.random.default_rng(seed or 0)
        for _ in range(epochs):
            epoch = []
            for length, members in by_length.items():
                order, size = rng.permutation(len(members)), _TOKENS_A_BATCH // length
                starts = range(0, len(members), size)
                epoch += [(length, [members[i] for i in order[at : at + size]]) for at in starts]
            self._plan += [epoch[i] for i in rng.permutation(len(epoch))]

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, step: int) -> Example:
        length, stories = self._plan[step]
        rng, examples = np.random.default_rng([self._seed or 0, step]), []
        for story in stories:
            # A variation that outgrows the batch gives way to the story as written.
            for version in (story if self._seed is None else self._vary(story, rng), story):
                [query] = version.queries
                passage = self._tokenize(query.words.text, version.words.text)
                if len(passage.ids) <= length:
                    examples.append(example_of(version, query, passage, length))
                    break
        spare = _TOKENS_A_BATCH // length - len(examples)
        examples += [jax.tree.map(np.zeros_like, examples[0])] * spare
        return jax.tree.map(lambda *rows: np.stack(rows), *examples)
