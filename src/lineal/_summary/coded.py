"""Completing a block's summary with its coded columns, as sums by code."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lineal._design.block import Block, CodedTerm
from lineal._design.coding import LevelKey
from lineal._native.codes import count_codes, sums_by_code
from lineal._native.dense import Columns
from lineal._native.doubledouble import DD, UNIT, Floats, Integers, Reals, exponent_of
from lineal._native.groups import Groups
from lineal._summary.summary import NO_PAIRS, Pairs, Summary

# Categories are summed by their combined code, as a GROUP BY would, while they are this small.
_MOST_CELLS, _MOST_LEVELS = 2**12, 128


class Scaling(NamedTuple):
    """The shift and scale under which a block's columns are multiplied."""

    shift: Floats
    # Dividing by 2**exponent brings a column's values to within ±1.
    exponent: Integers


class _CodedSums(NamedTuple):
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
    """Complete a summary from `gram`, the dense columns' products under w / 4**root_exponent.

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

    def by_cell(self, weights: Reals | None) -> _CodedSums:
        sizes = [len(term.levels) for term in self._terms]
        codes = self._terms[0].codes.astype(np.int32)
        for size, term in zip(sizes[1:], self._terms[1:], strict=True):
            codes *= size
            codes += term.codes
        sums = self._sums(codes, math.prod(sizes), weights)
        cells = self._present(codes, sums, weights)
        sums, keys, members = sums[cells], list[LevelKey](), []
        for number, cell_codes in enumerate(np.unravel_index(cells, sizes)):
            used = np.flatnonzero(np.bincount(cell_codes))
            keys += ((number, self._terms[number].levels[code]) for code in used.tolist())
            members.append(cell_codes == used[:, None])
        dummies = np.vstack(members).astype(float)
        weighted = DD(dummies * sums.hi[:, 0], dummies * sums.lo[:, 0])
        products = DD.of(dummies) @ DD.concatenate([sums.T, weighted]).T
        panel, square = products[:, : -len(keys)], products[:, -len(keys) :]
        first, second = np.nonzero(np.triu(square.hi))
        pairs = Pairs(first, second, square[first, second])
        return _CodedSums(keys, np.zeros(len(keys), int), panel, pairs)

    def by_term(self, weights: Reals | None) -> _CodedSums:
        keys, exponents, panels, terms, pairs = list[LevelKey](), [], [], [], []
        for number, term in enumerate(self._terms):
            values: Reals
            values, power = (None, 0) if term.values is None else unit_scaled(term.values)
            values = DD.of(values) if values is not None and self._precise else values
            factor, count = _times(weights, values), len(term.levels)
            sums = self._sums(term.codes, count, factor)
            used = self._present(term.codes, sums, factor)
            positions = np.zeros(count, np.intp)
            positions[used] = columns = len(keys) + np.arange(len(used))
            keys += ((number, term.levels[code]) for code in used.tolist())
            squares = sums[:, 0]
            if values is not None:
                squares = self._totals(term.codes, count, factor * values)
            pairs.append(Pairs(columns, columns, squares[used]))
            panels.append(sums[used])
            exponents.append(np.full(len(used), power))
            terms.append((term, values, positions))
        for (a, a_values, a_at), (b, b_values, b_at) in combinations(terms, 2):
            first, second, sums = self._crossed(a, b, _times(_times(weights, a_values), b_values))
            pairs.append(Pairs(a_at[first], b_at[second], sums))
        return _CodedSums(
            keys, np.concatenate(exponents), DD.concatenate(panels), Pairs.collect(pairs)
        )

    def _crossed(
        self, a: CodedTerm, b: CodedTerm, factor: Reals | None
    ) -> tuple[Integers, Integers, DD]:
        size, codes = len(b.levels), a.codes.astype(np.int64) * len(b.levels) + b.codes
        if (count := len(a.levels) * size) <= len(codes) // 4:
            sums = self._totals(codes, count, factor)
            used = np.flatnonzero(sums.hi)
            return (*np.divmod(used, size), sums[used])
        groups = Groups(codes)
        sums = DD.of(groups.sizes) if factor is None else groups.sum(factor)
        return (*np.divmod(groups.codes, size), sums)

    def _sums(self, codes: Integers, count: int, factor: Reals | None) -> DD:
        return sums_by_code(self._columns, *self._frame, codes, count, factor, self._precise)

    def _totals(self, codes: Integers, count: int, factor: Reals | None) -> DD:
        frame = np.zeros(1), np.ones(1)
        return sums_by_code(self._ones, *frame, codes, count, factor, self._precise)[:, 0]

    @staticmethod
    def _present(codes: Integers, sums: DD, factor: Reals | None) -> Integers:
        """Return the codes that some row has. Its factor may be zero, or cancel another's."""
        return np.flatnonzero(sums.hi[:, 0] if factor is None else count_codes(codes, len(sums)))


def unit_scaled(values: Floats) -> tuple[Floats, int]:
    """Return the values brought to within ±1, and the exponent that was taken out."""
    exponent = int(exponent_of(np.abs(values).max()))
    return np.ldexp(values, -exponent), exponent


def _times(a: Reals | None, b: Reals | None) -> Reals:
    """Return a product in which None stands for ones."""
    return b if a is None else a if b is None else a * b
