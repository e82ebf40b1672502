"""The whole offline analysis: parse, cluster, link."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from data_pipelines.errors import UserError
from data_pipelines.linguistics.coreference import find_clusters
from data_pipelines.linguistics.entity_linking import link
from data_pipelines.linguistics.fcoref import FCoref
from data_pipelines.linguistics.parser import Parser
from data_pipelines.linguistics.reading import Reading
from data_pipelines.linguistics.references import find_reference
from data_pipelines.records.analysis import Parse, QueryAnalysis, StoryAnalysis

_STORIES_AT_ONCE = 128


class Analyser:
    def __init__(
        self, coref: str, spacy_model: str, *, coref_model: str = "biu-nlp/f-coref"
    ) -> None:
        if coref not in ("fastcoref", "rules"):
            raise UserError(f"Unknown coreference resolver {coref!r}: choose fastcoref or rules.")
        self._parser = Parser(spacy_model)
        self._fcoref = FCoref(coref_model) if coref == "fastcoref" else None
        self._latest: dict[str, StoryAnalysis] = {}  # a further query need not read its story again

    def analyse(self, stories: Iterable[tuple[str, Sequence[str]]]) -> Iterator[StoryAnalysis]:
        """The analysis of each (story, its queries), in order."""
        remaining = iter(stories)
        while batch := list(islice(remaining, _STORIES_AT_ONCE)):
            read = self._latest = self._read([story for story, _ in batch])
            query_parses = self._parser.queries(
                [query for _, queries in batch for query in queries],
                [read[story].parse for story, queries in batch for _ in queries],
            )
            for story, queries in batch:
                parse, clusters = read[story].parse, read[story].clusters
                reading = Reading(parse, clusters)
                linked = (_link(reading, query) for query in islice(query_parses, len(queries)))
                yield StoryAnalysis(parse, clusters, tuple(linked))

    def _read(self, stories: list[str]) -> dict[str, StoryAnalysis]:
        read = {story: self._latest[story] for story in stories if story in self._latest}
        new = [story for story in dict.fromkeys(stories) if story not in read]
        proposals = self._fcoref.clusters(new) if self._fcoref else [None] * len(new)
        for parse, proposed in zip(self._parser.stories(new), proposals, strict=True):
            read[parse.text] = StoryAnalysis(parse, find_clusters(parse, proposed), ())
        return read


def _link(reading: Reading, query: Parse) -> QueryAnalysis:
    reference = find_reference(query)
    if reference is None:
        return QueryAnalysis(query, (0, 0), ())
    entity = link(reading, reference)
    mentions = reading.spans(entity) if entity else ()
    return QueryAnalysis(query, query.span(reference.head.head), mentions)
