"""Records whose texts turn out too long only once a model's tokenizer has read them."""

import logging

from data_pipelines.batching.tokenization import TextEncoder
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import listing
from data_pipelines.records.annotations import refuse_problems

_log = logging.getLogger(__name__)


def within_limits(
    splits: list[PreparedSplit], encoder: TextEncoder, skip_invalid: bool
) -> list[PreparedSplit]:
    """Refuses such records, or leaves them out of the scenes and so unanswered."""
    overlong = {
        (split.name, query.index): f"{split.name}[{query.index}]: {problem}"
        for split in splits
        for scene in split.scenes
        for story in scene.stories
        for query in story.queries
        if (problem := encoder.length_problem(story.text, query.text))
    }
    if not overlong:
        return splits
    problems = list(overlong.values())
    if not skip_invalid:
        refuse_problems(problems, "this model's tokens")
    _log.warning(listing(f"Skipping records with overlong texts: {len(problems)}", problems))

    def without_them(split: PreparedSplit) -> PreparedSplit:
        return split.with_queries(lambda q: None if (split.name, q.index) in overlong else q)

    return list(map(without_them, splits))
