"""Solving with a sparse Schur complement.

Levels with few links are what slows an iteration, and they are eliminated without fill. The core
that is left is factorised if it is narrow, as a chain is, and is otherwise well linked.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lineal._absorb.conjugate import ConjugateGradients, dots
from lineal._native.doubledouble import Floats, Integers, Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Limits on a factor's entries, and on the arithmetic for it.
_MOST_FILL, _MOST_WORK = 2**25, 2e9
# A round takes levels with so few links, while they are that share of all and the rest are many.
_FEW_LINKS, _LEAST_SHARE, _FEW_LEVELS = 4, 0.05, 500


class _Round(NamedTuple):
    # No two of those that go are linked.
    gone: Integers
    kept: Integers
    pivots: Floats
    # Their links to the others, over their pivots.
    shares: "csr_array"


class Eliminated:
    """A solver that eliminates loosely linked levels first. Levels not `free` are held at 0."""

    def __init__(self, matrix: "csr_array", free: Integers) -> None:
        self._free, self._rounds, matrix = free, list[_Round](), matrix[free][:, free]
        rng = np.random.default_rng(0)
        while matrix.shape[0] > _FEW_LEVELS:
            if not (is_gone := _loose_levels(matrix, rng)).mean() > _LEAST_SHARE:
                break
            gone, kept = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
            pivots, links = matrix.diagonal()[gone, None], matrix[gone][:, kept]
            shares = links.multiply(1 / pivots).tocsr()
            matrix = (matrix[kept][:, kept] - links.T.tocsr() @ shares).tocsr()
            self._rounds.append(_Round(gone, kept, pivots, shares))
        self._factor = factorised(matrix)
        self._core = ConjugateGradients(matrix.__matmul__, matrix.diagonal())
        self.is_direct = self._factor is not None

    def squared_errors(self, sums: Floats) -> Floats:
        parts, core = self._reduced(sums)
        if self._factor:
            of_core = np.abs(dots(core, self._factor(core)))
        else:
            of_core = self._core.squared_errors(core)
        pairs = zip(parts, self._rounds, strict=True)
        return np.asarray(of_core + sum(dots(part, part / one.pivots) for part, one in pairs))

    def solve(self, sums: Floats, allowed: Floats) -> Floats:
        parts, core = self._reduced(sums)
        solution = self._factor(core) if self._factor else self._core.solve(core, allowed)
        for part, (gone, kept, pivots, shares) in zip(parts[::-1], self._rounds[::-1], strict=True):
            later, solution = solution, np.empty((len(gone) + len(kept), sums.shape[1]))
            solution[gone], solution[kept] = part / pivots - shares @ later, later
        whole = np.zeros(sums.shape)
        whole[self._free] = solution
        return whole

    def _reduced(self, sums: Floats) -> tuple[list[Floats], Floats]:
        """Return the right-hand side of each round's levels, and that of the core."""
        parts, sums = [], sums[self._free]
        for gone, kept, _, shares in self._rounds:
            parts.append(sums[gone])
            sums = sums[kept] - shares.T @ parts[-1]
        return parts, sums


def _hubs(matrix: "csr_array") -> Mask:
    """Mark the levels that meet a great many others, as years do."""
    return np.asarray(np.diff(matrix.indptr) > max(10 * np.sqrt(matrix.shape[0]), 100))


def _loose_levels(matrix: "csr_array", rng: np.random.Generator) -> Mask:
    """Mark levels with few links, hubs apart, and fewer than any neighbour. Chance breaks ties."""
    if not matrix.diagonal().min() > 0:
        return np.zeros(matrix.shape[0], bool)
    starts, is_hub = matrix.indptr[:-1], _hubs(matrix)
    links = np.add.reduceat(~is_hub[matrix.indices], starts, dtype=np.int64) - 1
    ranks = np.where(is_hub | (links > _FEW_LINKS), np.inf, links + rng.random(len(links)))
    least_nearby = np.minimum.reduceat(ranks[matrix.indices], starts)
    return np.asarray((least_nearby == ranks) & (ranks < np.inf))


def factorised(matrix: "csr_array") -> Callable[[Floats], Floats] | None:
    """Return a function that solves by a sparse factor. None if the factor would fill in."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    if not matrix.shape[0]:
        return np.zeros_like
    if not matrix.diagonal().min() > 0:
        return None
    order = np.flatnonzero(~(is_hub := _hubs(matrix)))
    if len(order):
        order = order[reverse_cuthill_mckee(matrix[order][:, order], symmetric_mode=True)]
    order = np.append(order, np.flatnonzero(is_hub))
    ordered = matrix[order][:, order]
    # Nothing fills in left of a row's first entry, so these are the factor's columns at most.
    firsts = np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
    heights = np.cumsum(np.bincount(firsts, minlength=len(order))) - np.arange(len(order))
    if heights.sum() > _MOST_FILL or np.sum(heights.astype(float) ** 2) > _MOST_WORK:
        return None
    try:
        factor = splu(ordered.T, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # Weights of very different sizes have cancelled a pivot.
        return None

    def solve(sums: Floats) -> Floats:
        solution = np.empty(sums.shape)
        solution[order] = factor.solve(sums[order])
        return solution

    return solve
