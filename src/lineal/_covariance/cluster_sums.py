"""Each cluster's score, Σ w·residual·x over its rows, as one dense table.

It suits few columns and any number of clusters, none of which becomes a Python object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from lineal._cached import cached_property
from lineal._design.block import Block
from lineal._native.codes import add_by_codes, add_counts, plain_sums_by_code
from lineal._native.dense import Columns, gram
from lineal._native.doubledouble import Floats
from lineal._problem.geometry import Geometry
from lineal._sources.batch import Level, Numbers

# Tables wait to be added up until they hold this many values, and three times the longest.
_WAITING_VALUES = 2**22


class _Table(NamedTuple):
    # Some may have no rows.
    levels: Sequence[Level]
    # A row for each level: the summary's dense columns with the ones last, and its coded ones.
    dense: Floats
    coded: Floats
    sizes: Numbers


@dataclass(frozen=True)
class ClusterScores:
    tables: tuple[_Table, ...]

    @staticmethod
    def of(
        block: Block, geometry: Geometry, factors: Floats, earlier: ClusterScores | None = None
    ) -> ClusterScores:
        """Sum the rows times `factors`, in the geometry's shifts and scales.

        `earlier` sums, whose clusters must be numbered alike, gain them in place.
        """
        assert block.clusters is not None
        codes, levels, dense = block.clusters.codes, block.clusters.levels, len(geometry.shift)
        frame, scale = geometry.frame, np.ldexp(1.0, -geometry.exponent[:-1])
        before = earlier.tables[0] if earlier else None
        sizes = before.sizes if before else np.zeros(len(levels), np.int64)
        # A dropped singleton has the code -1, and a factor of 0.
        has_dropped = bool(block.effects) and codes.min() < 0
        add_counts(sizes, codes[codes >= 0] if has_dropped else codes)
        codes = codes.clip(0) if has_dropped else codes
        columns = block.in_place(), geometry.shift, scale[:dense]
        sums = plain_sums_by_code(*columns, codes, len(levels), factors, before and before.dense)
        coded = np.zeros((len(levels), frame.size - dense))
        for number, term in enumerate(block.coded):
            # A level that the summary lacks is on no row here, unless the data has changed.
            places = frame.positions(number, term.levels, absent=dense) - dense
            values = factors if term.values is None else factors * term.values
            add_by_codes(coded, codes, places, term.codes, values)
        coded *= scale[dense:]
        return ClusterScores((_Table(levels, sums, coded, sizes),))

    def __add__(self, later: ClusterScores) -> ClusterScores:
        tables = self.tables + later.tables
        sizes = [table.dense.size + table.coded.size for table in tables]
        is_due = sum(sizes) > max(_WAITING_VALUES, 3 * max(sizes))
        return ClusterScores((_added(tables),) if is_due else tables)

    def products(self) -> tuple[Floats, Numbers]:
        """Σ s·sᵀ over the clusters, in the order of the summary's columns; and their sizes."""
        _, dense, coded, sizes = self._total
        size, edge = dense.shape[1] + coded.shape[1] + 1, dense.shape[1]
        products = gram(Columns(dense, [coded]), None, np.zeros(size), np.ones(size)).hi
        order = np.array([edge, *range(1, edge), *range(edge + 1, size)])
        return products[np.ix_(order, order)], sizes

    def longer_than(self, squares: float) -> Floats:
        """Return the scores with a sum of squares above that, in the summary's order of columns."""
        _, dense, coded, _ = self._total
        lengths = np.einsum("ij,ij->i", dense, dense) + np.einsum("ij,ij->i", coded, coded)
        return np.hstack([np.roll(dense[(rows := lengths > squares)], 1, axis=1), coded[rows]])

    @cached_property
    def _total(self) -> _Table:
        return _added(self.tables)


def _added(tables: Sequence[_Table]) -> _Table:
    first, *later = tables
    if isinstance(first.levels, range | list) and all(t.levels is first.levels for t in later):
        _, *parts = zip(*tables, strict=True)
        return _Table(first.levels, *(reduce(add, arrays) for arrays in parts))
    from lineal._sources.levels import united

    clusters, edge = united([table.levels for table in tables]), tables[0].dense.shape[1]
    total, start = None, 0
    for levels, *arrays in tables:
        columns, codes = Columns(arrays[0], arrays[1:]), clusters.codes[start : start + len(levels)]
        frame = np.zeros(columns.width), np.ones(columns.width)
        total = plain_sums_by_code(columns, *frame, codes, len(clusters.levels), None, total)
        start += len(levels)
    assert total is not None
    return _Table(clusters.levels, total[:, :edge], total[:, edge:-2], total[:, -2])
