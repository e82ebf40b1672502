"""Reads a query together with its story."""

import jax
import numpy as np
from flax import nnx

from data_pipelines.errors import UserError
from skvg_jax.models.reader.adapters import load_network
from skvg_jax.models.reader.decoding import decode, tagged
from skvg_jax.models.reader.network import Judgements
from skvg_jax.models.reader.passage import QUERY, Passage, PassageTokenizer, Stretch
from skvg_jax.models.reader.reading import Reading

_LENGTHS = (96, 128, 176, 288, 512, 1024)  # each is compiled once


class Reader:
    def __init__(self, source: str, adapters: str = "", dtype: str = "float32") -> None:
        network = load_network(source, adapters, dtype)
        self._tokenize = PassageTokenizer(source)
        graph, self._state = nnx.split(network)
        heads, self._heads_state = nnx.split(network.heads)
        self._tag = jax.jit(lambda state, *inputs: nnx.merge(graph, state)(*inputs))
        self._judge = jax.jit(lambda state, *inputs: nnx.merge(heads, state)(*inputs))

    def length_problem(self, story: str, query: str) -> str | None:
        if (tokens := len(self._tokenize(query, story).ids)) <= _LENGTHS[-1]:
            return None
        return f"The story and the query have {tokens} tokens, and the limit is {_LENGTHS[-1]}"

    def read(self, story: str, query: str) -> Reading | None:
        """None if the query has no word."""
        if not any(map(str.isalnum, query)):
            return None
        if len((passage := self._tokenize(query, story)).ids) > _LENGTHS[-1]:
            raise UserError(f"{self.length_problem(story, query)}.")
        return decode(passage, *self._judged(passage))

    def _judged(self, passage: Passage) -> tuple[list[Stretch], list[Stretch], Judgements]:
        length = next(length for length in _LENGTHS if length >= len(passage.ids))
        tokens = self._tag(self._state, *(x[None] for x in passage.padded(length)))
        tags = jax.device_get(tokens.tags)[0]
        mentions, clues = (tagged(passage, tags[:, layer]) for layer in range(2))
        asked = np.flatnonzero(passage.parts == QUERY).tolist()
        if not mentions or mentions[-1].first not in asked:
            mentions.append(Stretch(asked[0], asked[-1]))
        slots = length // 2 * -(-(len(mentions) + len(clues)) // (length // 2))
        spans = jax.tree.map(lambda x: x[None], passage.spans(mentions, clues, slots))
        out = jax.device_get(self._judge(self._heads_state, tokens, spans))
        return mentions, clues, Judgements(*(x[0] for x in out))
