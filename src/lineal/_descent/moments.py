"""Each column's mean and spread, and the standardisation that follows from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from lineal._descent.rows import Rows
from lineal._executor import Executor
from lineal._native.descent import add_moments
from lineal._native.doubledouble import Floats, Mask
from lineal._solvers.system import Penalty

# No standardised value, squared, exceeds this or the number of dense columns.
_LARGEST_SQUARE = 40


@dataclass(frozen=True, eq=False)
class Moments:
    """Arrays run over the intercept, the dense columns, the sparse columns and the target."""

    rows: int
    weight: float
    mean: Floats
    variance: Floats
    # The largest w·x², about the middle for a dense column and about zero for the others.
    peak: Floats

    @staticmethod
    def of(rows: Rows, size: int, executor: Executor) -> Moments:
        """Of weight 0, if there are no rows."""
        found = executor.map_reduce(rows.pieces(size), partial(_measure, size), add)
        return found or _no_moments(size)

    def widened(self, size: int) -> Moments:
        """With new sparse columns, which were zero on these rows."""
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


def _measure(size: int, rows: Rows) -> Moments:
    if not rows.size:
        return _no_moments(size)
    shift, sums, early = np.zeros(size + 1), np.zeros((3, size + 1)), rows.used[:31]
    # A median makes a constant column exactly zero.
    shift[1 : rows.dense.shape[1] + 1] = np.median(rows.dense[early], axis=0)
    shift[-1] = np.median(rows.target[early])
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


@dataclass(frozen=True, eq=False)
class Roles:
    """What each parameter is in the model."""

    dense: int
    # False for a baseline, and for the intercept of a model without one.
    is_free: Mask
    is_numeric: Mask


@dataclass(frozen=True, eq=False)
class Coordinates:
    """y − centre[-1] ≈ Σ θⱼ·(xⱼ − centre[j])·scale[j], with the penalty Σ penalty[j]·θⱼ²/2."""

    centre: Floats
    scale: Floats
    penalty: Floats

    @staticmethod
    def raw(moments: Moments, roles: Roles, penalty: Penalty) -> Coordinates:
        strength = np.where(roles.is_free, penalty.ridge, 0.0)
        if penalty.standardize:
            strength = strength * np.where(roles.is_numeric, moments.variance[:-1], 1.0)
        strength[0] = 0.0
        return Coordinates(np.zeros(len(moments.mean)), roles.is_free.astype(float), strength)

    @staticmethod
    def standard(moments: Moments, roles: Roles, penalty: Penalty) -> Coordinates:
        dense, centre = slice(1, roles.dense + 1), np.zeros(len(moments.mean))
        if roles.is_free[0]:
            centre[dense], centre[-1] = moments.mean[dense], moments.mean[-1]
        away = (moments.mean - centre)[:-1] ** 2
        peak = moments.peak[:-1].copy()
        peak[dense] += moments.peak[0] * away[dense]
        # At unit variance, a rare dummy or an outlier would be huge and force a tiny step.
        floor = peak * (moments.rows / moments.weight) / max(_LARGEST_SQUARE, roles.dense)
        strength = Coordinates.raw(moments, roles, penalty).penalty
        square = np.maximum(moments.variance[:-1] + away, floor)
        moves = roles.is_free & (square > 0)
        scale = np.divide(1.0, np.sqrt(square + strength), np.zeros(len(square)), where=moves)
        return Coordinates(centre, scale, strength * scale**2)

    @staticmethod
    def unit_diagonal(moments: Moments, roles: Roles, penalty: Penalty, dense: int) -> Coordinates:
        """For a Hessian with ones on its diagonal, once the intercept is eliminated."""
        centre, mean, square = np.zeros(len(moments.mean)), moments.mean[:-1], moments.variance[:-1]
        if roles.is_free[0]:
            centre[1 : dense + 1], centre[-1] = mean[1 : dense + 1], moments.mean[-1]
        square = square + mean**2 * (not roles.is_free[0])
        square[0] = 1.0
        strength = Coordinates.raw(moments, roles, penalty).penalty
        moves = roles.is_free & (square > 0)
        scale = np.divide(1.0, np.sqrt(square + strength), np.zeros(len(square)), where=moves)
        return Coordinates(centre, scale, strength * scale**2)

    def to_theta(self, beta: Floats) -> Floats:
        shifted = beta.copy()
        shifted[0] += beta @ self.centre[:-1] - self.centre[-1]
        return np.divide(shifted, self.scale, np.zeros(len(beta)), where=self.scale > 0)

    def to_beta(self, theta: Floats) -> Floats:
        beta = theta * self.scale
        beta[0] += self.centre[-1] - beta @ self.centre[:-1]
        return beta
