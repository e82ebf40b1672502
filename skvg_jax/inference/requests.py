"""A file of requests for `predict`: JSON Lines of `{"image", "story", "query"}`."""

import difflib
import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.batching.tokenization import check_texts
from data_pipelines.common.json_files import json_items
from data_pipelines.common.limits import read_limited
from data_pipelines.common.progress import track
from data_pipelines.common.storage import read_file
from data_pipelines.errors import UserError, blamed_on, listing
from data_pipelines.records.images import open_photo
from data_pipelines.records.source import spellings


class Request(NamedTuple):
    image: str
    story: str
    queries: list[str]  # with none, the story's cast is asked for
    content: bytes | None = None  # of an image that is no file


def read_requests(path: Path) -> dict[str, Request]:
    """By their place in the file. Image paths are relative to it. Every fault is reported."""
    check_image = functools.cache(_check_image)

    def request(line: Any) -> Request:
        found = _request(line, path.parent)
        check_texts(found.story, found.queries)
        check_image(found.image)
        return found

    lines = list(json_items(read_file(path), path))
    if not lines:
        raise UserError(f"{path} has no requests.")
    return check_each(path, track(lines, "Checking requests", len(lines)), request)


def one_request(image: str, story: str, queries: list[str]) -> Request:
    check_texts(story, queries)
    if image == "-":
        with blamed_on("Standard input"):
            open_photo(content := read_limited(sys.stdin.buffer, "It"))
        return Request(image, story, queries, content)
    _check_image(image := _found(image))
    return Request(image, story, queries)


def check_each(path: Path, items: Iterable[tuple[str, Any]], check: Callable[[Any], Any]) -> dict:
    results, problems = {}, []
    for place, item in items:
        try:
            results[place] = check(item)
        except UserError as problem:
            problems.append(f"{place}: {problem}")
    if problems:
        raise UserError(listing(f"{path} has faulty requests:", problems))
    return results


def _request(line: Any, folder: Path) -> Request:
    fields = line if isinstance(line, dict) else {}
    image, story, query = fields.get("image"), fields.get("story"), fields.get("query")
    queries = query if isinstance(query, list) and query else [query]
    if set(fields) == {"image", "story"} and str(story or "").strip():
        queries = []  # with any other key, a misspelt "query" is likelier
    if not all(isinstance(text, str) for text in (image, "" if story is None else story, *queries)):
        raise UserError(
            'It needs the texts "image" and "query" (one, or a list); "story" is optional.'
        )
    for key in fields if story is None else ():  # or the story would be dropped without a word
        if key != "story" and difflib.get_close_matches(
            key.lower(), ("story", "stories", "knowledge"), 1, 0.75
        ):
            raise UserError(f'Rename {key!r} to "story".')
    return Request(_found(str(image), folder), story or "", list(map(str, queries)))


def _found(image: str, folder: Path = Path()) -> str:
    """The name as it is spelt on this disk."""
    with blamed_on(f"There is no image {image!r}"):
        for name in (image, image.strip().replace("\\", "/")):
            for spelling in spellings(name):
                if os.path.isfile(path := folder / os.path.expanduser(spelling)):
                    return str(path)
    raise UserError(f"There is no image {folder / image}.")


def _check_image(image: str) -> None:
    with blamed_on(image):
        open_photo(read_file(image))
