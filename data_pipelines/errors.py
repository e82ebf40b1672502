"""Mistakes that a user can put right."""

import contextlib
import re
import textwrap
import traceback
from collections.abc import Iterator, Sequence

_MOST_LISTED = 50


class UserError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback."""


def listing(headline: str, problems: Sequence[str], advice: str = "") -> str:
    lines = [headline, *(f"  {problem}" for problem in problems[:_MOST_LISTED])]
    if len(problems) > _MOST_LISTED:
        lines.append(f"  ... and {len(problems) - _MOST_LISTED} more")
    return "\n".join([*lines, advice]).rstrip()


def describe(error: BaseException) -> str:
    """One line for an error of any kind, with the last place outside the installed libraries."""
    if isinstance(error, UserError | OSError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not re.search(r"^<|[/\\]lib[/\\]", frame.filename)]
    place = "".join(f" ({f.filename}, line {f.lineno})" for f in (own or frames)[-1:])
    return f"{type(error).__name__}: {textwrap.shorten(str(error), 500)}{place}"


@contextlib.contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """For a user's own code: whatever it raises becomes a `UserError` that starts with this."""
    try:
        yield
    except Exception as error:
        raise UserError(f"{culprit}: {describe(error)}") from error
