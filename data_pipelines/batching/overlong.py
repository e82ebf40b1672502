"""Records whose texts turn out too long only once a model's tokenizer has read them."""

import logging
from collections.abc import Container, Mapping
from dataclasses import replace

from data_pipelines.batching.tokenization import TextEncoder
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import listing
from data_pipelines.records.annotations import refuse_problems

_log = logging.getLogger(__name__)


def within_limits(
    splits: Mapping[str, PreparedSplit], encoder: TextEncoder, skip_invalid: bool
) -> dict[str, PreparedSplit]:
    """Refuses such records, or leaves them out of the scenes and so unanswered."""
    overlong = {
        name: {
            query.index: f"{name}[{query.index}]: {problem}"
            for scene in split.scenes
            for story in scene.stories
            for query in story.queries
            if (problem := encoder.length_problem(story.text, query.text))
        }
        for name, split in splits.items()
    }
    problems = [problem for found in overlong.values() for problem in found.values()]
    if not skip_invalid:
        refuse_problems(problems)
    elif problems:
        _log.warning(listing(f"Skipping records with overlong texts: {len(problems)}", problems))
    return {
        name: _without(split, overlong[name]) if overlong[name] else split
        for name, split in splits.items()
    }


def _without(split: PreparedSplit, indices: Container[int]) -> PreparedSplit:
    scenes = []
    for scene in split.scenes:
        stories = (
            replace(story, queries=tuple(q for q in story.queries if q.index not in indices))
            for story in scene.stories
        )
        scenes.append(replace(scene, stories=tuple(story for story in stories if story.queries)))
    # Emptied scenes stay, since a scene's place finds its image.
    return replace(split, scenes=scenes if any(scene.stories for scene in scenes) else [])
