"""A bound on the gap to the best loss. A loss that has stopped falling is no such evidence."""

import math
from functools import partial

import numpy as np

from lineal._design.objective import Objective
from lineal._native.descent import fill_weighted
from lineal._native.doubledouble import Floats
from lineal._rows.packed import Packed
from lineal._rows.resident import Resident
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.epochs import Point
from lineal._solvers.descent.krylov import ALIASED_CURVATURE, Centred
from lineal._solvers.descent.loss import Loss

_MAX_COLUMNS = 2000
# Flatter than this, a direction is lost in the rounding of float64 cross-products.
_LEAST_CURVATURE = 1e-16
# In multiply-adds for a subset's cross-products: what is always affordable, and what never is.
_CHEAP, _DEAR = 2e9, 4e11
_TRIES_PER_SUBSET = 3
_MOST_STEPS = 2000
_TILE_ROWS = 4096


class GapBound:
    """The gap is gᵀH⁻¹g/2. Every subset S of the rows has SᵀWS/W ≤ H, which bounds it above.

    With too many columns for that, the penalty bounds H from below, or else conjugate gradients
    on `problem` look for what is left to gain.
    """

    def __init__(
        self, surface: Loss, problem: tuple[Resident, Objective], all_rows: bool = False
    ) -> None:
        self._surface, self._problem, self._refuted = surface, problem, math.inf
        rows, size = surface.moments.rows, len(surface.coordinates.scale)
        self._least_stride = 1 if all_rows else math.ceil(rows * size**2 / _DEAR)
        stride = min(math.ceil(rows * size**2 / _CHEAP), size // 20, rows // (20 * size))
        self._stride = 1 if all_rows else max(stride, 1)
        self._whiteners: list[Floats] = []
        self._tries = 0

    def is_within(self, point: Point, allowed: float) -> bool:
        gradient = point.gradient
        if np.sum(gradient**2 / self._penalty_floor(ALIASED_CURVATURE)) <= 2 * allowed:
            return True
        if len(gradient) > _MAX_COLUMNS:
            estimate = np.sum(gradient**2 / self._penalty_floor(_LEAST_CURVATURE))
            return bool(estimate <= 2 * allowed) and self._hides_no_gain(point, allowed)
        # No curvature exceeds H's trace, which is at most the number of columns.
        if gradient @ gradient > 2 * allowed * len(gradient):
            return False
        self._tries += 1
        if self._tries % _TRIES_PER_SUBSET == 0 and self._stride > self._least_stride:
            self._stride, self._whiteners = max(self._stride // 4, self._least_stride), []
        self._whiteners = self._whiteners or self._whiten()
        if np.sum((self._whiteners[0] @ gradient) ** 2) > 2 * allowed:
            return False
        if len(self._whiteners) == 1:
            return True
        # A gradient that was updated along lines has too much rounding for the finer one.
        gradient = self._surface.evaluate(point.theta)[1]
        return bool(np.sum((self._whiteners[1] @ gradient) ** 2) <= 2 * allowed)

    def _hides_no_gain(self, point: Point, allowed: float) -> bool:
        if point.loss > self._refuted - allowed:
            return False
        centred = Centred(self._problem[0], Coordinates.unit_diagonal(*self._problem), _MOST_STEPS)
        loss, gradient = centred.evaluate(centred.coordinates.to_theta(point.beta))
        if centred.gains_at_most(allowed - max(point.loss - loss, 0), loss, gradient):
            return True
        self._refuted = point.loss
        return False

    def _penalty_floor(self, least: float) -> Floats:
        """Return a diagonal below H. Half of each penalty pays for the intercept's coupling."""
        moments, coordinates = self._surface.moments, self._surface.coordinates
        floor = coordinates.penalty / 2 + least
        means = ((moments.mean - coordinates.centre)[:-1] * coordinates.scale)[1:]
        # The least of (s·b + μ·θ)² + Σ penalty·θ²/2 over θ, for b = 1.
        floor[0] = coordinates.scale[0] ** 2 / (1 + np.sum(means**2 / floor[1:])) + least
        return floor

    def _whiten(self) -> list[Floats]:
        """Return B with BᵀB ≥ H⁻¹, and a finer one if some directions are too flat for it."""
        values, coarse = _inverse_root(self._curvature(None), _LEAST_CURVATURE)
        if (values < 1e-13).sum() <= (self._surface.coordinates.scale == 0).sum():
            return [coarse]
        fine = _inverse_root(self._curvature(coarse), ALIASED_CURVATURE / _LEAST_CURVATURE)[1]
        return [coarse, fine @ coarse]

    def _curvature(self, basis: Floats | None) -> Floats:
        surface = self._surface
        matrix = np.diag(surface.coordinates.penalty)
        matrix = matrix if basis is None else basis @ matrix @ basis.T
        stride = max(self._stride, self._least_stride)
        return matrix + surface.mean_of(partial(_products, surface.coordinates, basis, stride))


def _inverse_root(matrix: Floats, least: float) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    curvature = np.maximum(values - 1e-15 * values[-1], 0) + least
    return values, (vectors / np.sqrt(curvature)).T


def _products(coordinates: Coordinates, basis: Floats | None, stride: int, rows: Packed) -> Floats:
    size, subset = len(coordinates.scale), rows.used[::stride]
    total = np.zeros((size, size))
    for start in range(0, len(subset), _TILE_ROWS):
        used = subset[start : start + _TILE_ROWS].copy()
        tile = np.zeros((len(used), size))
        fill_weighted(rows.arrays, used, coordinates.centre, coordinates.scale, tile)
        tile = tile if basis is None else tile @ basis.T
        total += tile.T @ tile
    return total
