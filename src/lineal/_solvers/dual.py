"""Ridge with more terms than rows, through the n × n system.

With Z = √w·(X − mean)/√penalty, the scaled slopes are Zᵀ(ZZᵀ + W·I)⁻¹·√w·(y − mean).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal._data.resident import Resident
from lineal._data.rows import Rows
from lineal._design.objective import Objective
from lineal._engines.threads import blas_threads
from lineal._fitted import Epoch, Fitted
from lineal._native.doubledouble import Floats
from lineal._solvers.cg import CG
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.state import Conjugate
from lineal._solvers.solver import EXACT_TERMS, Cost, Shape
from lineal._solvers.work import Work

_TILE_VALUES = 2**22
_MOST_STEPS, _SETTLED = 6, 1e-9


@dataclass(frozen=True)
class Dual(CG):
    """Conjugate gradients check its answer, and take over where it has none."""

    name = "exact"
    title = "the dual system"

    def refuses(self, objective: Objective, shape: Shape) -> str | None:
        is_wide = shape.terms > max(shape.rows, EXACT_TERMS) and not objective.is_least_squares
        if is_wide and not (shape.folds or shape.is_precise or shape.is_distributed):
            return super().refuses(objective, shape)
        return "The dual system is for a fixed ridge on more terms than rows."

    def cost(self, objective: Objective, shape: Shape) -> Cost:
        n = shape.rows
        pairs = (n * shape.entries) ** 2 / max(shape.terms - shape.dense, 1)
        work = Work(
            n**2 * shape.dense + n**3 / 2,
            8 * n * shape.dense * 45 + 300 * n**2,
            15 * pairs + 10 * shape.nonzeros * (shape.entries > 0) + 300 * shape.terms,
        )
        memory = 8 * (2 * n**2 + 2 * shape.nonzeros * (shape.is_table or shape.entries > 0))
        conjugate = super().cost(objective, shape)
        operations = n**2 * shape.dense + 2 * pairs + n**3 / 3
        return Cost("O(n²m + n³)", operations, memory + conjugate.memory, work + conjugate.once)

    def _descend(
        self,
        rows: Resident,
        objective: Objective,
        start: Floats | None,
        report: Callable[[Epoch], None],
        is_dual: bool = False,
    ) -> Conjugate:
        with blas_threads(rows.engine.threads):
            start = _solve_dual(rows, objective)
        return super()._descend(rows, objective, start, report, start is not None)

    def _about(self, fitted: Fitted, end: Conjugate) -> Iterator[str]:
        if not end.is_dual:
            yield (
                "The dual system is too near singular for float64, so CG took over. "
                "For an exact fit, use --precision high."
            )
        yield from super()._about(fitted, end)


def _solve_dual(problem: Resident, objective: Objective) -> Floats | None:
    """The parameters; None if the columns' scales differ too much for float64 to hold ZZᵀ."""
    from scipy.linalg import cho_factor, cho_solve

    moments, has_intercept = problem.moments, problem.roles.is_free[0]
    strength = Coordinates.raw(moments, problem.roles, objective).penalty
    scale = np.divide(1.0, np.sqrt(strength), np.zeros(len(strength)), where=strength > 0)
    mean = moments.mean * has_intercept
    scaled = Scaled(list(problem.windows()), mean[1:-1], scale[1:])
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


class Scaled:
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
