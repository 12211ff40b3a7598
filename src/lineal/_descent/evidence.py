"""A bound on the gap to the best loss. A loss that has stopped falling is no such evidence."""

import math
from functools import partial
from operator import add

import numpy as np

from lineal._descent.moments import Coordinates
from lineal._descent.objective import Objective
from lineal._descent.rows import Rows
from lineal._kernels.doubledouble import Floats

_MAX_COLUMNS = 2000
# Flatter than this, a direction is beyond what float64 gradients can show.
_LEAST_CURVATURE = 1e-16
# In multiply-adds for a subset's cross-products: what is always affordable, and what never is.
_CHEAP, _DEAR = 2e9, 4e11
_TRIES_PER_SUBSET = 3


class GapBound:
    """The gap is gᵀH⁻¹g/2. Any subset S of the rows has SᵀWS/W ≤ H, which bounds it from above.

    With too many columns for that, only the penalty bounds H from below.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        rows, size = objective.moments.rows, len(objective.coordinates.scale)
        self._least_stride = math.ceil(rows * size**2 / _DEAR)
        self._stride = max(
            min(math.ceil(rows * size**2 / _CHEAP), size // 20, rows // (20 * size)), 1
        )
        self._whitener: Floats | None = None
        self._tries = 0

    def is_within(self, gradient: Floats, allowed: float) -> bool:
        penalty = self._objective.coordinates.penalty
        # Half of each penalty is kept back, to pay for the unpenalised intercept's coupling.
        floor = penalty / 2 + _LEAST_CURVATURE
        floor[0] = self._intercept_curvature()
        if np.sum(gradient**2 / floor) <= 2 * allowed:
            return True
        # No curvature exceeds H's trace, which is at most the number of columns.
        if len(gradient) > _MAX_COLUMNS or gradient @ gradient > 2 * allowed * len(gradient):
            return False
        self._tries += 1
        if self._tries % _TRIES_PER_SUBSET == 0 and self._stride > self._least_stride:
            self._stride, self._whitener = max(self._stride // 4, self._least_stride), None
        if self._whitener is None:
            self._whitener = self._whiten()
        return bool(np.sum((self._whitener @ gradient) ** 2) <= 2 * allowed)

    def _intercept_curvature(self) -> float:
        """The least of (s·b + μ·θ)² + Σ penalty·θ²/2 over θ, for b = 1."""
        moments, coordinates = self._objective.moments, self._objective.coordinates
        means = ((moments.mean - coordinates.centre)[:-1] * coordinates.scale)[1:]
        taken = np.sum(means**2 / (coordinates.penalty[1:] / 2 + _LEAST_CURVATURE))
        return float(coordinates.scale[0] ** 2 / (1 + taken)) + _LEAST_CURVATURE

    def _whiten(self) -> Floats:
        objective = self._objective
        coordinates = objective.coordinates
        matrix = np.diag(coordinates.penalty)
        for rows in objective.windows():
            subset = rows.using(rows.used[:: max(self._stride, self._least_stride)])
            parts = subset.split(-(-subset.size // 4096))
            products = objective.executor.map_reduce(parts, partial(_products, coordinates), add)
            matrix += np.asarray(products) / objective.moments.weight
        values, vectors = np.linalg.eigh(matrix)
        curvature = np.maximum(values - 1e-15 * values[-1], 0) + _LEAST_CURVATURE
        return np.asarray((vectors / np.sqrt(curvature)).T)


def _products(coordinates: Coordinates, rows: Rows) -> Floats:
    from lineal._kernels.compiled_descent import fill_weighted

    tile = np.zeros((rows.size, len(coordinates.scale)))
    fill_weighted(rows.arrays, rows.used, coordinates.centre, coordinates.scale, tile)
    return tile.T @ tile
