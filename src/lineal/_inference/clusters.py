"""Each cluster's score, Σ w·residual·x over its rows, as one dense table.

It suits few columns and any number of clusters, none of which becomes a Python object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, repeat

import numpy as np

from lineal._design.block import Block
from lineal._native.codes import add_by_codes, count_codes, plain_sums_by_code
from lineal._native.dense import Columns, gram
from lineal._native.doubledouble import Floats, Integers
from lineal._sources.batch import Level
from lineal._summary.summary import Summary


@dataclass(frozen=True)
class ClusterScores:
    # Some may have no rows.
    levels: Sequence[Level]
    # A row for each level: the summary's dense columns with the ones last, and its coded ones.
    tables: tuple[Floats, ...]
    sizes: Integers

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
        return ClusterScores(block.clusters.levels, (own, coded), count_codes(codes, height))

    def __add__(self, later: ClusterScores) -> ClusterScores:
        levels, places = _united(self.levels, later.levels)
        found = []
        for parts in zip((*self.tables, self.sizes), (*later.tables, later.sizes), strict=True):
            total = np.zeros((len(levels), *parts[0].shape[1:]), parts[0].dtype)
            total[places[0]] = parts[0]
            total[places[1]] += parts[1]
            found.append(total)
        return ClusterScores(levels, tuple(found[:-1]), found[-1])

    def products(self) -> Floats:
        """Σ over the clusters of s·sᵀ, in the order of the summary's columns."""
        dense, coded = self.tables
        size, edge = dense.shape[1] + coded.shape[1] + 1, dense.shape[1]
        products = gram(Columns(dense, [coded]), None, np.zeros(size), np.ones(size)).hi
        order = np.array([edge, *range(1, edge), *range(edge + 1, size)])
        return products[np.ix_(order, order)]


def _united(
    first: Sequence[Level], later: Sequence[Level]
) -> tuple[Sequence[Level], list[slice | Integers]]:
    """All the levels, and where those of each side lie among them."""
    if isinstance(first, range) and isinstance(later, range):
        both = range(min(first.start, later.start), max(first.stop, later.stop))
        if len(both) <= 2 * (len(first) + len(later)):
            return both, [
                slice(own.start - both.start, own.stop - both.start) for own in (first, later)
            ]
    codes = dict(zip(first, count()))
    places = np.fromiter(map(codes.get, later, repeat(-1)), np.intp, len(later))
    new = np.flatnonzero(places < 0)
    places[new] = len(first) + np.arange(len(new))
    return [*first, *map(later.__getitem__, new.tolist())], [slice(len(first)), places]
