"""Finds a person: through the story's cast, and by what the query itself says of them."""

from dataclasses import dataclass

from data_pipelines.linguistics.references import Reference
from skvg_jax.models.cast import features
from skvg_jax.models.cast.casting import Casting, table_of
from skvg_jax.models.cast.portraits import Portrait, portray_query
from skvg_jax.models.cast.posterior import Problem
from skvg_jax.models.cast.resolver import Resolution, Resolver, is_stranger
from skvg_jax.models.cast.view import Proposals, View


@dataclass(frozen=True)
class PersonSearch:
    candidates: Proposals
    problem: Problem
    portrait: Portrait  # the query's
    resolution: Resolution


def search_person(
    view: View, casting: Casting, reference: Reference, resolver: Resolver
) -> PersonSearch:
    people = view.people
    portrait = portray_query(casting.reading, reference)
    resolution = resolver.person(casting, reference, portrait)

    fit = features.appearance(view, portrait)
    fit |= features.position(people, portrait.places)
    for bearing in portrait.bearings:
        tables = features.bearing(bearing.kind, people, people)
        tables["joint/overlap"] = -features.overlap(people)
        for name, table in tables.items():
            fit[name] += table @ casting.whereabouts(bearing.landmark)

    absent = features.absence(people) | {"absent/stranger": is_stranger(casting.reading, reference)}
    unknown = table_of(features.prominence(people), absent)
    problem = Problem(resolution.features, unknown, table_of(fit, {}))
    return PersonSearch(people, problem, portrait, resolution)
