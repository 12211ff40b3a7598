"""Each cluster's score, Σ w·residual·x over its rows, as one dense table.

It suits few columns and any number of clusters, none of which becomes a Python object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal._design.block import Block
from lineal._native.codes import add_by_codes, count_codes, plain_sums_by_code
from lineal._native.dense import Columns, gram
from lineal._native.doubledouble import Floats
from lineal._sources.batch import Level, Numbers
from lineal._summary.summary import Summary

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
    def of(block: Block, summary: Summary, pulls: Floats) -> ClusterScores:
        """In the summary's shifts and scales. `pulls` are the weighted residuals."""
        assert block.clusters is not None
        codes, height, dense = block.clusters.codes, len(block.clusters.levels), summary.dense
        scale = np.ldexp(1.0, np.where(summary.diagonal > 0, -summary.exponent, 0))
        own = plain_sums_by_code(
            block.in_place(), summary.shift, scale[:dense], codes, height, pulls
        )
        coded = np.zeros((height, len(summary.keys)))
        for number, term in enumerate(block.coded):
            # A level that the summary lacks is on no row here, unless the data has changed.
            columns = summary.positions(number, term.levels, absent=dense) - dense
            values = pulls if term.values is None else pulls * term.values
            add_by_codes(coded, codes, columns, term.codes, values)
        coded *= scale[dense:]
        return ClusterScores(
            (_Table(block.clusters.levels, own, coded, count_codes(codes, height)),)
        )

    def __add__(self, later: ClusterScores) -> ClusterScores:
        tables = self.tables + later.tables
        sizes = [table.dense.size + table.coded.size for table in tables]
        is_due = sum(sizes) > max(_WAITING_VALUES, 3 * max(sizes))
        return ClusterScores((_added(tables),) if is_due else tables)

    def products(self) -> tuple[Floats, Numbers]:
        """Σ s·sᵀ over the clusters, in the order of the summary's columns; and their sizes."""
        _, dense, coded, sizes = _added(self.tables)
        size, edge = dense.shape[1] + coded.shape[1] + 1, dense.shape[1]
        products = gram(Columns(dense, [coded]), None, np.zeros(size), np.ones(size)).hi
        order = np.array([edge, *range(1, edge), *range(edge + 1, size)])
        return products[np.ix_(order, order)], sizes


def _added(tables: Sequence[_Table]) -> _Table:
    if len(tables) == 1 and isinstance(tables[0].levels, range | list):
        return tables[0]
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
