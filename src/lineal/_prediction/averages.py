"""The mean row of a model's matrix, by group. Margins and effect curves are such rows times β."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from lineal._design.block import coded_term, offset_of
from lineal._design.derived import with_derived
from lineal._design.design import Design, Factor, Term, categories_of, numerics_of
from lineal._fitted import Fit
from lineal._native.doubledouble import Floats
from lineal._sources.batch import Batch, Coded, Field, Level

# The imaginary part that a column is given, so that what is made of it carries its derivative.
_STEP = 2.0**-332
# Only an infinite slope, as of a root at 0, comes out this large.
_INFINITE = 1e40
_ONES, _OFFSET = -1, -2


@dataclass(frozen=True)
class Sums:
    """By group; and by a product's position in the design, with the levels of its categories."""

    groups: dict[Hashable, defaultdict[Any, float]]

    def __add__(self, later: Sums) -> Sums:
        for group, sums in later.groups.items():
            own = self.groups.setdefault(group, defaultdict(float))
            for key, value in sums.items():
                own[key] += value
        return self


def set_to(design: Design, batch: Batch, values: Mapping[Field, Any]) -> Batch:
    """With those values, or arrays of them, in place of the rows' own."""
    columns = {field: batch[field] for field in (*batch.columns, *batch.matrix_columns)}
    bare = Batch(batch.rows, columns | dict(values), batch.place)
    return with_derived((factor for factor in design.derived if factor.field not in values), bare)


def sums_of(
    design: Design, batch: Batch, groups: Coded, counts: Any, subject: Field | Factor | None = None
) -> Sums:
    """For a numeric column as `subject`, of the derivatives in it.

    For a category, of the products that it is part of, as if every row had each of its levels.
    """
    size, is_slope = len(groups.levels), isinstance(subject, Field)
    if isinstance(subject, Field):
        batch = set_to(design, batch, {subject: batch[subject].astype(float) + 1j * _STEP})
    found: list[defaultdict[Any, float]] = [defaultdict(float) for _ in range(size)]

    def add(at: int, categories: Term, values: Any, is_slope: bool = is_slope) -> None:
        if is_slope:
            values = np.imag(values) / _STEP
            values = np.where(np.abs(values) < _INFINITE, values, np.nan)
        coded = coded_term(categories, batch) if categories else None
        levels = coded.levels if coded else [()]
        cells = groups.codes + coded.codes.astype(np.int64) * size if coded else groups.codes
        totals = np.bincount(cells, np.broadcast_to(values * counts, cells.shape))
        for cell in np.flatnonzero(totals).tolist():
            found[cell % size][at, levels[cell // size]] = float(totals[cell])

    add(_ONES, (), 1.0, is_slope=False)
    if design.offsets and not isinstance(subject, Factor):
        add(_OFFSET, (), offset_of(design, batch))
    for at, term in enumerate(design.products):
        numbers = [batch[factor.field] for factor in numerics_of(term)]
        if subject is None or subject in term or any(map(np.iscomplexobj, numbers)):
            others = tuple(factor for factor in categories_of(term) if factor != subject)
            add(at, others, reduce(np.multiply, numbers, np.ones(1)))
    return Sums({level: sums for level, sums in zip(groups.levels, found, strict=True) if sums})


class MeanRows:
    def __init__(self, fitted: Fit) -> None:
        self._fitted, self._first = fitted, int(fitted.design.intercept)
        number = {term: at for at, term in enumerate(fitted.design.products)}
        self._keys = [(number[column.term], column.levels) for column in fitted.columns]

    def row(self, sums: Mapping[Any, float], is_slope: bool) -> tuple[Floats, float]:
        """And the offset's part, which no coefficient multiplies."""
        row = [float(not is_slope)] * self._first + [sums.get(key, 0.0) for key in self._keys]
        found = np.array(row)
        found[self._first :] /= sums[_ONES, ()]
        return found, sums.get((_OFFSET, ()), 0.0) / sums[_ONES, ()]

    def contrasts(self, sums: Mapping[Any, float], factor: Factor) -> Floats:
        """A row for each level but the baseline."""
        levels: Sequence[Level] = self._fitted.levels[factor]
        place = {level: at for at, level in enumerate(levels)}
        rows = np.zeros((len(levels), self._first + len(self._keys)))
        pairs = zip(self._fitted.columns, self._keys, strict=True)
        for at, (column, (number, own)) in enumerate(pairs, start=self._first):
            if factor in (categories := categories_of(column.term)):
                axis = categories.index(factor)
                rows[place[own[axis]], at] = sums.get((number, own[:axis] + own[axis + 1 :]), 0.0)
        return np.asarray((rows[1:] - rows[0]) / sums[_ONES, ()])
