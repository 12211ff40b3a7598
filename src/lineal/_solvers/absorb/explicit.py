"""The Schur complement as a sparse matrix, and its factorisation, where those stay small."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lineal._engines.threads import side_by_side
from lineal._native.doubledouble import Floats, Mask
from lineal._native.effects import Band, new_table
from lineal._solvers.absorb.links import Links

# An effect of so few levels, such as the year, meets nearly all others. Its columns are dense.
FEW_LEVELS = 64
# Limits on the pairs of levels that meet, in all or for each level; and on the products for them.
_MOST_ENTRIES, _ENTRIES_PER_LEVEL, _BAND_PRODUCTS = 2**22, 40, 2**25
# Limits on a factor's entries, and on the arithmetic for it.
_MOST_FILL, _MOST_WORK = 2**25, 2e9


def schur_matrix(links: Links, threads: int) -> Any:
    """None if too many levels meet."""
    from scipy import sparse

    sizes = np.diff(links.offsets)
    is_small = np.repeat(sizes <= FEW_LEVELS, sizes)
    large, small = np.flatnonzero(sizes > FEW_LEVELS), np.flatnonzero(is_small)
    total = sparse.csr_array((links.size, links.size))
    for start in range(0, len(links.bands) if len(large) else 0, threads):
        some = range(start, min(start + threads, len(links.bands)))
        parts = side_by_side(lambda at: _of_band(links.bands[at], large), some)
        if any(part is None for part in parts):
            return None
        total = sum(parts, total)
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


def _of_band(band: Band, effects: Any) -> Any:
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

    def matrix(values: Floats, edges: Any) -> Any:
        arrays = np.repeat(values, count), levels.flatten(), (edges * count).astype(np.int32)
        return sparse.csr_array(arrays, (len(edges) - 1, band.size))

    roots = np.sqrt(np.add.reduceat(weights, starts[:-1]))
    by_group = matrix(weights / np.repeat(roots, np.diff(starts)), starts)
    by_group.sum_duplicates()
    if np.sum(np.diff(by_group.indptr).astype(float) ** 2) > _BAND_PRODUCTS:
        return None
    if count == 1:
        own = sparse.diags_array(np.bincount(levels[:, 0], weights, band.size))
    else:
        by_row = matrix(np.sqrt(weights), np.arange(len(levels) + 1))
        own = by_row.T @ by_row
    return (own - by_group.T.tocsr() @ by_group).tocsr()


def factorised(matrix: Any, is_free: Mask) -> Callable[[Floats], Floats] | None:
    """A solver that holds the other levels at 0. None if the factor would fill in."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    is_hub = np.diff(matrix.indptr) > max(10 * np.sqrt(len(is_free)), 100)
    order = np.flatnonzero(is_free & ~is_hub)
    if len(order):
        order = order[reverse_cuthill_mckee(matrix[order][:, order], True)]
    order = np.append(order, np.flatnonzero(is_free & is_hub))
    if not len(order):
        return np.zeros_like
    own = matrix[order][:, order]
    if not own.diagonal().min() > 0:
        return None
    # Nothing fills in left of a row's first entry, so these are the factor's columns at most.
    firsts = np.minimum.reduceat(own.indices, own.indptr[:-1])
    heights = np.cumsum(np.bincount(firsts, minlength=len(order))) - np.arange(len(order))
    if heights.sum() > _MOST_FILL or np.sum(heights.astype(float) ** 2) > _MOST_WORK:
        return None
    try:
        factor = splu(own.T, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # Weights of very different sizes have cancelled a pivot.
        return None

    def solve(sums: Floats) -> Floats:
        found = new_table(*sums.shape)
        found[order] = factor.solve(sums[order])
        return found

    return solve
