"""Reads positions: in the picture ("on the far left") and beside others ("behind Tom")."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from data_pipelines.linguistics.lexicon import word_set
from data_pipelines.linguistics.phrases import Phrase
from data_pipelines.linguistics.reading import Entity
from data_pipelines.records.analysis import Parse, Span


def _table(rows: dict[str, str]) -> dict[str, str]:
    return {word: kind for kind, words in rows.items() for word in words.split()}


_PLACES = _table(
    {
        "left": "left leftmost left-hand left-most",
        "right": "right rightmost right-hand right-most",
        "middle": "middle center centre central",
        "front": "front foreground closest nearest",
        "back": "back background distance rear farthest furthest",
        "top": "top upper",
        "bottom": "bottom lower",
    }
)
_BEARINGS = _table(
    {
        "behind": "behind follow",
        "before": "front ahead",
        "beside": "beside next near by alongside close against around hug hold embrace carry",
        "opposite": "opposite across face",
        "between": "between",
        "above": "above over",
        "below": "below under beneath",
    }
)
_EXTREMES = word_set("""
    far farthest furthest very extreme edge corner end leftmost rightmost left-most right-most
""")
_SUPERLATIVES = word_set("closest nearest farthest furthest")
_ORDINALS = {"first": 0, "second": 1, "third": 2, "fourth": 3, "fifth": 4}
_LOCATIVES = word_set("on in at to from into toward towards near")
_SIDE_NOUNS = word_set("side part half corner edge end row rear front back")
FRAME = word_set("image picture photo photograph frame scene screen shot")
PLACE_WORDS = frozenset(_PLACES) | _SIDE_NOUNS | {"camera"}


@dataclass(frozen=True)
class Place:
    kind: str  # a key of the table above; left and right are the viewer's
    rank: int | None  # how many people are further that way, if the text says
    span: Span


@dataclass(frozen=True)
class Bearing:
    kind: str  # a key of the table above, or left or right, which are the landmark's own
    landmark: Entity
    span: Span


def find_whereabouts(
    parse: Parse,
    passage: range,
    phrases: list[Phrase],
    person_of: Callable[[Phrase], Entity | None],
) -> Iterator[Place | Bearing]:
    """`person_of` gives the other person that a phrase stands for, if any."""
    people = {phrase: person for phrase in phrases if (person := person_of(phrase))}
    for place in passage:
        if parse.lower(place) in _PLACES and (found := _place(parse, place, passage, people)):
            yield found
    for phrase, person in people.items():
        if not phrase.possessive and (found := _bearing(parse, phrase, person, passage)):
            yield found


def _place(
    parse: Parse, place: int, passage: range, people: dict[Phrase, Entity]
) -> Place | Bearing | None:
    """Reads the expression around a word such as "left" or "front", if it is a position at all."""
    kind = _PLACES[parse.lower(place)]
    start, end = place, place + 1
    while start > passage.start and _is_qualifier(parse, start - 1):
        start -= 1
    while _continues(parse, end):
        end += 1
    opens = max(start - (parse.tag(start - 1) in ("IN", "TO")), passage.start)
    rank = _rank(parse, range(max(start - 3, passage.start), end))
    found = Place(kind, rank, parse.span(range(opens, end)))

    if parse.tag(end) in ("NN", "NNS") and parse.words[place].head == end:
        is_described = parse.tag(start - 1) not in ("IN", "TO", "POS", "PRP$")
        return found if is_described and parse.lower(start) == "the" else None  # "the left man"
    if parse.lower(place) in _SUPERLATIVES:
        towards_us = "camera" in (parse.lower(place + 2), parse.lower(place + 3))
        return found if towards_us else None

    owner = next((p for p in people if p.possessive and 0 <= start - p.words.stop <= 1), None)
    whole = next((p for p in people if p.start == end + 1 and not p.possessive), None)
    if landmark := owner or (whole if parse.lower(end) == "of" else None):
        words = range(min(landmark.start, start), max(landmark.words.stop, end))
        is_side = kind in ("left", "right")
        return Bearing(kind, people[landmark], parse.span(words)) if is_side else None

    of_picture = FRAME & {parse.lower(end + 2), parse.lower(start - 2)}
    introduced = parse.lower(start - 1) in _LOCATIVES or parse.lower(place).endswith("most")
    if not (of_picture or introduced or (start < place and rank is not None)):
        return None  # "he left", "right behind"
    if parse.lower(end) == "of" and not of_picture:
        # "On the left of the row" is a place; "in front of the bed" and "on top of it" are not.
        return (
            found if kind in ("left", "right", "middle") and parse.lower(end + 1) == "the" else None
        )
    return found


def _continues(parse: Parse, place: int) -> bool:
    word = parse.lower(place)
    return (
        word in _SIDE_NOUNS or word in _PLACES or (word, parse.lower(place + 1)) == ("hand", "side")
    )


def _is_qualifier(parse: Parse, place: int) -> bool:
    word = parse.lower(place)
    return word in ("the", "own", "immediate") or word in _EXTREMES | {*_PLACES, *_ORDINALS}


def _rank(parse: Parse, words: range) -> int | None:
    for place in words:
        if parse.lower(place) in _ORDINALS:
            return _ORDINALS[parse.lower(place)]
    return 0 if any(parse.lower(place) in _EXTREMES for place in words) else None


def _bearing(parse: Parse, phrase: Phrase, person: Entity, passage: range) -> Bearing | None:
    place = phrase.start - 1
    if parse.lower(place) == "and":  # the second of "between Tom and Mia"
        opening = [p for p in range(passage.start, place) if parse.lower(p) == "between"]
        place = opening[-1] if opening else place
    if parse.lower(place) in ("to", "of", "from"):
        place -= 1
    if place not in passage or not (kind := _BEARINGS.get(parse.words[place].lemma)):
        return None
    if parse.lower(place) == "by" and parse.tag(place - 1) == "VBN":
        return None  # "invited by Tom"
    return Bearing(kind, person, parse.span(range(place, phrase.words.stop)))
