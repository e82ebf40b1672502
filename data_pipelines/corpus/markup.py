"""Reads stories in the markup of corpus/README.md."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from data_pipelines.corpus.labels import CATEGORIES, COUNTS, KINDS, LEVELS, LISTS, RELATIONS
from data_pipelines.errors import UserError, blamed_on

_IDS = r"[poux]\d+(?:\+[poux]\d+)*"
_MARK = re.compile(
    rf"(?P<open>[\[{{<])|\|(?P<ids>{_IDS})(?:\|(?P<kinds>[\w,]+)(?:@(?P<anchors>{_IDS}))?)?"
    r"(?P<close>[\]}>])|[|\]}>]"
)
_MEMBER = re.compile(
    r"(?P<id>[poux]\d+) (?P<category>[a-z ]+?)(?: @(?P<holder>[poux]\d+))?"
    r"(?: \((?P<x>[\d.]+), (?P<y>[\d.]+)\))?"
)
_QUERY = re.compile(rf"\? (\w+) ({_IDS}) (.+)")


@dataclass(frozen=True)
class Span:
    """A mention of `ids` or, with `kinds`, a clue to them, in characters."""

    start: int
    end: int
    ids: tuple[str, ...]
    kinds: tuple[str, ...] = ()
    anchors: tuple[str, ...] = ()


@dataclass(frozen=True)
class MarkedText:
    text: str
    mentions: tuple[Span, ...]
    clues: tuple[Span, ...]


@dataclass(frozen=True)
class Member:
    category: str
    holder: str | None = None
    centre: tuple[float, float] | None = None  # as fractions of the photo's width and height


@dataclass(frozen=True)
class MarkedQuery:
    words: MarkedText
    level: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class MarkedStory:
    style: str
    photo: str | None
    cast: dict[str, Member]
    words: MarkedText
    queries: tuple[MarkedQuery, ...]


def read_stories(folder: Path) -> list[MarkedStory]:
    if not (files := sorted(folder.glob("*.txt"))):
        raise UserError(f"{folder} has no .txt file of stories.")
    stories = []
    for file in files:
        with blamed_on(str(file)):
            stories += parse_stories(file.read_text(encoding="utf-8-sig"))
    return stories


def parse_stories(source: str) -> list[MarkedStory]:
    """Every story of a file, or one error that lists each story at fault."""
    stories, faults = [], []
    for start in re.finditer(r"^## (.*?)(?=^## |\Z)", source, flags=re.M | re.S):
        try:
            stories.append(_story(start[1]))
        except UserError as fault:
            line = source.count("\n", 0, start.start()) + 1
            faults.append(f"the story at line {line}: {fault}")
    if faults:
        raise UserError("\n".join(faults))
    return stories


def parse_text(marked: str) -> MarkedText:
    text, position = "", 0
    opened: list[tuple[str, int]] = []
    mentions, clues = [], []
    for mark in _MARK.finditer(marked):
        text += marked[position : mark.start()]
        position = mark.end()
        if bracket := mark["open"]:
            if opened and (bracket != "[" or opened[-1][0] == "["):
                raise UserError(f"only a mention may nest, and only in a clue: {text[-40:]!r}")
            opened.append((bracket, len(text)))
            continue
        if not opened or opened[-1][0] + (mark["close"] or "") not in ("[]", "{}", "<>"):
            raise UserError(f"{mark[0]!r} closes nothing, after {text[-40:]!r}")
        bracket, start = opened.pop()
        if not text[start:].strip():
            raise UserError(f"an empty span follows {text[-40:]!r}")
        span = Span(start, len(text), _split(mark["ids"]))
        if bracket == "[":
            mentions.append(span)
        else:
            kinds = ("look",) * (bracket == "{") + _split(mark["kinds"], ",")
            clues.append(replace(span, kinds=kinds, anchors=_split(mark["anchors"])))
            _check_clue(clues[-1], text[start:])
    if opened:
        raise UserError(f"{opened[-1][0]!r} is left open")
    return MarkedText(text + marked[position:], tuple(mentions), tuple(clues))


def _split(joined: str | None, separator: str = "+") -> tuple[str, ...]:
    return tuple(joined.split(separator)) if joined else ()


def _check_clue(clue: Span, words: str) -> None:
    if not clue.kinds or not set(clue.kinds) <= set(KINDS):
        raise UserError(f"{words!r} needs labels that exist, not {clue.kinds}")
    if set(clue.kinds) & set(RELATIONS) and not clue.anchors:
        raise UserError(f"{words!r} is a relation, so it needs an @anchor")
    if set(clue.kinds) & set(LISTS) and len(clue.ids) < 2:
        raise UserError(f"{words!r} is a list, so it needs several ids")


def _story(block: str) -> MarkedStory:
    header, *lines = (line.rstrip() for line in block.splitlines() if line.strip())
    if not lines or not lines[0].startswith("= "):
        raise UserError("its second line must be its cast, after '= '")
    photo = header.split()[-1] if re.search(r" \S+\.\w+$", header) else None
    style = header.removesuffix(photo or "").strip()
    cast = dict(_member(entry.strip()) for entry in lines[0][2:].split(";"))
    words = parse_text("\n".join(line for line in lines[1:] if not line.startswith("? ")))
    queries = tuple(_query(line) for line in lines if line.startswith("? "))
    used = {member.holder for member in cast.values() if member.holder}
    for marked in (words, *(query.words for query in queries)):
        used.update(*(span.ids + span.anchors for span in marked.mentions + marked.clues))
    if missing := used - set(cast):
        raise UserError(f"its cast lacks {', '.join(sorted(missing))}")
    return MarkedStory(style, photo, cast, words, queries)


def _member(entry: str) -> tuple[str, Member]:
    match = _MEMBER.fullmatch(entry)
    if not match or match["category"] not in CATEGORIES:
        raise UserError(f"{entry!r} is not an id and a known category")
    centre = (float(match["x"]), float(match["y"])) if match["x"] else None
    return match["id"], Member(match["category"], match["holder"], centre)


def _query(line: str) -> MarkedQuery:
    match = _QUERY.fullmatch(line)
    if not match or match[1] not in LEVELS:
        raise UserError(f"{line!r} is not '? LEVEL IDS words'")
    query = MarkedQuery(parse_text(match[3]), match[1], _split(match[2]))
    if (query.level == "absent") != query.targets[0].startswith("x"):
        raise UserError(f"{line!r}: absent queries, and no others, ask for an x id")
    if (query.level in COUNTS) != (len(query.targets) > 1):
        raise UserError(f"{line!r}: the levels two, three and all go with several ids")
    if not set(query.targets) <= {i for span in query.words.mentions for i in span.ids}:
        raise UserError(f"{line!r} marks no mention of its target")
    return query
