"""Completing a block's summary with its coded columns, as sums by code."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._native.doubledouble import DD, UNIT, Integers, Reals
from lineal._native.groups import Groups
from lineal._summary.scaling import Scaling, unit_scaled
from lineal._summary.summary import NO_PAIRS, Pairs, Summary


def summary_of(
    block: Block,
    scaling: Scaling,
    gram: DD,
    columns: Iterable[Reals],
    roots: Reals | None,
    root_exponent: int,
    rounding: float,
) -> Summary:
    """`gram` is the cross-product of the dense `columns`, which carry √w as `roots` does.

    `rounding` is the relative error of `gram`. The coded sums are taken at least as precisely.
    """
    if not block.coded:
        exponent, error = scaling.exponent + root_exponent, np.sqrt(rounding * gram.hi.diagonal())
        return Summary(scaling.shift, exponent, error, (), gram, NO_PAIRS).normalised()
    exponents = [scaling.exponent]
    keys: list[LevelKey] = []
    terms: list[_Term] = []
    for number, coded in enumerate(block.coded):
        values: Reals
        values, power = (None, 0) if coded.values is None else unit_scaled(coded.values)
        if values is not None and rounding < UNIT:
            values = DD.of(values)
        term = _Term(coded.codes, _times(roots, values), block.width + len(keys))
        terms.append(term)
        keys.extend((number, coded.levels[code]) for code in term.groups.codes.tolist())
        exponents.append(np.full(len(term.groups.codes), power))

    panel = DD.concatenate([gram, DD.zeros((len(keys), block.width))])
    for index, column in enumerate(columns):
        for term in terms:
            panel[term.positions, index] = term.groups.sum(_times(term.values, column))
    pairs = Pairs.collect(
        [term.with_itself() for term in terms]
        + [a.with_other(b) for a, b in combinations(terms, 2)]
    )
    exponent = np.concatenate(exponents) + root_exponent
    draft = Summary(scaling.shift, exponent, np.empty(0), tuple(keys), panel, pairs)
    error = np.sqrt(rounding * draft.diagonal)
    return Summary(scaling.shift, exponent, error, tuple(keys), panel, pairs).normalised()


class _Term:
    def __init__(self, codes: Integers, values: Reals | None, first_position: int) -> None:
        self.codes, self.values, self.groups = codes, values, Groups(codes)
        self.positions = first_position + np.arange(len(self.groups.codes))
        self.position_of = np.zeros(self.groups.codes[-1] + 1, np.intp)
        self.position_of[self.groups.codes] = self.positions

    def with_itself(self) -> Pairs:
        sums = _sums(self.groups, _times(self.values, self.values))
        return Pairs(self.positions, self.positions, sums)

    def with_other(self, other: "_Term") -> Pairs:
        size = len(other.position_of)
        groups = Groups(self.codes.astype(np.int64) * size + other.codes)
        sums = _sums(groups, _times(self.values, other.values))
        first, second = np.divmod(groups.codes, size)
        return Pairs(self.position_of[first], other.position_of[second], sums)


def _sums(groups: Groups, values: Reals | None) -> DD:
    return DD.of(groups.sizes) if values is None else groups.sum(values)


def _times(a: Any, b: Any) -> Any:
    """A product in which None stands for ones."""
    return b if a is None else a if b is None else a * b
