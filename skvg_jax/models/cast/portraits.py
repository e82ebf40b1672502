"""What a text says that can be checked in a picture: looks, places, and bearings on others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from data_pipelines.linguistics.entity_linking import named
from data_pipelines.linguistics.lexicon import PLAIN_PEOPLE, sex_of, word_set
from data_pipelines.linguistics.phrases import Phrase, find_phrases, is_side, is_time
from data_pipelines.linguistics.reading import Entity, Reading
from data_pipelines.linguistics.references import Reference
from data_pipelines.records.analysis import Parse, Span
from skvg_jax.models.cast.colours import COLOUR_WORDS
from skvg_jax.models.cast.places import FRAME, PLACE_WORDS, Bearing, Place, find_whereabouts

_YOUNG = word_set("boy girl child kid baby toddler")
_GROWN = word_set("man woman lady gentleman father mother husband wife grandfather grandmother")
_SEATED = word_set("sit kneel crouch squat lie seat")
_BODY = word_set("hand arm head face shoulder leg foot feet eye ear hair body mouth back neck")
_WEARING = word_set("in with wear dress have whose")


@dataclass(frozen=True)
class Look:
    """Something worn, held or used: "red helmet"."""

    text: str
    noun: str
    colours: tuple[str, ...]
    worn: bool
    span: Span

    @property
    def prompt(self) -> str:
        return f"a {self.text}"


@dataclass
class Portrait:
    sex: str | None = None
    young: bool | None = None
    seated: bool | None = None
    titles: list[Look] = field(default_factory=list)  # "bald man", "catcher"
    looks: list[Look] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    bearings: list[Bearing] = field(default_factory=list)

    @property
    def is_visual(self) -> bool:
        return bool(self.places or self.bearings or any(look.worn for look in self.looks))


def portray(reading: Reading, entity: Entity) -> Portrait:
    passages = [clause.words for clause in entity.clauses]
    if entity.is_person:  # "his shirt is blue"
        passages += [
            clause.words
            for thing in reading.things
            for clause in thing.clauses
            if clause.subject and clause.subject.owner in entity.mentions
        ]
    else:  # "... the cake on the far left"
        clauses = ((p, reading.clause_of[p]) for p in entity.nouns if p in reading.clause_of)
        passages += [range(p.words.stop, c.words.stop) for p, c in clauses if c.subject is not p]

    def person_of(phrase: Phrase) -> Entity | None:
        other = reading.entity_of[phrase]
        return other if other.is_person and other is not entity else None

    phrases = sorted(reading.entity_of, key=lambda phrase: phrase.words.start)
    portrait = _portray(reading.parse, phrases, entity.mentions, passages, person_of)
    portrait.sex = entity.sex
    return portrait


def portray_query(reading: Reading, reference: Reference) -> Portrait:
    def person_of(phrase: Phrase) -> Entity | None:
        other = named(reading, phrase) if phrase.kind == "name" else None
        return other if other and other.is_person else None

    head, owner = reference.head, reference.owner
    end = owner.words.start if owner and owner.words.start > head.start else reference.words.stop
    phrases = find_phrases(reference.parse)
    portrait = _portray(reference.parse, phrases, [head], [range(head.words.start, end)], person_of)
    portrait.sex = sex_of(head.lemma)
    return portrait


def _portray(
    parse: Parse,
    phrases: list[Phrase],
    mentions: Sequence[Phrase],
    passages: list[range],
    person_of: Callable[[Phrase], Entity | None],
) -> Portrait:
    portrait = Portrait(titles=list(_titles(parse, mentions)))
    nouns = {phrase.lemma for phrase in mentions}
    portrait.young = True if nouns & _YOUNG else False if nouns & _GROWN else None
    own = {place for phrase in mentions for place in phrase.words}
    for passage in passages:
        inside = [phrase for phrase in phrases if phrase.words.start in passage]
        others = [phrase for phrase in inside if phrase.words.start not in own]
        portrait.looks += _looks(parse, passage, others, own)
        for found in find_whereabouts(parse, passage, inside, person_of):
            if isinstance(found, Bearing):
                portrait.bearings.append(found)
            elif not any(_picks_out(parse, found, phrase) for phrase in others):
                portrait.places.append(found)
        verbs = {parse.words[p].lemma for p in passage if parse.tag(p).startswith("VB")}
        if verbs & _SEATED or "stand" in verbs:
            portrait.seated = "stand" not in verbs
    return portrait


def _picks_out(parse: Parse, place: Place, phrase: Phrase) -> bool:
    """In "she wants the cake on the left", it is the cake that is on the left."""
    word = parse.words[phrase.head.start]
    is_object = word.dep == "dobj" and parse.lower(phrase.start) == "the"
    return is_object and 0 <= place.span[0] - word.end <= 1


def _titles(parse: Parse, mentions: Sequence[Phrase]) -> Iterator[Look]:
    for phrase in mentions:
        look = _look(parse, phrase, worn=False)
        if phrase.kind == "name" and phrase.words != phrase.head:  # "red-haired Freya"
            modifiers = parse.quote(range(phrase.words.start, phrase.head.start)).lower()
            yield Look(f"{modifiers} person", "person", look.colours, False, look.span)
        # "His sister" says nothing of how she looks; "his blond sister" does.
        is_bare_relation = phrase.owner and phrase.animate and len(phrase.words) == 1
        if phrase.kind == "noun" and look.text not in PLAIN_PEOPLE and not is_bare_relation:
            yield look


def _looks(parse: Parse, passage: range, phrases: list[Phrase], own: set[int]) -> Iterator[Look]:
    covered = set(own)
    for phrase in phrases:
        if phrase.kind != "noun" or phrase.possessive or phrase.lemma in COLOUR_WORDS:
            continue
        covered.update(phrase.words, _predicate(parse, phrase))
        is_place = is_side(phrase) or phrase.lemma in FRAME or _is_bare_place(parse, phrase)
        # "His shirt is blue", and "Tom, blue shirt, waves".
        described = bool(phrase.owner and _predicate(parse, phrase)) or phrase.words == passage
        look = _look(parse, phrase, described or _is_worn(parse, phrase.start, passage))
        if is_place or is_time(phrase) or _is_bare_body(look):
            continue
        if look.worn or _is_happening(parse, phrase.start, passage):
            yield look

    # "in black", "wears blue and white"
    bare = [p for p in passage if p not in covered and parse.lower(p) in COLOUR_WORDS]
    if bare and _is_worn(parse, bare[0], passage):
        words = range(bare[0], bare[-1] + 1)
        colours = tuple(parse.lower(place) for place in bare)
        yield Look(f"{' and '.join(colours)} clothes", "clothes", colours, True, parse.span(words))


def _is_bare_body(look: Look) -> bool:
    """Everyone has a "left hand"; not everyone has "long hair"."""
    return look.noun in _BODY and set(look.text.split()[:-1]) <= {"left", "right", "one"}


def _is_bare_place(parse: Parse, phrase: Phrase) -> bool:
    """ "At the top" is a place, "in a red top" is not; "to the camera" is no camera."""
    definite = parse.lower(phrase.start) == "the" or phrase.lemma == "back"
    return definite and phrase.lemma in PLACE_WORDS and not _look(parse, phrase, False).colours


def _look(parse: Parse, phrase: Phrase, worn: bool) -> Look:
    places = [*_predicate(parse, phrase), *phrase.words]
    words = [parse.lower(place) for place in places if parse.tag(place) != "DT"]
    parts = [part for word in words for part in word.split("-")]
    colours = tuple(part for part in parts if part in COLOUR_WORDS)
    noun = "hair" if "haired" in parts or {"blond", "blonde"} & set(parts) else phrase.lemma
    return Look(" ".join(words), noun, colours, worn, parse.span(phrase.words))


def _predicate(parse: Parse, phrase: Phrase) -> range:
    """The adjectives of "his shirt is dark blue"."""
    start = end = phrase.words.stop + 1
    if not phrase.animate and parse.lower(start - 1) in ("is", "are"):
        while parse.tag(end) == "JJ" or parse.lower(end) in COLOUR_WORDS:
            end += 1
    return range(start, end)


def _is_worn(parse: Parse, start: int, passage: range) -> bool:
    """Whether the nearest verb or preposition before it is one of wearing or having."""
    for place in reversed(range(passage.start, start)):
        word = parse.words[place]
        if word.tag.startswith(("IN", "TO", "VB", "WP$")) and word.dep != "amod":
            return word.lemma in _WEARING
    return False


def _is_happening(parse: Parse, start: int, passage: range) -> bool:
    """What someone bought, has lost or hopes to win need not be near them in the picture."""
    verbs = [p for p in range(passage.start, start) if parse.tag(p).startswith("VB")]
    if not verbs:
        return True
    if parse.tag(verbs[-1]) == "VBD":  # unless the whole story is told in the past
        return all(word.tag != "VBZ" for word in parse.words)
    is_perfect = parse.tag(verbs[-1]) == "VBN" and parse.words[verbs[0]].lemma == "have"
    return parse.tag(verbs[-1]) != "VB" and not is_perfect
