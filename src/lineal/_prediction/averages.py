"""The mean row of a model's matrix, by group. Margins and effect curves are such rows times β."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from lineal._design.block import coded_term, offset_of
from lineal._design.coding import LevelKey
from lineal._design.derived import with_derived
from lineal._design.design import Design, Factor, Term, categories_of, numerics_of
from lineal._fitted import Fit
from lineal._native.doubledouble import Floats
from lineal._sources.batch import Batch, Coded, Field, Level, Numbers

# The imaginary part that a column is given, so that what is made of it carries its derivative.
_STEP = 2.0**-332
# Only an infinite slope, as of a root at 0, comes out this large.
_INFINITE = 1e40
_ONES, _OFFSET = -1, -2


@dataclass(frozen=True)
class ColumnSums:
    """The sums of the model's columns in each group, keyed by a product's position and levels."""

    groups: dict[Level, defaultdict[LevelKey, float]]

    def __add__(self, later: ColumnSums) -> ColumnSums:
        for group, sums in later.groups.items():
            totals = self.groups.setdefault(group, defaultdict(float))
            for key, value in sums.items():
                totals[key] += value
        return self


def set_to(design: Design, batch: Batch, values: Mapping[Field, Numbers | Coded]) -> Batch:
    """Return the batch with some columns replaced, and what derives from them made again."""
    columns = {field: batch[field] for field in (*batch.columns, *batch.matrix_columns)}
    bare = Batch(batch.rows, columns | dict(values), batch.place)
    return with_derived((factor for factor in design.derived if factor.field not in values), bare)


def sums_of(
    design: Design,
    batch: Batch,
    groups: Coded,
    counts: Numbers | float,
    subject: Field | Factor | None = None,
) -> ColumnSums:
    """Sum the model's columns in each group or, for a numeric `subject`, their derivatives in it.

    For a category, sum the products that it is part of, as if every row had each of its levels.
    """
    if not batch.rows:
        return ColumnSums({})
    size, is_slope = len(groups.levels), isinstance(subject, Field)
    if isinstance(subject, Field):
        batch = set_to(design, batch, {subject: batch[subject].astype(float) + 1j * _STEP})
    by_group: list[defaultdict[LevelKey, float]] = [defaultdict(float) for _ in range(size)]

    def add(at: int, categories: Term, values: Numbers, *, is_slope: bool = is_slope) -> None:
        if is_slope:
            values = np.imag(values) / _STEP
            values = np.where(np.abs(values) < _INFINITE, values, np.nan)
        coded = coded_term(categories, batch) if categories else None
        levels = coded.levels if coded else [()]
        cells = groups.codes + coded.codes.astype(np.int64) * size if coded else groups.codes
        totals = np.bincount(cells, np.broadcast_to(values * counts, cells.shape))
        for cell in np.flatnonzero(totals).tolist():
            by_group[cell % size][at, levels[cell // size]] = float(totals[cell])

    add(_ONES, (), np.ones(1), is_slope=False)
    if design.offsets and not isinstance(subject, Factor):
        add(_OFFSET, (), np.asarray(offset_of(design, batch)))
    for at, term in enumerate(design.products):
        numbers = [batch[factor.field] for factor in numerics_of(term)]
        if subject is None or subject in term or any(map(np.iscomplexobj, numbers)):
            others = tuple(factor for factor in categories_of(term) if factor != subject)
            add(at, others, reduce(np.multiply, numbers, np.ones(1)))
    pairs = zip(groups.levels, by_group, strict=True)
    return ColumnSums({level: sums for level, sums in pairs if sums})


class MeanRows:
    def __init__(self, fitted: Fit) -> None:
        self._fitted, self._first = fitted, int(fitted.design.intercept)
        number = {term: at for at, term in enumerate(fitted.design.products)}
        self._keys = [(number[column.term], column.levels) for column in fitted.columns]

    def row(self, sums: Mapping[LevelKey, float], *, is_slope: bool) -> tuple[Floats, float]:
        """Return the mean row, and the offset's part, which no coefficient multiplies."""
        means = (sums.get(key, 0.0) / sums[_ONES, ()] for key in self._keys)
        row = np.array([*[float(not is_slope)] * self._first, *means])
        return row, sums.get((_OFFSET, ()), 0.0) / sums[_ONES, ()]

    def contrasts(self, sums: Mapping[LevelKey, float], factor: Factor) -> Floats:
        """Return each level's mean row less the baseline's."""
        levels = self._fitted.levels[factor]
        place = {level: at for at, level in enumerate(levels)}
        rows = np.zeros((len(levels), self._first + len(self._keys)))
        pairs = zip(self._fitted.columns, self._keys, strict=True)
        for at, (column, (number, cell)) in enumerate(pairs, start=self._first):
            if factor in (categories := categories_of(column.term)):
                axis = categories.index(factor)
                rows[place[cell[axis]], at] = sums.get(
                    (number, cell[:axis] + cell[axis + 1 :]), 0.0
                )
        return np.asarray((rows[1:] - rows[0]) / sums[_ONES, ()])
