"""Head entities and mentions: computed once, kept in the prepared dataset, put on the scenes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from etils import epath

from data_pipelines.common.json_files import json_items, json_lines
from data_pipelines.common.progress import track
from data_pipelines.common.storage import replace_text
from data_pipelines.errors import UserError
from data_pipelines.records.analysis import Span, StoryAnalysis
from data_pipelines.records.annotations import split_name
from data_pipelines.records.scenes import Query, Scene, Story
from data_pipelines.records.source import Source

SplitScenes = Mapping[str, list[Scene]]


def given_links(source: Source) -> bytes:
    try:
        return source.read("links.jsonl")
    except FileNotFoundError:
        raise UserError(
            f"{source.name} has no links.jsonl. Pass --config.data.coref=rules."
        ) from None


def parses_file(folder: epath.Path, split: str) -> epath.Path:
    return folder / f"{split}.parses.jsonl"


def write_analyses(folder: epath.Path, splits: SplitScenes, coref: str, spacy_model: str) -> None:
    """Parses and links every story and query."""
    from data_pipelines.linguistics.analyser import Analyser  # noqa: PLC0415 (spaCy)

    analyser = Analyser(coref, spacy_model)
    for name, scenes in splits.items():
        stories = [story for scene in scenes for story in scene.stories]
        analyses = analyser.analyse(map(texts_of, stories))
        progress = track(analyses, f"Parsing {name}", len(stories))
        replace_text(parses_file(folder, name), json_lines(a.to_json() for a in progress))
    resolver = {"coref": coref, "spacy_model": spacy_model}
    replace_text(folder / "resolver.json", json_lines([resolver]))
    analysed = {n: with_analyses(splits[n], parses_file(folder, n), splits[n]) for n in splits}
    write_links(folder / "links.jsonl", analysed)


def texts_of(story: Story) -> tuple[str, list[str]]:
    return story.text, [query.text for query in story.queries]


def with_analysis(story: Story, analysis: StoryAnalysis) -> Story:
    queries = (
        replace(query, head=found.head, mentions=found.mentions)
        for query, found in zip(story.queries, analysis.queries, strict=True)
    )
    return Story(story.text, tuple(queries), analysis)


def with_analyses(
    scenes: Sequence[Scene], parses: epath.Path, parsed: Sequence[Scene]
) -> Iterator[Scene]:
    """`scenes` are those that were `parsed`, but may have lost queries and stories since."""
    with parses.open() as file:
        analyses = (StoryAnalysis.from_json(json.loads(line)) for line in file)
        for scene, whole in zip(scenes, parsed, strict=True):
            found = {story.text: (story, next(analyses)) for story in whole.stories}
            stories = []
            for story in scene.stories:
                before, analysis = found[story.text]
                by_index = dict(
                    zip((q.index for q in before.queries), analysis.queries, strict=True)
                )
                kept = tuple(by_index[query.index] for query in story.queries)
                stories.append(with_analysis(story, replace(analysis, queries=kept)))
            yield replace(scene, stories=tuple(stories))


def write_links(path: epath.Path | str, splits: Mapping[str, Iterable[Scene]]) -> None:
    lines = (
        {"split": name, "index": query.index, "head": query.head, "mentions": query.mentions}
        for name, scenes in splits.items()
        for query in sorted((q for s in scenes for q in s.queries()), key=lambda q: q.index)
    )
    replace_text(path, json_lines(lines))


def with_links(splits: SplitScenes, content: bytes) -> dict[str, list[Scene]]:
    found = {
        (split_name(line.get("split")), str(line.get("index"))): line
        for _, line in json_items(content, "links.jsonl")
        if isinstance(line, dict)
    }

    def linked(split: str, story: Story, query: Query) -> Query:
        try:
            line = found[split, str(query.index)]
            mentions = tuple(_span(pair, story.text) for pair in line["mentions"])
            return Query(
                query.text, query.index, query.box, _span(line["head"], query.text), mentions
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            raise UserError(
                f"links.jsonl needs a head and mentions inside the texts of {split}[{query.index}]."
            ) from None

    def linked_scene(split: str, scene: Scene) -> Scene:
        stories = (
            Story(story.text, tuple(linked(split, story, query) for query in story.queries))
            for story in scene.stories
        )
        return replace(scene, stories=tuple(stories))

    return {name: [linked_scene(name, s) for s in scenes] for name, scenes in splits.items()}


def _span(pair: Any, text: str) -> Span:
    start, end = map(int, pair)
    if not 0 <= start <= end <= len(text):
        raise ValueError
    return start, end
