"""Which texts stay true of a mirrored or cropped picture, and how to mirror them.

Both tests err towards leaving a scene as it is.
"""

import functools
import re
from dataclasses import replace

from data_pipelines.records.analysis import Span
from data_pipelines.records.scenes import Query, Scene, Story


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_SIDE = r"(?:left|right)"
_OWNER = rf"(?:{_any('the his her their its my your our')} )?(?:\w+['’]s? )?(?:own )?"
_DEGREE = _any("far extreme very upper lower top bottom back front rear centre center middle")
_DEGREES = rf"(?:(?:{_DEGREE}|immediate|near)[\s-])"
_PART = _any("side edge corner half third end part margin foreground background")
_LIMB = _any("hand arm leg foot shoulder ear eye wrist knee hip elbow cheek ankle")
# What may follow "on the right" when it is a side, and not "on the right track".
_AFTER_SIDE = _any(
    r"""of in at on by with and or but who which that while as is are was were has have had will
    can behind beside next near stands sits holds wears looks leans lies waits smiles waves watches
    carries belongs kneels walks runs stood sat \w{2,}ed (?:wear|hold|stand|sitt|look|carry)ing"""
)
_ENDS = rf"(?=\s*(?:[.,;:!?)\]–—]|-\s|$)|\s{_AFTER_SIDE}\b)"
_ORDINAL = _any(
    r"""first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth \w+teenth
    \w+tieth last \d+(?:st|nd|rd|th)"""
)
_PERSON = _any("one person man woman boy girl child kid guy lady player figure two three few")

_PLAINLY_A_SIDE = re.compile(
    "|".join(
        (
            rf"\b(?:on|to|at|from|towards?) {_OWNER}{_DEGREES}*{_SIDE}{_ENDS}",
            rf"\b(?:on|to|at|from|towards?|in) the {_DEGREES}*left\b(?![ -](?:wing|field|handed))",
            rf"(?:^|\bthe |[,(] ?|\b(?:in|at|is) ){_DEGREES}+{_SIDE}{_ENDS}",
            rf"\b{_SIDE}(?:[ -]?most|wards?)\b",
            rf"\b(?:the|his|her|their|its|at|on|in|\w+['’]s) {_DEGREES}*{_SIDE}(?:[ -]?hand)?[ -]"
            rf"(?:{_PART}|{_LIMB})\b(?![ -](?:wo)?man\b| of (?:history|the law)\b)",
            rf"\b(?:just|immediately|directly|slightly|stands|sits) {_SIDE} of\b",
            rf"\bthe {_SIDE} of (?:the )?(?:image|picture|photo|frame|two)\b",
            rf"\b{_SIDE}(?:[ -]to[ -]| ?[-–/] ?){_SIDE}\b",
            rf"[(\[](?:{_SIDE}|(?-i:[LR]))[)\]]|(?:^|(?<=[.;] )){_SIDE}:",
            rf"(?<=[a-z] )(?-i:[A-Z])\w+, {_SIDE},(?= (?:and|with|who|in|of|\w+s)\b)",
            r"(?<![\w-])(?:l(?: ?[-–/] ?|[ -]to[ -])r|r(?: ?[-–/] ?|[ -]to[ -])l)(?![\w-])",
        )
    ),
    re.I,
)
_SWAPPED = re.compile(r"\b(?:(?:left|right)(?=(?:most|wards?|hand)?\b)|[lr]\b)", re.I)
# Unless it is plainly a side, any of these may depend on which way round the picture is.
_DIRECTIONS = _any(
    r"""left(?!over)\w* right\w* [lr]hs ltr rtl l2r r2l lft rt (?<!['’])[lr] \w*clockwise
    o['’]?clock (?:north|south)?(?:east|west)(?:ern)?(?:wards?|most)? port starboard
    southpaw [xy]\s?=\s?\d+ (?:driver|passenger)(?:['’]s)?\sside"""
)
# These count from the left unless the text says otherwise, and then there is no word to swap.
_ORDERS = _any(
    rf"""respectively in\s(?:\w+\s)?order (?:pictured|row|shown)\s?:
    {_ORDINAL}\s(?:{_PERSON}|in|along|of\s(?:the|them)|from(?!\s(?:the\s)?{_DEGREES}*{_SIDE}))"""
)
_DIRECTION = re.compile(rf"\b(?:{_DIRECTIONS}|(?P<order>{_ORDERS}))(?!\w)|[←→⇐⇒]", re.I)
_NAMES_AN_END = re.compile(rf"from (?:the )?{_SIDE}|{_SIDE}[ -]to[ -]{_SIDE}|\bl ?- ?r\b", re.I)

