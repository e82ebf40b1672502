"""JSON and JSON Lines, as people and programs save them."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from data_pipelines.common.limits import MOST_NESTING
from data_pipelines.errors import UserError

_VALUE_START = re.compile(r"[^\s\ufeff]")  # joined files have a byte-order mark each
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.S)


def json_lines(values: Iterable[Any]) -> Iterator[str]:
    return (json.dumps(value) + "\n" for value in values)


def json_items(content: bytes, name: object) -> Iterator[tuple[str, Any]]:
    """Each line of JSON Lines, or each item of a JSON array, after where it is: "line 3"."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line}, is not Unicode text. Save it as UTF-8.") from None
    decoder, line, counted, end = json.JSONDecoder(object_pairs_hook=_object), 1, 0, 0
    while first := _VALUE_START.search(text, end):
        line, counted = line + text.count("\n", counted, first.start()), first.start()
        try:
            value, end = decoder.raw_decode(text, first.start())
            if _nesting(text[counted:end]) > MOST_NESTING:
                raise RecursionError
        except RecursionError:
            raise UserError(
                f"{name}, line {line}, is nested over the limit of {MOST_NESTING} levels."
            ) from None
        except ValueError as error:
            raise UserError(f"{name}, from line {line}, is not valid JSON: {error}") from None
        if isinstance(value, list):
            yield from ((f"item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value


def json_object(content: bytes, name: object) -> dict[str, Any]:
    values = [value for _, value in json_items(content, name)]
    if len(values) != 1 or not isinstance(values[0], dict):
        raise UserError(f"{name} must hold one JSON object.")
    return values[0]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):  # the first value would be lost
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return found


def _nesting(text: str) -> int:
    """An upper bound, which is exact where it matters."""
    if (opened := text.count("[") + text.count("{")) <= MOST_NESTING:
        return opened
    codes = np.frombuffer(_STRING.sub("", text).encode(), np.uint8) | 32  # "[" becomes "{"
    brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
    return int(np.cumsum(ord("|") - brackets.view(np.int8), dtype=np.int32).max(initial=0))
