"""Least squares on the dummies of several effects, for all columns at once.

The largest effect is eliminated exactly, by its groups' means. What is left for the others is
S·x = r, where S is the Schur complement. The squared error of the fitted values is then rᵀS⁺r.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lineal._absorb.conjugate import ConjugateGradients
from lineal._absorb.eliminated import Eliminated
from lineal._absorb.links import Links
from lineal._engines.threads import side_by_side
from lineal._native.doubledouble import Floats, Integers
from lineal._native.effects import Band, new_table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# An effect of so few levels, such as the year, meets nearly all others. Its columns are dense.
FEW_LEVELS = 64
# Limits on the pairs of levels that meet, in all or for each level; and on the products for them.
_MOST_ENTRIES, _ENTRIES_PER_LEVEL, _BAND_PRODUCTS = 2**22, 40, 2**25
# Forming S costs about that many passes over the rows, or nothing much below that many products.
_PATIENCE, _CHEAP_PRODUCTS = 20, 1e7


class Schur:
    """A solver that iterates over the rows, and forms S where that is cheap or they are slow."""

    def __init__(self, links: Links, pinned: Integers, threads: int) -> None:
        self._links, self._threads, diagonal = links, threads, links.diagonal()
        self._is_free = diagonal > 0
        self._is_free[pinned] = False
        self._by_rows = ConjugateGradients(lambda p: links.sweep(p, None, p.shape[1]), diagonal)
        self.solver: ConjugateGradients | Eliminated = self._by_rows
        self._was_tried, sizes = False, links.group_sizes.astype(float)
        if links.size <= FEW_LEVELS or sizes @ np.minimum(sizes, links.size) < _CHEAP_PRODUCTS:
            self._form()

    def solve(self, sums: Floats, tolerance: Floats) -> Floats:
        """Solve S·x = sums, to within that `tolerance` on the fitted values."""
        solution, sums = new_table(*sums.shape), sums.copy()
        if not self._was_tried:
            if self._by_rows.descend(solution, sums, tolerance**2, _PATIENCE):
                return solution
            self._form()
        solution += self.solver.solve(sums, tolerance**2)
        return solution

    def _form(self) -> None:
        self._was_tried = True
        if (matrix := schur_matrix(self._links, self._threads)) is not None:
            self.solver = Eliminated(matrix, np.flatnonzero(self._is_free))


def schur_matrix(links: Links, threads: int) -> csr_array | None:
    """Form the Schur complement. None if too many levels meet."""
    from scipy import sparse

    sizes = np.diff(links.offsets)
    is_small = np.repeat(sizes <= FEW_LEVELS, sizes)
    large, small = np.flatnonzero(sizes > FEW_LEVELS), np.flatnonzero(is_small)
    total, waiting = sparse.csr_array((links.size, links.size)), []
    for start in range(0, len(links.bands) if len(large) else 0, threads):
        some = range(start, min(start + threads, len(links.bands)))
        for part in side_by_side(lambda at: _of_band(links.bands[at], large), some):
            if part is None:
                return None
            waiting.append(part.tocoo())
        is_last = some.stop == len(links.bands)
        if is_last or sum(part.nnz for part in waiting) > max(total.nnz, 2**20):
            entries = zip(*((part.data, part.row, part.col) for part in waiting), strict=True)
            values, *places = map(np.concatenate, entries)
            total, waiting = total + sparse.csr_array((values, tuple(places)), total.shape), []
        if total.nnz > max(_MOST_ENTRIES, _ENTRIES_PER_LEVEL * links.size):
            return None
    if not len(small):
        return total
    units = new_table(links.size, len(small))
    units[small, np.arange(len(small))] = 1.0
    columns = links.sweep(units, None, len(small))[:, : len(small)]
    columns[is_small] /= 2
    border = sparse.csr_array(columns) @ sparse.csr_array(units[:, : len(small)]).T
    return (total + border + border.T).tocsr()


def _of_band(band: Band, effects: Integers) -> csr_array | None:
    from scipy import sparse

    levels, sizes = band.levels[:, effects], np.diff(band.starts)
    # A group whose rows are all alike adds nothing, and most are so where few workers move.
    moves = np.append(False, (levels[1:] != levels[:-1]).any(axis=1))
    moves[band.starts[:-1][sizes > 0]] = False
    is_linking = np.zeros(band.groups, bool)
    is_linking[np.searchsorted(band.starts, np.flatnonzero(moves), "right") - 1] = True
    rows = slice(None) if is_linking.all() else np.repeat(is_linking, sizes)
    levels, starts, count = levels[rows], np.append(0, np.cumsum(sizes[is_linking])), len(effects)
    if not len(levels):
        return sparse.csr_array((band.size, band.size))
    weights = np.ones(len(levels)) if band.weights is None else band.weights[rows]

    def matrix(values: Floats, edges: Integers) -> csr_array:
        arrays = np.repeat(values, count), levels.flatten(), (edges * count).astype(np.int32)
        return sparse.csr_array(arrays, (len(edges) - 1, band.size))

    roots = np.sqrt(np.add.reduceat(weights, starts[:-1]))
    by_group = matrix(weights / np.repeat(roots, np.diff(starts)), starts)
    by_group.sum_duplicates()
    if np.sum(np.diff(by_group.indptr).astype(float) ** 2) > _BAND_PRODUCTS:
        return None
    if count == 1:
        gram = sparse.diags_array(np.bincount(levels[:, 0], weights, band.size))
    else:
        by_row = matrix(np.sqrt(weights), np.arange(len(levels) + 1))
        gram = by_row.T @ by_row
    return (gram - by_group.T.tocsr() @ by_group).tocsr()
