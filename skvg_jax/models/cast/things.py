"""Finds a thing by what it is, what it looks like, where it is and whose it is."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from data_pipelines.linguistics import entity_linking
from data_pipelines.linguistics.reading import Entity, Reading
from data_pipelines.linguistics.references import Reference
from skvg_jax.core.boxes import area_xyxy, intersection_xyxy, iou_xyxy
from skvg_jax.models.cast import features
from skvg_jax.models.cast.casting import CHOICES, Casting, table_of
from skvg_jax.models.cast.portraits import portray, portray_query
from skvg_jax.models.cast.posterior import Problem
from skvg_jax.models.cast.resolver import Resolver, is_stranger
from skvg_jax.models.cast.view import Proposals, View
from skvg_jax.models.cast.weights import stack


@dataclass(frozen=True)
class ThingSearch:
    candidates: Proposals
    problem: Problem
    prompts: list[str]  # what the detector was asked for
    thing: Entity | None  # the story's
    keepers: list[Entity]


def search_thing(
    view: View, casting: Casting, reference: Reference, resolver: Resolver
) -> ThingSearch:
    reading, head = casting.reading, reference.head
    thing = resolver.thing(reading, reference)
    asked = portray_query(reading, reference)
    told = portray(reading, thing) if thing else asked
    titles = asked.titles + told.titles
    # The fullest description comes first and the bare noun last. A name is no help to a detector.
    noun = (
        thing.nouns[0].lemma
        if thing and head.kind == "name"
        else reference.parse.lower(head.head.start)
    )
    prompts = list(dict.fromkeys([*(title.prompt for title in titles), f"a {noun}"]))
    landmarks = [look.prompt for look in asked.looks]
    logits = view.logits(prompts)
    boxes = view.candidates(logsumexp(logits, axis=0) - np.log(len(prompts)))

    fit = features.position(boxes, asked.places or told.places)
    fit["thing/logit"] = boxes.logits + 2
    fit["thing/phrase"] = boxes.centred(boxes.pooling @ (logits[0] - logits[-1]))
    if colours := next((title.colours for title in titles if title.colours), None):
        fit["thing/colour"] = 4 * boxes.centred(view.colours.share(colours, boxes.boxes))
    for landmark in view.logits(landmarks):  # "the cake on the tall stand"
        near = (expit(landmark) * features.closeness(boxes.boxes, view.boxes)).max(-1)
        fit["thing/landmark"] += boxes.centred(np.log(near + 0.03))

    people = view.people.boxes[:, None]
    likeness = iou_xyxy(people, boxes.boxes) ** 2 * view.people.credence[:, None]
    fit["thing/not a person"] = -2 * likeness.max(0)
    smaller = np.minimum(area_xyxy(people), area_xyxy(boxes.boxes)) + 1e-6
    touching = np.sqrt(intersection_xyxy(people, boxes.boxes) / smaller)
    keepers = _keepers(reading, reference, thing)
    for keeper in keepers:
        where = casting.whereabouts(keeper)
        close = np.log(where @ features.closeness(view.people.boxes, boxes.boxes) + 0.02)
        fit["keeper/close"] += boxes.centred(close) / len(keepers)
        fit["keeper/touching"] += boxes.centred(where @ touching) / len(keepers)

    absent = {
        "absent/thing": 1.0,
        "absent/no such thing": max(-3 - boxes.logits.max(), 0),
        "absent/stranger": is_stranger(reading, reference),
    }
    problem = Problem(stack({}, (1,)), table_of(fit, absent), stack({}, (CHOICES,)))
    return ThingSearch(boxes, problem, prompts, thing, keepers)


def _keepers(reading: Reading, reference: Reference, thing: Entity | None) -> list[Entity]:
    """The people that the query names, or else those with whom the story puts the thing."""
    named = [entity_linking.named(reading, name) for name in reference.others]
    if reference.owner:
        named.append(entity_linking.link(reading, reference.owner))
    keepers = [person for person in named if person and person.is_person]
    return keepers or (reading.keepers(thing) if thing else [])
