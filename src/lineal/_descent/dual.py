"""Ridge with more terms than rows, through the n × n system.

With Z = √w·(X − mean)/√penalty, the scaled slopes are Zᵀ(ZZᵀ + W·I)⁻¹·√w·(y − mean).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lineal._descent.conjugate import Problem
from lineal._descent.moments import Coordinates
from lineal._descent.rows import Rows
from lineal._native.doubledouble import Floats
from lineal._solvers.system import Penalty

_TILE_VALUES = 2**22
_MOST_STEPS, _SETTLED = 6, 1e-9


def solve_dual(problem: Problem, penalty: Penalty) -> Floats | None:
    """The parameters; None if the columns' scales differ too much for float64 to hold ZZᵀ."""
    from scipy.linalg import cho_factor, cho_solve

    moments, has_intercept = problem.moments, problem.roles.is_free[0]
    strength = Coordinates.raw(moments, problem.roles, penalty).penalty
    scale = np.divide(1.0, np.sqrt(strength), np.zeros(len(strength)), where=strength > 0)
    mean = moments.mean * has_intercept
    scaled = _Scaled(list(problem.windows()), mean[1:-1], scale[1:])
    kernel = scaled.kernel()
    if has_intercept:
        # Centring makes √w a null vector, which a weak ridge would not lift above rounding. The
        # target has no part along it, so lifting it changes no answer.
        lift = scaled.roots * np.sqrt(kernel.diagonal().mean() / moments.weight)
        for row, multiple in zip(kernel, lift, strict=True):
            row += multiple * lift
    kernel[np.diag_indices(len(kernel))] += moments.weight
    try:
        factor = cho_factor(kernel.T, overwrite_a=True)
    except (np.linalg.LinAlgError, ValueError):
        return None
    target = scaled.roots * (scaled.target - mean[-1])
    dual, theta = np.zeros(len(target)), np.zeros(len(scale) - 1)
    residual = target
    for _ in range(_MOST_STEPS):
        step = cho_solve(factor, residual, check_finite=False)
        change = scaled.transposed_times(step)
        dual, theta = dual + step, theta + change
        if np.linalg.norm(change) <= _SETTLED * np.linalg.norm(theta):
            slopes = theta * scale[1:]
            return np.concatenate([[mean[-1] - mean[1:-1] @ slopes], slopes])
        residual = target - moments.weight * dual - scaled.times(theta)
    return None


class _Scaled:
    """Z, whose dense columns are centred a tile at a time, and its sparse ones implicitly."""

    def __init__(self, windows: list[Rows], mean: Floats, scale: Floats) -> None:
        from scipy.sparse import vstack

        self._windows, self._dense = windows, windows[0].dense.shape[1]
        self._mean, self._scale = mean, scale
        self.target = np.concatenate([rows.target[rows.used] for rows in windows])
        weights = [r.weights[r.used] if len(r.weights) else np.ones(r.size) for r in windows]
        self.roots = np.sqrt(np.concatenate(weights))
        self._sparse: Any = vstack([r.sparse(len(mean) - self._dense) for r in windows], "csr")
        self._sparse.data *= scale[self._dense :][self._sparse.indices]
        self._offset = (mean * scale)[self._dense :]

    def kernel(self) -> Floats:
        count = len(self.roots)
        kernel = np.zeros((count, count))
        for _, tile in self._tiles():
            kernel += tile @ tile.T
        if self._sparse.nnz:
            transposed, step = self._sparse.T.tocsr(), max(_TILE_VALUES // count, 1)
            for start in range(0, count, step):
                rows = slice(start, start + step)
                kernel[rows] += (self._sparse[rows] @ transposed).toarray()
            along = self._sparse @ self._offset - self._offset @ self._offset / 2
            kernel -= along
            kernel -= along[:, None]
        kernel *= self.roots
        kernel *= self.roots[:, None]
        return kernel

    def times(self, theta: Floats) -> Floats:
        rest = theta[self._dense :]
        total = self._sparse @ rest - self._offset @ rest
        for columns, tile in self._tiles():
            total += tile @ theta[columns]
        return np.asarray(total * self.roots)

    def transposed_times(self, vector: Floats) -> Floats:
        vector = vector * self.roots
        rest = vector @ self._sparse - vector.sum() * self._offset
        return np.concatenate([*(vector @ tile for _, tile in self._tiles()), rest])

    def _tiles(self) -> Iterator[tuple[slice, Floats]]:
        step = max(_TILE_VALUES // len(self.roots), 1024)
        buffer = np.empty((len(self.roots), min(step, self._dense)))
        for start in range(0, self._dense, step):
            columns = slice(start, min(start + step, self._dense))
            tile, at = buffer[:, : columns.stop - start], 0
            for rows in self._windows:
                used = slice(None) if rows.size == len(rows.target) else rows.used
                np.subtract(
                    rows.dense[used, columns], self._mean[columns], tile[at : at + rows.size]
                )
                at += rows.size
            tile *= self._scale[columns]
            yield columns, tile
