"""Moving a descent's parameters so that each category's baseline level is 0."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lineal._design.coding import LevelKey, Levels, allowed_levels
from lineal._design.design import Design, Factor, categories_of
from lineal._native.doubledouble import Floats
from lineal._sources.batch import Level

# A column, as the factors of its term and the levels of those that are categories.
_Cell: TypeAlias = tuple[frozenset[Factor], frozenset[tuple[Factor, Level]]]


def baseline_change(
    design: Design, levels: Levels, keys: Sequence[LevelKey]
) -> Callable[[Floats], Floats] | None:
    """Return a function that makes the parameter of each baseline 0, and changes no prediction.

    The amount leaves the other levels too, and joins the rest of the term. None if the rest of
    some term is no term itself.
    """
    first, terms = 1 + len(design.dense_terms), design.coded_terms
    homes: dict[_Cell, list[int]] = {
        (frozenset(term), frozenset()): [at] for at, term in enumerate(design.dense_terms, start=1)
    }
    members: list[list[tuple[int, frozenset[tuple[Factor, Level]]]]] = [[] for _ in terms]
    for at, (number, key) in enumerate(keys, start=first):
        pairs = frozenset(zip(categories_of(terms[number]), key, strict=True))
        homes[frozenset(terms[number]), pairs] = [at]
        members[number].append((at, pairs))
    if design.intercept or len(terms[0]) == 1:
        homes[frozenset(), frozenset()] = [0] if design.intercept else [at for at, _ in members[0]]

    moves, allowed = [], allowed_levels(design, levels)
    for number in sorted(range(len(terms)), key=lambda number: -len(terms[number])):
        for factor, kept in zip(categories_of(terms[number]), allowed[number], strict=True):
            siblings: defaultdict[_Cell, dict[Level, int]] = defaultdict(dict)
            for at, pairs in members[number] if levels[factor][0] not in kept else ():
                level = dict(pairs)[factor]
                siblings[frozenset(terms[number]) - {factor}, pairs - {(factor, level)}][level] = at
            for rest, by_level in siblings.items():
                if rest not in homes:
                    return None
                if levels[factor][0] in by_level:
                    moves.append(
                        (by_level[levels[factor][0]], list(by_level.values()), homes[rest])
                    )

    def change(beta: Floats) -> Floats:
        beta = beta.copy()
        for baseline, leaving, joining in moves:
            beta[joining] += beta[baseline]
            beta[leaving] -= beta[baseline]
        return beta

    return change
