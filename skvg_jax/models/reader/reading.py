"""What the reader makes of a query and its story."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
from jaxtyping import Float

from data_pipelines.corpus.labels import CATEGORIES, PEOPLE
from data_pipelines.records.analysis import Span


@dataclass(frozen=True)
class Phrase:
    text: str
    span: Span | None  # in the story; None for words of the query
    before: tuple[str, ...] = field(default=(), compare=False)  # the last words before it


@dataclass(frozen=True, eq=False)
class Character:
    """A person, a thing, or a group whose members are never named apart."""

    mentions: tuple[Phrase, ...]
    categories: Float[np.ndarray, " categories"]  # probabilities
    presence: float  # the log-odds, from the words alone, of being in the picture
    plural: bool = False

    @property
    def is_person(self) -> bool:
        return self.categories[: len(PEOPLE)].sum() > 0.5

    @property
    def in_story(self) -> bool:
        return self.mentions[0].span is not None

    def probability(self, *categories: str) -> float:
        return float(sum(self.categories[CATEGORIES.index(name)] for name in categories))

    @property
    def nouns(self) -> list[Phrase]:
        """The distinct mentions that are no pronouns."""
        distinct = {mention.text.lower(): mention for mention in reversed(self.mentions)}
        return [m for text, m in reversed(distinct.items()) if not _PRONOUNS.fullmatch(text)]

    @property
    def name(self) -> Phrase:
        """The mention with the most capitals, which is the fullest name if there is one.

        In a text with none, a name is the one that comes longest after "the", "my" or "Tom's".
        """

        def rank(mention: Phrase) -> tuple[int, int]:
            capitals = sum(map(str.istitle, mention.text.split()))
            bare = takewhile(lambda word: not _DETERMINERS.fullmatch(word), mention.before[::-1])
            return capitals, len(list(bare)) if self.is_person and not capitals else 0

        return max(self.nouns or self.mentions, key=rank)


@dataclass(frozen=True)
class Statement:
    """A clue to how characters look or where they are. Each mapping gives probabilities."""

    phrase: Phrase
    kinds: Mapping[str, float]
    subjects: Mapping[Character, float]  # in the order in which they are named
    anchors: Mapping[Character, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Meaning:
    """That the query asks for a character of the story or, with None, for someone else."""

    character: Character | None
    answer: float  # its log-probability by question answering
    coreference: float  # and by linking the query's head word like any mention


@dataclass(frozen=True)
class Target:
    character: Character  # as the query describes it
    meanings: tuple[Meaning, ...]
    head: Span = (0, 0)  # the word that stands for it, in the query


@dataclass(frozen=True)
class Reading:
    query: str
    characters: tuple[Character, ...]  # the story's, and those that the query adds as anchors
    statements: tuple[Statement, ...]
    targets: tuple[Target, ...]  # several for "Greta and Ines"
    count: str = "one"  # of the boxes asked for: see labels.COUNTS


_PRONOUNS = re.compile(
    r"i|me|mine|us|(my|our|you|your|him|her|it|them|their)(s|self|selves)?|we|he|his|she|they"
    r"|who|whom|whose|which|what|that|this|ones?|someone"
)
_DETERMINERS = re.compile(r"the|an?|my|y?our|his|her|their|this|that|one|other|\w+['’]s", re.I)
