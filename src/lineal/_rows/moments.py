"""Each column's mean and variance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from lineal._engines.threads import Engine
from lineal._errors import InputError
from lineal._native.descent import add_moments
from lineal._native.doubledouble import Floats
from lineal._rows.packed import Packed


class SquaresError(InputError):
    """The values are too large or too small for any solver but the exact one."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The moments of the intercept, the dense columns, the sparse columns and the target."""

    rows: int
    weight: float
    mean: Floats
    variance: Floats
    # The largest w·x², about the middle for a dense column and about zero for the others.
    peak: Floats

    @staticmethod
    def of(rows: Packed, size: int, engine: Engine) -> Moments:
        """Measure the rows. The weight is 0 if there are none."""
        moments = engine.map_reduce(rows.pieces(size), partial(_measure, size), add)
        return moments or _no_moments(size)

    def widened(self, size: int) -> Moments:
        """Add new sparse columns, which were zero on these rows."""
        zeros = np.zeros(size + 1 - len(self.mean))
        wider = (np.insert(array, -1, zeros) for array in (self.mean, self.variance, self.peak))
        return Moments(self.rows, self.weight, *wider)

    def __add__(self, other: Moments) -> Moments:
        if not self.rows or not other.rows:
            return self if self.rows else other
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        return Moments(
            self.rows + other.rows,
            weight,
            self.mean + share * gap,
            (1 - share) * (self.variance + share * gap**2) + share * other.variance,
            np.maximum(self.peak, other.peak),
        )


def _no_moments(size: int) -> Moments:
    return Moments(0, 0.0, *np.zeros((3, size + 1)))


def _measure(size: int, rows: Packed) -> Moments:
    if not rows.size:
        return _no_moments(size)
    shift, sums = np.zeros(size + 1), np.zeros((3, size + 1))
    picked = rows.used[[0, rows.size // 2, -1]]
    a, b, c = (np.append(rows.dense[row], rows.target[row]) for row in picked)
    # A median makes a constant column exactly zero.
    median = np.clip(a, np.minimum(b, c), np.maximum(b, c))
    shift[1 : len(median)], shift[-1] = median[:-1], median[-1]
    add_moments(rows.arrays, rows.used, shift, sums)
    weight = float(sums[0, 0])
    offset = sums[0] / weight
    variance = np.maximum(sums[1] / weight - offset**2, 0)
    # Squares that underflow would make a column look constant.
    variance[(sums[1] < 1e-280) & (sums[0] != 0)] = np.nan
    mean, edge = shift + offset, rows.dense.shape[1] + 1
    # Sparse columns have no shift, so the variance cancels in one that is full and far from zero.
    if len(offset_columns := np.flatnonzero(variance[edge:-1] < 1e-6 * mean[edge:-1] ** 2)):
        values = rows.sparse(size - edge)[:, offset_columns].toarray()
        weights, first = rows.weights[rows.used] if len(rows.weights) else None, values[0].copy()
        gap = np.average(values - first, 0, weights)
        mean[edge + offset_columns] = first + gap
        variance[edge + offset_columns] = np.average((values - first - gap) ** 2, 0, weights)
    return Moments(rows.size, weight, mean, variance, sums[2])


def finite_moments(rows: Packed, size: int, engine: Engine) -> Moments:
    moments = Moments.of(rows, size, engine)
    if not np.isfinite(moments.variance).all():
        raise SquaresError(
            "The squares of the data lie beyond float64. Rescale it, or use the exact solver."
        )
    return moments
