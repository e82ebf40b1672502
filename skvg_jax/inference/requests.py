"""A file of requests for `predict`: JSON Lines of `{"image", "story", "query"}`."""

from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.batching.tokenization import check_texts
from data_pipelines.common.storage import parse_json_lines
from data_pipelines.errors import UserError, listing


class Request(NamedTuple):
    image: str
    story: str
    queries: list[str]

    def check(self) -> None:
        if not Path(self.image).expanduser().is_file():
            raise UserError(f"There is no image {self.image}.")
        check_texts(self.story, self.queries)


def read_requests(path: Path) -> list[Request]:
    """Image paths are relative to the file. Every faulty line is reported before any work."""
    requests, problems = [], []
    for number, line in parse_json_lines(path.read_bytes(), str(path)):
        try:
            requests.append(_request(line, path.parent))
            requests[-1].check()
        except UserError as problem:
            problems.append(f"line {number}: {problem}")
    if problems:
        raise UserError(listing(f"{path} has faulty requests:", problems))
    return requests


def _request(line: Any, folder: Path) -> Request:
    fields = line if isinstance(line, dict) else {}
    image, story, query = fields.get("image"), fields.get("story"), fields.get("query")
    queries = query if isinstance(query, list) and query else [query]
    if not all(isinstance(text, str) for text in (image, story, *queries)):
        raise UserError('It needs the texts "image", "story" and "query" (one, or a list).')
    return Request(str(folder / Path(str(image)).expanduser()), str(story), list(map(str, queries)))
