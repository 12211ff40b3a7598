"""From terms and levels to the columns that get a coefficient, coded and ordered as in R."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from lineal._design.design import Design, Factor, Term, categories_of
from lineal._design.screen import Tally
from lineal._machine import require_room_for
from lineal._sources.base import Level, level_name

Levels: TypeAlias = Mapping[Factor, Sequence[Level]]


class Column(NamedTuple):
    name: str
    term: Term
    # One level for each category of the term.
    levels: tuple[Level, ...]


def sorted_levels(design: Design, tally: Tally) -> Levels:
    """Text by code point and numbers by value. The first is the baseline."""
    return {factor: sorted(tally.levels[factor.name]) for factor in design.categories}


def coded_levels(design: Design, levels: Levels) -> dict[Term, list[Sequence[Level]]]:
    """For each term, the levels of its categories that get a column.

    A category drops its baseline where the rest of the term lies within an earlier term. With no
    intercept, the first category keeps all its levels and takes the intercept's place.
    """
    chosen: dict[Term, list[Sequence[Level]]] = {}
    has_constant = design.intercept
    for position, term in enumerate(design.terms):
        chosen[term] = []
        for factor in categories_of(term):
            rest = set(term) - {factor}
            spanned = not rest or any(rest <= set(other) for other in design.terms[:position])
            chosen[term].append(levels[factor][1 if spanned and has_constant else 0 :])
            has_constant = True
    return chosen


def columns_of(design: Design, levels: Levels) -> list[Column]:
    chosen = coded_levels(design, levels)
    require_room_for(sum(math.prod(map(len, choices)) for choices in chosen.values()))
    return [
        # The first factor varies fastest.
        Column(_name(term, backwards[::-1]), term, backwards[::-1])
        for term, choices in chosen.items()
        for backwards in product(*choices[::-1])
    ]


def baselines(design: Design, levels: Levels) -> dict[str, Level]:
    return {
        factor.name: levels[factor][0]
        for term, choices in coded_levels(design, levels).items()
        for factor, kept in zip(categories_of(term), choices, strict=True)
        if 0 < len(kept) < len(levels[factor])
    }


def _name(term: Term, levels: tuple[Level, ...]) -> str:
    remaining = iter(levels)
    return ":".join(
        f"{factor.name}[{level_name(next(remaining))}]" if factor.is_category else factor.name
        for factor in term
    )