_PLACES = _any(
    r"""top bottom up down high low upper lower above below over under\w* beneath \w+ground fore
    back front rear ahead behind beside besides between among\w* amid\w* around next near\w*
    close\w* far distan\w+ away apart aside along\w* across opposite beyond past by against
    facing flank\w* surround\w* middle mid\w* cent(?:er|re|ral)\w* corners?
    edges? ends? sides? half margins? rows? lines? queue inside outside inner outer
    \w+wards? here there visible hidden cut cropped partly image photo\w* picture\w* frame shot
    scene view camera screen"""
)
_COUNTS = _any(
    r"""\d+ one two three four five six seven eight nine ten eleven twelve \w+teen dozens?
    (?:twen|thir|for|fif)ty both all each every\w* only alone lone sole single pair couple trio
    \w+tet twins group crowd few several many others? another no nobody none neither either
    rest remaining more most less least than \w{2,}est \w+most
    (?:tall|short|old|young|bigg|larg|small|high|low|f[au]rth)er"""
)
_PLACE_OR_COUNT = re.compile(rf"\b(?:{_PLACES}|{_COUNTS}|{_ORDINAL})\b", re.I)


@functools.lru_cache(2**16)
def can_be_mirrored(text: str) -> bool:
    """Whether every direction word in it is plainly a side, which `swap_sides` then swaps."""
    sides = [match.span() for match in _PLAINLY_A_SIDE.finditer(text)]
    return all(
        any(start <= word.start() and word.end() <= end for start, end in sides)
        or (word["order"] and _NAMES_AN_END.search(_sentence_around(text, word.start())))
        for word in _DIRECTION.finditer(text)
    )


def _sentence_around(text: str, place: int) -> str:
    return re.split(r"[.!?\n]", text[:place])[-1] + re.split(r"[.!?\n]", text[place:])[0]


def may_place_or_count(text: str) -> bool:
    return bool(_DIRECTION.search(text) or _PLACE_OR_COUNT.search(text))


def swap_sides(text: str) -> str:
    for (start, end), other in reversed(_swaps(text)):
        text = text[:start] + other + text[end:]
    return text


def flip_scene(scene: Scene) -> Scene:
    """The stories, queries, spans and boxes of the scene's mirror image."""
    width = scene.size[0]

    def flip_query(query: Query, story: str) -> Query:
        x1, y1, x2, y2 = query.box
        return Query(
            swap_sides(query.text),
            query.index,
            (width - x2, y1, width - x1, y2),
            query.head and _span_after_swap(query.head, query.text),
            tuple(_span_after_swap(mention, story) for mention in query.mentions),
        )

    stories = (
        Story(swap_sides(story.text), tuple(flip_query(q, story.text) for q in story.queries))
        for story in scene.stories
    )
    return replace(scene, stories=tuple(stories))


def names_a_side(scene: Scene) -> bool:
    return any(map(_swaps, scene.texts()))


@functools.lru_cache(256)
def _swaps(text: str) -> list[tuple[Span, str]]:
    """Each word that is plainly a side, and its opposite."""
    sides = _PLAINLY_A_SIDE.finditer(text) if _SWAPPED.search(text) else ()
    words = (word for side in sides for word in _SWAPPED.finditer(text, *side.span()))
    return [(word.span(), _other_side(word[0])) for word in words]


def _other_side(word: str) -> str:
    other = {4: "right", 5: "left"}.get(len(word)) or ("r" if word in "lL" else "l")
    return other.upper() if word.isupper() else other.title() if word.istitle() else other


def _span_after_swap(span: Span, text: str) -> Span:
    growth = [(end, len(other) - (end - start)) for (start, end), other in _swaps(text)]
    start, end = (at + sum(change for after, change in growth if after <= at) for at in span)
    return start, end
