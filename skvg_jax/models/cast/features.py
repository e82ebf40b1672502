"""How well each candidate box fits a portrait. Every feature has a weight in `weights.py`."""

from collections import defaultdict
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from data_pipelines.linguistics.lexicon import word_set
from skvg_jax.core.boxes import area_xyxy, intersection_xyxy, iou_xyxy
from skvg_jax.models.cast.places import Place
from skvg_jax.models.cast.portraits import Look, Portrait
from skvg_jax.models.cast.view import Proposals, View

Features = dict[str, Any]  # arrays over the candidates, by name

_HEAD = word_set("hair hat cap helmet hood beard headband visor ponytail beanie bandana curl")
_LEGS = word_set("trouser trousers pant pants jean jeans short shorts skirt legging sock shoe boot")
_FAINT = 0.01  # a detection weaker than this says nothing


def prominence(people: Proposals) -> Features:
    """Stories are about whole, clearly visible people."""
    areas = np.maximum(area_xyxy(people.boxes), 1e-6)
    shared = intersection_xyxy(people.boxes[:, None], people.boxes)
    stronger = people.logits > people.logits[:, None]
    return {
        "person/logit": people.logits + 1,
        "person/lead": people.logits - people.logits.max(),
        "person/size": people.centred(np.log(areas)) / 2,
        "person/group": -(stronger * (shared / areas) ** 2).max(-1),
    }


def absence(people: Proposals) -> dict[str, float]:
    """Features of "none of these people", which grows likely if the best of them is faint."""
    return {"absent/person": 1.0, "absent/no people": max(-1 - people.logits.max(), 0)}


def appearance(view: View, portrait: Portrait) -> Features:
    people = view.people
    features: Features = defaultdict(float)

    def contrast(phrase: str, other: str = "a person") -> np.ndarray:
        first, second = view.logits([phrase, other]) @ people.pooling.T
        return people.centred(first - second)

    if portrait.sex:
        maleness = (contrast("a man", "a woman") + contrast("a boy", "a girl")) / 2
        features["appearance/sex"] = maleness if portrait.sex == "male" else -maleness
    if portrait.young is not None:
        youth = (contrast("a boy", "a man") + contrast("a girl", "a woman")) / 2
        features["appearance/age"] = youth if portrait.young else -youth
    if portrait.seated is not None:
        sign = 1 if portrait.seated else -1
        breadth = np.log(people.sizes[:, 0] / people.sizes[:, 1])
        features["appearance/shape"] = sign * people.centred(breadth)
        features["appearance/posture"] = sign * contrast("a sitting person", "a standing person")
    for title in portrait.titles:
        features["appearance/title"] += contrast(title.prompt)
        if title.noun == "hair" and title.colours:
            features["appearance/colour"] += _colour(view, title, _zones(people, title))
    for look in portrait.looks:
        for name, values in look_features(view, look).items():
            features[name] += values
    return features


def look_features(view: View, look: Look) -> Features:
    people, found = view.people, expit(view.logits([look.prompt])[0])
    near = (found * closeness(people.boxes, view.boxes)).max(-1)
    features = {"appearance/near": people.centred(np.log(near + 3 * _FAINT))}
    if look.worn:
        owned = found * _wears(people, view.boxes)
        best = owned.max(-1)
        features["appearance/worn"] = people.centred(np.log(best + _FAINT))
        if look.colours:
            items = view.boxes[owned.argmax(-1)]
            features["appearance/colour"] = _colour(view, look, _zones(people, look))
            features["appearance/item colour"] = _colour(view, look, items) * best / (best + _FAINT)
    return features


def unfound(view: View, portrait: Portrait) -> float:
    """How far the picture as a whole lacks what someone is said to wear."""
    lack = 0.0
    for look in portrait.looks:
        if look.worn:
            lack -= np.log((expit(view.logits([look.prompt]).max()) + _FAINT) / 0.1)
        if look.worn and look.colours:
            shares = view.colours.share(look.colours, _zones(view.people, look))
            lack -= np.log(((shares * view.people.credence).max() + 0.05) / 0.5)
    return lack


