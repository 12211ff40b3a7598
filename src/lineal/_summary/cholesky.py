"""Cholesky's factorisation A = RᵀR with the rank rule, in float64 or double-double.

Eliminating on [A | t | I] leaves [R | R⁻ᵀt | R⁻ᵀ]. Just before it is scaled, row j of the last
part is v = (−c, 1), where c regresses column j on the earlier kept columns, and the pivot is the
squared norm of that regression's residual. That is what the rank rule asks for; and for the last
column, the target, it is the solution and the residual sum of squares.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import DD, HIGH_ROUNDING, UNIT, Floats, Reals, eliminate, rounded
from lineal._summary.system import KEPT_SIZE, System

RANK_TOLERANCE = 1e-13
# Up to this many columns, a factorisation in double-double takes under a second.
CHEAP_FACTORISATION = 600
# A pivot counts as measured once it is this many times its error bound.
_TRUSTED_PIVOT = 100
# This many rows are tried at once, in the hope that the rank rule keeps them all.
_LEAF_ROWS = 32
_BAND_ROWS = 64


def elimination_rounding(size: int) -> float:
    """Return the rounding error of a float64 elimination, relative to the diagonal."""
    return float(16 + size**0.5) * UNIT


def _are_kept(independence: Floats | float, relative_pivot_error: Floats | float) -> bool:
    is_trusted = _TRUSTED_PIVOT * relative_pivot_error < 1
    return bool((np.greater(independence, RANK_TOLERANCE) & is_trusted).all())


def _eliminate_by_lapack(rows: Floats) -> bool:
    """Do what `eliminate` does, in float64."""
    try:
        lower = np.linalg.cholesky(rows[:, : len(rows)].T)
    except np.linalg.LinAlgError:
        return False
    for row in range(len(lower)):
        rows[row] -= lower[row, :row] @ rows[:row]
        rows[row] /= lower[row, row]
    return True


class Regression(NamedTuple):
    """One column regressed on the kept columns before it."""

    # v = (−c, 1, 0, …)
    vector: DD
    residual_squares: float
    squares_error: float
    # The error of c is at most ‖A⁻¹ₖ ∘ error‖·drift + ‖A⁻¹ₖ‖·noise + √A⁻¹ₖₖ·blur.
    drift: float
    noise: float = 0.0
    blur: float = 0.0


@dataclass
class Cholesky:
    system: System
    precise: bool

    def __post_init__(self) -> None:
        system, size = self.system, self.system.size
        rounding = HIGH_ROUNDING if self.precise else elimination_rounding(size)
        # The summary's error and that of the elimination, as one bound on A.
        self.error: Floats = np.sqrt(system.error**2 + rounding * system.diagonal)
        self.kept = np.zeros(size, bool)
        # Columns whose fate rounding hides. They are left out until a probe or more digits tell.
        self.doubtful: dict[int, Regression] = {}
        # The rank rule's ρ for each kept column.
        self.independence = np.zeros(size)
        self._offset, self._norm = system.offset, system.uncentred_norm

        self._work: Reals = (DD.zeros if self.precise else np.zeros)((size, 2 * size + 1))
        self._work[:, :size] = system.matrix(self.precise)
        # The model's intercept is t·β, where β are the coefficients of the shifted columns.
        self._work[:, size] = -self._offset
        self._work[0, size] = 1.0
        self._work[np.arange(size), size + 1 + np.arange(size)] = 1.0
        self._eliminate(0, size - 1, size)
        self.target = self._regression(size - 1)

    @property
    def root(self) -> Reals:
        """R without the target. An aliased column has its part in the earlier ones."""
        size = self.system.size - 1
        return self._work[:size, :size] * np.triu(np.ones((size, size)))

    @property
    def inverse_root(self) -> Reals:
        """R⁻ᵀ without the target: A⁻¹ is its Gram matrix. Rows of aliased columns are zero."""
        return self._work[:-1, self.system.size + 1 : -1]

    @property
    def intercept_root(self) -> Floats:
        return rounded(self._work[:-1, self.system.size])

    @property
    def target_projections(self) -> Floats:
        """What each column adds to the explained norm of the target."""
        return rounded(self._work[:-1, self.system.size - 1])

    def parts_norm(self, vector: Floats) -> Floats:
        """Return |vₖ|·‖xₖ‖ of the unshifted columns, the rank rule's measure for a residual."""
        parts = np.abs(vector) * self._norm
        if self.system.intercept:
            parts[..., 0] = abs(vector[..., 0] - vector @ self._offset) * self._norm[0]
        return parts

    def _eliminate(self, start: int, stop: int, updated: int) -> None:
        """Finish rows start to stop, and take them out of the rows from there to `updated`."""
        if stop - start == 1:
            self._pivot(start)
        elif stop - start > _LEAF_ROWS or (start < stop and not self._keep_all(start, stop)):
            middle = (start + stop) // 2
            self._eliminate(start, middle, stop)
            self._eliminate(middle, stop, stop)
        self._subtract(start, stop, updated)

    def _subtract(self, start: int, stop: int, updated: int) -> None:
        if start == stop or updated <= stop:
            return
        # Left of this window A is finished, and right of it the identity is untouched.
        window = slice(stop, self.system.size + 1 + stop)
        rows = self._work[start:stop, window]
        # Arithmetic in double-double makes a dozen temporaries, so it takes few rows at a time.
        height = _BAND_ROWS if self.precise else updated
        for top in range(stop, updated, height):
            band = slice(top, min(top + height, updated))
            factors = self._work[start:stop, band].T
            self._work[band, window] -= factors * rows if stop - start == 1 else factors @ rows

    def _keep_all(self, start: int, stop: int) -> bool:
        """Finish some rows at once, provided that each passes the rank rule."""
        size, rows = self.system.size, slice(start, stop)
        window = slice(start, size + 1 + stop)
        finished = self._work[rows, window].copy()
        if not (eliminate if self.precise else _eliminate_by_lapack)(finished):
            return False
        # Divided by its residual's norm, each regression vector has a pivot of 1.
        vectors = np.zeros((stop - start, size))
        vectors[:, :stop] = rounded(finished)[:, -stop:]
        independence = 1 / self.parts_norm(vectors).sum(axis=1)
        if not _are_kept(independence, vectors**2 @ self.error**2):
            return False
        self._work[rows, window] = finished
        self.kept[rows], self.independence[rows] = True, independence
        return True

    def _pivot(self, row: int) -> None:
        regression = self._regression(row)
        squares, error = regression.residual_squares, regression.squares_error
        scale = self.parts_norm(regression.vector.hi).sum()
        threshold = (RANK_TOLERANCE * scale) ** 2
        pivot = self._work[row, row : row + 1]
        pivot_error = np.sum((self.error * regression.vector.hi) ** 2)
        independence = np.sqrt(max(squares, 0.0)) / scale if scale else 0.0
        if rounded(pivot)[0] > 0 and _are_kept(independence, pivot_error / rounded(pivot)[0]):
            self.kept[row], self.independence[row] = True, independence
            root = pivot.sqrt() if self.precise else np.sqrt(pivot)
            window = slice(row, self.system.size + 2 + row)
            self._work[row, window] = self._work[row, window] / root
            return
        # A column within a percent of the threshold may fall on either side of it.
        if squares + error > 1.02 * threshold:
            self.doubtful[row] = regression
        self._work[row] = 0.0

    def _regression(self, row: int) -> Regression:
        system = self.system
        probe = system.summary.probes.get(int(system.columns[row]))
        if probe is not None:
            start = np.ldexp(probe.vector[system.columns], system.rescale[row] - system.rescale)
            # A probe serves only while the columns that it leans on are still in the model.
            if np.array_equal(np.flatnonzero((start != 0) & ~self.kept), [row]):
                product = probe.product[system.columns].ldexp(system.rescale + system.rescale[row])
                inherited = float(np.ldexp(probe.drift, system.rescale[row]))
                return self._refined(row, start, product + system.penalty * start, inherited)
        vector = DD.of(self._work[row, system.size + 1 :]) + 0.0
        drift = float(np.linalg.norm(self.error * vector.hi))
        return Regression(vector, float(rounded(self._work[row, row])), drift**2, drift)

    def _refined(self, row: int, start: Floats, product: DD, inherited: float) -> Regression:
        """Take one Newton step from `start`, where A·start is known far better than A."""
        root = self._work[:row, self.system.size + 1 :][:, :row]
        gradient = product[:row, None]
        projections = root @ (gradient if self.precise else gradient.hi)
        step = DD.zeros(len(start))
        step[:row] = -(root.T @ projections)[:, 0]
        before = (product * start).sum()
        gain = (DD.of(projections) * projections).sum()[0] if row else 0.0
        residual = np.sqrt(abs(float(before.hi)))
        # The probe is exact for the rows, but the penalty still comes from the summary.
        drift = inherited + float(
            np.linalg.norm(self.error * step.hi) + np.linalg.norm(self.system.penalty_error * start)
        )
        blur = HIGH_ROUNDING * float(np.abs(start) @ np.sqrt(self.system.diagonal))
        error = drift**2 + blur * (4 * residual + blur)
        squares = float((before - gain).hi)
        return Regression(step + start, squares, error, drift, HIGH_ROUNDING * residual, blur)


def factorised(system: System, precise: bool) -> Cholesky:
    """Return the factorisation. A small one is kept for a while, and must not be changed."""
    return (_kept if system.summary.size <= KEPT_SIZE else Cholesky)(system, precise)


_kept = lru_cache(maxsize=8)(Cholesky)
