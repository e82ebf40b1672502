"""Puts an answer's reasons into words. A clue is listed only if it moved the odds of the box."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from skvg_jax.method import Clue
from skvg_jax.models.cast.assignment import score
from skvg_jax.models.cast.factors import Factor
from skvg_jax.models.cast.hypotheses import Hypothesis
from skvg_jax.models.cast.posterior import Posterior
from skvg_jax.models.cast.priors import Weights
from skvg_jax.models.reader.reading import Character, Phrase

_COUNTS = 0.3  # in log-odds, against a typical candidate


def explain(found: Posterior, weights: Weights) -> Iterator[Clue]:
    search, choice, chance = found.best()
    hypothesis, choices = search.hypothesis, search.best_with(choice)
    meant, name = hypothesis.meant, hypothesis.meant.name
    if meant.in_story:
        yield Clue(f'The query means "{name.text}" of the story.', name.span, chance)
    else:
        yield Clue(f'The story does not say which "{name.text}" is meant.', None, chance)

    if found.is_absent:
        if meant.presence < 0:
            why = f'the story does not put "{name.text}" in it'
        elif not len(hypothesis.candidates):
            why = "nobody was detected" if meant.is_person else "nothing like it was detected"
        else:
            why = "no box that is free fits well enough"
        yield Clue(f"Probably not in the picture: {why}.", name.span, found.absence)
        return

    gains: dict[tuple[Phrase, bool], float] = defaultdict(float)
    for factor in hypothesis.factors:
        if factor.phrase and factor.tables and meant in factor.characters:
            implied = any(name.endswith("sex") for name in factor.tables)  # by a name, not a clue
            gains[factor.phrase, implied] += _gain(factor, hypothesis, choices, weights)
    for (phrase, implied), gain in sorted(gains.items(), key=lambda item: -item[1]):
        if abs(gain) > _COUNTS:
            words = f'"{phrase.text}"' if phrase.span else f'the query\'s "{phrase.text}"'
            words = f"the sex and age of {words}" if implied else words
            verb = "fits" if gain > 0 else "is chosen in spite of"
            yield Clue(f"The box {verb} {words} ({gain:+.1f} in log-odds).", phrase.span)
    if rivals := _rivals(hypothesis, choices, weights):
        yield Clue(f"Others ({', '.join(rivals)}) take boxes that would fit as well.")
    yield Clue("Hence this box.", score=float(found.chances[0]))


def _scores(
    factor: Factor, meant: Character, choices: Mapping[Character, int], weights: Weights
) -> np.ndarray:
    """Of each of the meant character's boxes, with everyone else staying where they are."""
    index = tuple(slice(-1) if c is meant else choices[c] for c in factor.characters)
    return score(factor, weights)[index]


def _gain(
    factor: Factor, hypothesis: Hypothesis, choices: Mapping[Character, int], weights: Weights
) -> float:
    scores = _scores(factor, hypothesis.meant, choices, weights)
    return float(hypothesis.candidates.centred(scores)[choices[hypothesis.meant]])


def _rivals(
    hypothesis: Hypothesis, choices: Mapping[Character, int], weights: Weights
) -> list[str]:
    """Those whose boxes the character's own clues do not rule out."""
    meant = hypothesis.meant
    if not (meant.in_story and weights["joint/distinct"]):
        return []
    own = (
        factor for factor in hypothesis.factors if factor.characters == (meant,) and factor.tables
    )
    fit = np.sum([_scores(factor, meant, choices, weights) for factor in own], 0)
    return [
        other.name.text
        for other, choice in choices.items()
        if other is not meant
        and other.in_story
        and hypothesis.pools[other] is hypothesis.candidates
        if choice < len(fit) and fit[choice] > fit[choices[meant]] - 1.5
    ]