def position(candidates: Proposals, places: list[Place]) -> Features:
    features: Features = defaultdict(float)
    (x, y), boxes = candidates.centres.T, candidates.boxes
    for place in places:
        if place.kind in ("left", "right"):
            inward = x if place.kind == "left" else 1 - x
            further = expit((inward[:, None] - inward - 0.03) / 0.01) @ candidates.credence
            if not place.rank:
                features["position/side"] += candidates.centred(-4 * inward)
                features["position/half"] += candidates.centred(2 * expit((0.5 - inward) / 0.05))
            if place.rank is not None:
                miss = np.minimum(np.abs(further - place.rank), 2)
                features["position/rank"] += candidates.centred(-miss)
            if place.rank == 0:
                features["position/edge"] += candidates.centred(-4 * inward)
        elif place.kind == "middle":
            features["position/middle"] += candidates.centred(-8 * np.abs(x - 0.5))
        elif place.kind in ("top", "bottom"):
            features["position/height"] += candidates.centred(
                4 * (y if place.kind == "bottom" else -y)
            )
        else:
            sign = 1 if place.kind == "front" else -1
            features["position/depth"] += sign * candidates.centred(_nearness(boxes))
    return features


def bearing(kind: str, candidates: Proposals, landmarks: Proposals) -> Features:
    """Arrays of [candidates, landmarks]. Someone who faces us has their left on our right."""
    dx, dy = np.moveaxis(candidates.centres[:, None] - landmarks.centres, -1, 0)
    reach = (candidates.sizes[:, None] + landmarks.sizes) / 2
    gap = np.log1p(np.hypot(dx / reach[..., 0], dy / reach[..., 1]))
    nearer = np.tanh(_nearness(candidates.boxes)[:, None] - _nearness(landmarks.boxes))
    if kind == "opposite":
        return {"bearing/level": -np.abs(nearer)}
    features = {"bearing/close": 1.5 - 2 * gap}
    if kind in ("left", "right"):
        features["bearing/own side"] = np.tanh(dx / 0.03) * (1 if kind == "left" else -1)
    if kind in ("behind", "before"):
        features["bearing/depth"] = nearer * (1 if kind == "before" else -1)
    elif kind in ("above", "below"):
        features["bearing/height"] = np.tanh(dy / 0.1) * (1 if kind == "below" else -1)
    else:
        features["bearing/level"] = 0.5 - np.abs(nearer)
    return features


def overlap(people: Proposals) -> Float[np.ndarray, "candidates candidates"]:
    """High for two boxes that are likely to be the same person."""
    areas = np.maximum(area_xyxy(people.boxes), 1e-6)
    shared = intersection_xyxy(people.boxes[:, None], people.boxes)
    nested = shared / np.minimum(areas[:, None], areas)
    return nested**2 * np.sqrt(iou_xyxy(people.boxes[:, None], people.boxes))


def closeness(
    people: Float[np.ndarray, "people 4"], things: Float[np.ndarray, "things 4"]
) -> Float[np.ndarray, "people things"]:
    """1 at a person's centre, falling with the distance in units of their joint size."""
    a, b = people[:, None], things
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    reach = (a[..., 2:] - a[..., :2] + b[..., 2:] - b[..., :2]) / 2 + 1e-3
    return np.exp(-1.5 * ((offset / reach) ** 2).sum(-1))


def _wears(
    people: Proposals, items: Float[np.ndarray, "items 4"]
) -> Float[np.ndarray, "people items"]:
    inside = intersection_xyxy(people.boxes[:, None], items) / np.maximum(area_xyxy(items), 1e-6)
    offset = (items[:, 0] + items[:, 2]) / 2 - people.centres[:, :1]
    claims = inside**2 * np.exp(-4 * (offset / people.sizes[:, :1]) ** 2)
    return claims**2 / np.maximum((claims * people.credence[:, None]).max(0), claims + 1e-6)


def _colour(
    view: View, look: Look, regions: Float[np.ndarray, "candidates 4"]
) -> Float[np.ndarray, " candidates"]:
    return 4 * view.people.centred(view.colours.share(look.colours, regions))


def _zones(people: Proposals, look: Look) -> Float[np.ndarray, "candidates 4"]:
    top, bottom = (
        (0, 0.15) if look.noun in _HEAD else (0.55, 0.9) if look.noun in _LEGS else (0.2, 0.65)
    )
    corner, size = np.tile(people.boxes[:, :2], 2), np.tile(people.sizes, 2)
    return corner + size * np.array([0.15, top, 0.85, bottom])


def _nearness(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, " boxes"]:
    """Those nearer the camera are larger, and their feet are lower."""
    return np.log(np.maximum(area_xyxy(boxes), 1e-6)) / 2 + 3 * boxes[:, 3]
