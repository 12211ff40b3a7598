"""Completing a block's summary with its coded columns, as sums by code."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from lineal._design.block import Block, CodedTerm
from lineal._design.coding import LevelKey
from lineal._native.codes import count_codes, sums_by_code
from lineal._native.dense import Columns
from lineal._native.doubledouble import DD, UNIT, Integers, Reals
from lineal._native.groups import Groups
from lineal._summary.scaling import Scaling, unit_scaled
from lineal._summary.summary import NO_PAIRS, Pairs, Summary

# Categories are summed by their combined code, as a GROUP BY would, while they are this small.
_MOST_CELLS, _MOST_LEVELS = 2**12, 128


class _Sums(NamedTuple):
    keys: list[LevelKey]
    exponent: Integers
    # With the dense columns. Here and in the pairs, coded columns count from 0.
    panel: DD
    pairs: Pairs


def summary_of(
    block: Block,
    scaling: Scaling,
    gram: DD,
    weights: Reals | None,
    root_exponent: int,
    rounding: float,
) -> Summary:
    """`gram` is the cross-product of the dense columns, under `weights` of w / 4**root_exponent.

    `rounding` is its relative error. The coded sums are taken at least as precisely.
    """
    if not block.coded:
        exponent, error = scaling.exponent + root_exponent, np.sqrt(rounding * gram.hi.diagonal())
        return Summary(scaling.shift, exponent, error, (), gram, NO_PAIRS).normalised()
    summer, sizes = _Summer(block, scaling, rounding < UNIT), [len(t.levels) for t in block.coded]
    is_small = math.prod(sizes) <= _MOST_CELLS and sum(sizes) <= _MOST_LEVELS
    is_plain = is_small and all(term.values is None for term in block.coded)
    keys, powers, panel, pairs = (summer.by_cell if is_plain else summer.by_term)(weights)
    pairs = Pairs(pairs.first + block.width, pairs.second + block.width, pairs.values)
    exponent = np.append(scaling.exponent, powers) + root_exponent
    parts = tuple(keys), DD.concatenate([gram, panel]), pairs
    error = np.sqrt(rounding * Summary(scaling.shift, exponent, np.empty(0), *parts).diagonal)
    return Summary(scaling.shift, exponent, error, *parts).normalised()


class _Summer:
    def __init__(self, block: Block, scaling: Scaling, precise: bool) -> None:
        self._terms, self._precise, self._columns = block.coded, precise, block.in_place()
        self._frame = scaling.shift, np.ldexp(1.0, -scaling.exponent)
        self._ones = Columns(np.empty((block.rows, 0)), [])

    def by_cell(self, weights: Reals | None) -> _Sums:
        sizes, codes = (
            [len(term.levels) for term in self._terms],
            self._terms[0].codes.astype(np.int32),
        )
        for size, term in zip(sizes[1:], self._terms[1:], strict=True):
            codes *= size
            codes += term.codes
        sums = sums_by_code(
            self._columns, *self._frame, codes, math.prod(sizes), weights, self._precise
        )
        cells = self._present(codes, sums, weights)
        sums, keys, members = sums[cells], list[LevelKey](), []
        for number, own in enumerate(np.unravel_index(cells, sizes)):
            found = np.flatnonzero(np.bincount(own))
            keys += ((number, self._terms[number].levels[code]) for code in found.tolist())
            members.append(own == found[:, None])
        dummies = np.vstack(members).astype(float)
        weighted = DD(dummies * sums.hi[:, 0], dummies * sums.lo[:, 0])
        products = DD.of(dummies) @ DD.concatenate([sums.T, weighted]).T
        panel, square = products[:, : -len(keys)], products[:, -len(keys) :]
        first, second = np.nonzero(np.triu(square.hi))
        return _Sums(
            keys, np.zeros(len(keys), int), panel, Pairs(first, second, square[first, second])
        )

    def by_term(self, weights: Reals | None) -> _Sums:
        keys, exponents, panels, terms, pairs = list[LevelKey](), [], [], [], []
        for number, term in enumerate(self._terms):
            values: Reals
            values, power = (None, 0) if term.values is None else unit_scaled(term.values)
            values = DD.of(values) if values is not None and self._precise else values
            factor, count = _times(weights, values), len(term.levels)
            sums = sums_by_code(
                self._columns, *self._frame, term.codes, count, factor, self._precise
            )
            found = self._present(term.codes, sums, factor)
            positions = np.zeros(count, np.intp)
            positions[found] = own = len(keys) + np.arange(len(found))
            keys += ((number, term.levels[code]) for code in found.tolist())
            squares = (
                sums[:, 0] if values is None else self._totals(term.codes, count, factor * values)
            )
            pairs.append(Pairs(own, own, squares[found]))
            panels.append(sums[found])
            exponents.append(np.full(len(found), power))
            terms.append((term, values, positions))
        for (a, a_values, a_at), (b, b_values, b_at) in combinations(terms, 2):
            first, second, sums = self._crossed(a, b, _times(_times(weights, a_values), b_values))
            pairs.append(Pairs(a_at[first], b_at[second], sums))
        return _Sums(keys, np.concatenate(exponents), DD.concatenate(panels), Pairs.collect(pairs))

    def _crossed(
        self, a: CodedTerm, b: CodedTerm, factor: Reals | None
    ) -> tuple[Integers, Integers, DD]:
        size, codes = len(b.levels), a.codes.astype(np.int64) * len(b.levels) + b.codes
        if (count := len(a.levels) * size) <= len(codes) // 4:
            sums = self._totals(codes, count, factor)
            found = np.flatnonzero(sums.hi)
            return (*np.divmod(found, size), sums[found])
        groups = Groups(codes)
        return (
            *np.divmod(groups.codes, size),
            DD.of(groups.sizes) if factor is None else groups.sum(factor),
        )

    def _totals(self, codes: Integers, count: int, factor: Reals | None) -> DD:
        return sums_by_code(
            self._ones, np.zeros(1), np.ones(1), codes, count, factor, self._precise
        )[:, 0]

    @staticmethod
    def _present(codes: Integers, sums: DD, factor: Reals | None) -> Integers:
        """The codes that some row has. Its factor may be zero, or cancel another's."""
        return np.flatnonzero(sums.hi[:, 0] if factor is None else count_codes(codes, len(sums)))


def _times(a: Any, b: Any) -> Any:
    """A product in which None stands for ones."""
    return b if a is None else a if b is None else a * b
