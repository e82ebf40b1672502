"""The largest inputs accepted. Anything beyond them is refused, never cut."""

import re
from typing import IO

# Together with a prompt's template, these fit BERT's 512 positions.
MOST_TOKENS = {"query": 64, "story": 440}
MOST_PIXELS = 100_000_000
MOST_BYTES = 500_000_000  # of any one file of JSON, or image
MOST_NESTING = 100  # levels of lists and objects in JSON

_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MOST_CHARACTERS_A_TOKEN = 50


def text_problem(kind: str, text: str, tokens: int | None = None) -> str | None:
    """Without a tokenizer's count, words and marks give a lower bound."""
    most = MOST_TOKENS[kind]
    if half := _SURROGATE.search(text):
        return f"the {kind} is not valid Unicode: it has half a character, {half[0]!r}"
    if len(text) > most * _MOST_CHARACTERS_A_TOKEN:
        return f"the {kind} has {len(text)} characters; the limit is {most} tokens"
    if tokens is None and len(text) > most:
        tokens = len(_WORD_OR_MARK.findall(text))
    if tokens is not None and tokens > most:
        return f"the {kind} has {tokens} tokens; the limit is {most}"
    return None


def read_limited(file: IO[bytes], name: object, size: int = 0) -> bytes:
    """`size` is what the file claims; a pipe claims nothing."""
    content = bytearray()
    while max(size, len(content)) <= MOST_BYTES:
        if not (part := file.read(2**22)):
            return bytes(content)
        content += part
    raise OSError(f"{name} is over the limit of {MOST_BYTES // 10**6} MB")
