"""The largest inputs accepted. Anything beyond them is refused, never cut."""

import re

# Together with a prompt's template, these fit BERT's 512 positions.
MOST_TOKENS = {"query": 64, "story": 440}
MOST_PIXELS = 100_000_000

_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
_MOST_CHARACTERS_A_TOKEN = 50


def text_problem(kind: str, text: str, tokens: int | None = None) -> str | None:
    """Without a tokenizer's count, words and marks give a lower bound."""
    most = MOST_TOKENS[kind]
    if len(text) > most * _MOST_CHARACTERS_A_TOKEN:
        return f"the {kind} has {len(text)} characters; the limit is {most} tokens"
    if tokens is None and len(text) > most:
        tokens = len(_WORD_OR_MARK.findall(text))
    if tokens is not None and tokens > most:
        return f"the {kind} has {tokens} tokens; the limit is {most}"
    return None
