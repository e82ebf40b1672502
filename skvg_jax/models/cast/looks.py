"""Features of how a candidate box looks. Each has a weight in `priors.py`."""

import numpy as np
from scipy.special import expit, log_expit, logit

from skvg_jax.core.boxes import area_xyxy, iou_xyxy
from skvg_jax.models.cast.view import Candidates, PerBox, View
from skvg_jax.models.reader.reading import Character

Features = dict[str, np.ndarray]

_MOST_THINGS_CROPPED = 5


def as_person(people: Candidates) -> Features:
    """Stories are about whole, clearly visible people."""
    boxes, areas = people.boxes, area_xyxy(people.boxes)
    size = np.log(areas / (areas * people.confidence.clip(0.3)).max()) / 2
    return {
        "person/confidence": logit(people.confidence.clip(0.1, 0.999)) / 3 - 1,
        "person/seen by one": -1.0 * (people.confidence == 0),
        "person/named": (people.named + 2) / 2,
        "person/size": size,
        "person/tiny": np.minimum(size + 1, 0),
        "person/central": -(np.abs(boxes[:, 0] + boxes[:, 2] - 1) ** 2),
    }


def as_thing(view: View, things: Candidates, thing: Character) -> Features:
    in_coco = 1 - thing.probability("other")
    people = iou_xyxy(things.boxes[:, None], view.people.boxes) * view.people.confidence
    # OWL-ViT stands in for DETR where that has no such class. To overrule it, it must be surer.
    by_name = 0.9 * expit(2.5 * (things.named + 2.4 - 1.2 * in_coco))
    confidence = np.maximum(in_coco * things.confidence, by_name)
    lead = things.named - things.named.max()
    return {
        "thing/confidence": np.log(confidence + 0.03) + 1,
        "thing/sure": in_coco * things.confidence**8,
        "thing/named": (things.named + 3) / 2,
        "thing/lead": lead,
        "thing/size": things.centred(np.log(area_xyxy(things.boxes))) / 2,
        "thing/not a person": -(people.max(-1, initial=0) ** 2),
    }


def sex_and_age(view: View, person: Character) -> Features:
    people, chance = view.people, person.probability
    male = contrast(view, "a man", "a woman") + contrast(view, "a boy", "a girl")
    also_male = view.detected(people.boxes, "a man") - view.detected(people.boxes, "a woman")
    young = contrast(view, "a child", "an adult")
    he, she = chance("man", "boy", "old man"), chance("woman", "girl", "old woman")
    child, old = chance("boy", "girl", "child"), chance("old man", "old woman")
    return {
        "appearance/sex": he * log_expit(male) + she * log_expit(-male) + (he + she) / 2,
        "appearance/sex detected": (he - she) * np.tanh(also_male),
        "appearance/child": child * people.centred(young),
        "appearance/adult": (chance("man", "woman") + old) * -people.centred(young),
        "appearance/old": old * people.centred(contrast(view, "an old person", "a young person")),
    }


def contrast(view: View, phrase: str, other: str) -> PerBox:
    """By how much more each person is the one than the other."""
    scores = view.matched(view.people.boxes, phrase) - view.matched(view.people.boxes, other)
    return scores[:, :3].mean(-1)


def age(view: View) -> PerBox:
    return contrast(view, "an old person", "a young person") - contrast(view, "a child", "an adult")


def facing(view: View) -> PerBox:
    """From 1 for a person who faces the camera to -1 for one who is turned away."""
    return np.tanh(contrast(view, "a person facing the camera", "a person seen from behind"))


def posture(view: View, sign: float) -> Features:
    """`sign` is 1 for sitting, and -1 for standing."""
    people = view.people
    width, height = (people.boxes[:, 2:] - people.boxes[:, :2]).T
    return {
        "appearance/posture": sign * people.centred(contrast(view, "sitting", "standing")),
        "appearance/shape": sign * people.centred(np.log(width / height)),
        "appearance/head low": sign * people.centred(4 * people.boxes[:, 1]),
    }


def person_look(view: View, words: str) -> Features:
    people = view.people
    scores, plain = view.matched(people.boxes, words), view.matched(people.boxes, "a person")
    features = {
        "appearance/whole": scores[:, 1],
        "appearance/part": scores[:, 2:].max(-1),
        "appearance/not just anyone": -plain.mean(-1),
        "appearance/found": view.found_in(people.boxes, words),
    }
    features = {name: _softened(people.centred(values)) for name, values in features.items()}
    return features | {"appearance/match": np.tanh((scores.max(-1) - 3) / 2)}


def thing_look(view: View, things: Candidates, words: str, name: str) -> Features:
    """Crops are costly, so only real rivals are compared."""
    rivals = np.argsort(-things.probability, kind="stable")[:_MOST_THINGS_CROPPED]
    rivals = rivals[things.probability[rivals] > 0.1]
    matched = np.zeros(len(things))
    if len(rivals) > 1:
        scores = view.matched(things.boxes[rivals], words)[:, :2].mean(-1)
        matched[rivals] = _softened(scores - scores.mean())
    detected = things.centred(view.detected(things.boxes, words) - things.named)
    return {name: matched, f"{name} detected": _softened(detected)}


def _softened(values: PerBox) -> PerBox:
    """No one clue is beyond doubt."""
    return 2.5 * np.tanh(values / 2.5)
