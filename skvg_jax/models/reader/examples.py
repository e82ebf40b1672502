"""A marked-up query and its story as the reader's inputs and targets."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from data_pipelines.corpus.labels import CATEGORIES, COUNTS, KINDS
from data_pipelines.corpus.markup import MarkedQuery, MarkedStory, Span
from skvg_jax.models.reader.network import BEGIN, INSIDE
from skvg_jax.models.reader.passage import OTHER, QUERY, STORY, Array, Passage, Spans, Stretch

UNKNOWN = -1


class Example(NamedTuple):
    """The targets are named as in `Judgements`. One that chooses marks every right mention."""

    ids: Int[Array, "*batch tokens"]
    mask: Bool[Array, "*batch tokens"]
    parts: Int[Array, "*batch tokens"]
    spans: Spans
    tags: Int[Array, "*batch tokens 2"]
    category: Int[Array, "*batch spans"]
    present: Int[Array, "*batch spans"]  # UNKNOWN of someone whom only the query mentions
    plural: Bool[Array, "*batch spans"]
    is_target: Bool[Array, "*batch spans"]
    whom: Bool[Array, "*batch spans"]
    kinds: Bool[Array, "*batch spans kinds"]
    number: Int[Array, "*batch"]
    same: Bool[Array, "*batch spans spans"]
    subject: Bool[Array, "*batch spans spans"]
    anchor: Bool[Array, "*batch spans spans"]


def example_of(story: MarkedStory, query: MarkedQuery, passage: Passage, length: int) -> Example:
    """There is a slot for every third token; the rare spans beyond that are only tagged."""
    slots, tags = length // 3, np.zeros((length, 2), np.int32)
    found: list[list[tuple[Span, Stretch]]] = [[], []]
    for part, marked in ((STORY, story.words), (QUERY, query.words)):
        for layer, marks in enumerate((marked.mentions, marked.clues)):
            for span in marks:
                if stretch := passage.stretch(part, span.start, span.end):
                    found[layer].append((span, stretch))
                    tags[stretch.first : stretch.last + 1, layer] = INSIDE
                    tags[stretch.first, layer] = BEGIN
    mentions = found[0][-slots:]
    clues = found[1][: slots - len(mentions)]
    spans = passage.spans([at for _, at in mentions], [at for _, at in clues], slots)
    who = [span.ids for span, _ in mentions]
    told = {ids for ids, in_query in zip(who, spans.in_query, strict=False) if not in_query}

    def of(ids: tuple[str, ...], known: set[tuple[str, ...]]) -> Bool[np.ndarray, " spans"]:
        """The mentions of each of `ids`, and of their groups if any has none of its own."""
        alone = {(one,) for one in ids} & known
        rest = {one for one in ids if (one,) not in alone}
        return filled([m in alone or (m in known and bool(rest & set(m))) for m in who], bool)

    def filled(rows: list, dtype: type, *shape: int) -> np.ndarray:
        array: np.ndarray = np.zeros((slots, *shape), dtype)
        array[: len(rows)] = np.reshape(rows, (len(rows), *shape))
        return array

    asked = {ids for ids, in_query in zip(who, spans.in_query, strict=False) if in_query}

    def beside(slot: int, ids: tuple[str, ...]) -> Bool[np.ndarray, " spans"]:
        """A span of the query points into the query, and one of the story into the story."""
        in_query = spans.in_query[slot]
        return of(ids, asked if in_query else told) & (spans.in_query == in_query)

    members, said = [story.cast[ids[0]] for ids in who], [span for span, _ in clues]
    subjects = [()] * len(who) + [span.ids for span in said]
    anchors = [(member.holder or "",) for member in members] + [span.anchors for span in said]
    kinds = [[kind in span.kinds for kind in KINDS] for span, _ in mentions + clues]
    return Example(
        *passage.padded(length),
        parts=np.pad(passage.parts, (0, length - len(passage.parts)), constant_values=OTHER),
        spans=spans,
        tags=tags,
        category=filled([CATEGORIES.index(member.category) for member in members], np.int32),
        present=filled([ids[0][0] != "x" if ids in told else UNKNOWN for ids in who], np.int32),
        plural=filled([len(ids) > 1 for ids in who], bool),
        is_target=filled([set(ids) <= set(query.targets) for ids in who], bool),
        whom=of(query.targets, told) & ~spans.in_query,
        kinds=filled(kinds, bool, len(KINDS)),
        number=np.int32(COUNTS.index(query.level) if query.level in COUNTS else 0),
        same=filled([filled([ids == other for other in who], bool) for ids in who], bool, slots),
        subject=filled([beside(*pair) for pair in enumerate(subjects)], bool, slots),
        anchor=filled([beside(*pair) for pair in enumerate(anchors)], bool, slots),
    )
