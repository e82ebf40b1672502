"""From the network's logits to a `Reading`."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import expit, log_softmax, logsumexp, softmax

from data_pipelines.corpus.labels import COUNTS, KINDS
from skvg_jax.models.reader.network import BEGIN, OUTSIDE, Judgements
from skvg_jax.models.reader.passage import OTHER, QUERY, STORY, Array, Passage, Stretch
from skvg_jax.models.reader.reading import Character, Meaning, Phrase, Reading, Statement, Target

Cluster = list[int]  # the slots of one character's mentions

_FAINT = 0.1  # a probability under this is dropped


def tagged(passage: Passage, logits: Float[np.ndarray, "tokens 3"]) -> list[Stretch]:
    """One layer's spans, the story's first. A word's later tokens go with its first."""
    stretches: list[Stretch] = []
    chances = softmax(logits, -1)
    for part in (STORY, QUERY):
        text = passage.texts[part]
        for token in np.flatnonzero(passage.parts == part).tolist():
            start = passage.offsets[token, 0]
            follows = bool(stretches) and stretches[-1].last == token - 1
            joined = passage.parts[token - 1] != OTHER and start <= passage.offsets[token - 1, 1]
            if joined and start and text[start - 1 : start + 1].isalnum():
                inside, begins = follows, False
            else:
                inside = chances[token, OUTSIDE] < 0.5
                begins = not follows or chances[token, BEGIN:].argmax() == 0
            if inside and not (begins and text[slice(*passage.offsets[token])] in ".,"):
                stretches.append(Stretch(token if begins else stretches.pop().first, token))
    return [stretch for stretch in stretches if any(map(str.isalnum, passage.text(stretch)))]


def decode(
    passage: Passage, mentions: Sequence[Stretch], clues: Sequence[Stretch], out: Judgements
) -> Reading:
    """`mentions` has at least one of the query's."""
    stretches = [*mentions, *clues]
    in_query = [passage.parts[stretch.first] == QUERY for stretch in stretches]
    phrases = [_phrase(passage, stretch) for stretch in stretches]

    def character(cluster: Cluster) -> Character:
        told = [slot for slot in cluster if not in_query[slot]]
        return Character(
            tuple(phrases[slot] for slot in cluster),
            softmax(out.category[cluster].mean(0)),
            float(out.present[told].mean()) if told else 0.0,
            bool(out.plural[cluster].mean() > 0),
        )

    told, asked = ([i for i in range(len(mentions)) if in_query[i] == x] for x in (False, True))
    count = COUNTS[out.number.argmax()]
    heads = _heads(asked, out, count)
    clusters = _clustered(told, out.same, [])
    in_story = [list(cluster) for cluster in clusters]
    clusters = _clustered([i for i in asked if not any(i in h for h in heads)], out.same, clusters)
    cast = {character(cluster): cluster for cluster in clusters}

    targets = []
    for head in heads:
        coreference = _chances(out.same[head[0]], in_story)
        answer = _chances(out.whom, in_story) if len(heads) == 1 else coreference
        options = zip([*list(cast)[: len(in_story)], None], answer, coreference, strict=True)
        meanings = tuple(Meaning(who, float(a), float(c)) for who, a, c in options)
        targets.append(Target(character(head), meanings, passage.characters(mentions[head[0]])))
    everyone = cast | {target.character: h for target, h in zip(targets, heads, strict=True)}

    def chosen(scores: Float[Array, " spans"], slot: int) -> dict[Character, float]:
        """Among the mentions in the same text as `slot`, in the order of those pointed at."""
        near = {c: [i for i in m if in_query[i] == in_query[slot]] for c, m in everyone.items()}
        near = {c: cluster for c, cluster in near.items() if cluster and slot not in cluster}
        pooled = np.array([logsumexp(scores[cluster]) for cluster in near.values()])
        alone, among = expit(pooled), softmax([*pooled, 0])[:-1]
        several = (alone > 0.9).sum() > 1 and among.max() < 0.85
        chances = dict(zip(near, (alone if several else among).tolist(), strict=True))
        order = sorted(near, key=lambda c: near[c][scores[near[c]].argmax()])
        return {c: chances[c] for c in order if chances[c] > _FAINT}

    statements = []
    for slot in range(len(mentions), len(stretches)):
        kinds = {
            k: p for k, p in zip(KINDS, expit(out.kinds[slot]).tolist(), strict=True) if p > _FAINT
        }
        subjects, anchors = chosen(out.subject[slot], slot), chosen(out.anchor[slot], slot)
        statements.append(Statement(phrases[slot], kinds, subjects, anchors))
    for thing, cluster in everyone.items():
        if not thing.is_person and (holders := chosen(out.anchor[cluster[0]], cluster[0])):
            statements.append(Statement(phrases[cluster[0]], {"held": 1.0}, {thing: 1.0}, holders))
    return Reading(passage.texts[QUERY], tuple(cast), tuple(statements), tuple(targets), count)


def _phrase(passage: Passage, stretch: Stretch) -> Phrase:
    text, span = passage.text(stretch), passage.characters(stretch)
    if passage.parts[stretch.first] == QUERY:
        return Phrase(text, None)
    clause = re.split(r"[,.;:!?()\n]", passage.texts[STORY][: span[0]])[-1]
    return Phrase(text, span, ("", "", *clause.split())[-2:])


def _heads(asked: Cluster, out: Judgements, count: str) -> list[Cluster]:
    """The query's mentions of each thing that it asks for."""
    likeliest = max(asked, key=lambda slot: out.is_target[slot])
    heads = [slot for slot in asked if slot == likeliest or out.is_target[slot] > 0]
    singular = [slot for slot in heads if out.plural[slot] < 0]
    return [[slot] for slot in singular] if count != "one" and len(singular) > 1 else [heads]


def _clustered(
    slots: Cluster, same: Float[Array, "spans spans"], clusters: list[Cluster]
) -> list[Cluster]:
    """Each mention in turn joins its likeliest character, or starts one."""
    for slot in slots:
        best = _chances(same[slot], clusters).argmax()
        if best == len(clusters):
            clusters.append([])
        clusters[best].append(slot)
    return clusters


def _chances(
    scores: Float[Array, " spans"], clusters: Sequence[Cluster]
) -> Float[np.ndarray, " clusters+1"]:
    """Log-probabilities; the last is of none of them."""
    return log_softmax([*(np.logaddexp.reduce(scores[cluster]) for cluster in clusters), 0.0])
