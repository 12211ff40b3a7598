"""Durbin and Watson's test against positive correlation of neighbouring residuals.

With D for first differences and A = DᵀD, the statistic is eᵀAe / eᵀe. Its distribution depends on
the rows' orthonormal positions U.
"""

import math

import numpy as np

from lineal._inference.neighbours import Banded
from lineal._native.doubledouble import Floats

# With fewer rows than this, p is exact.
EXACT_ROWS = 100


def differences_of(rows: Floats) -> Banded:
    """Return the sums for the test. Each row is a position, or nothing, and then a residual."""
    return Banded.of(_products, EXACT_ROWS, rows)


def _products(rows: Floats) -> Floats:
    """Return the Gram matrix of D·rows, in a column, and last ‖AU‖²."""
    steps = np.diff(rows, axis=0)
    moves = steps[:, :-1]
    # Row t of AU is step t − 1 less step t.
    bends = 2 * (np.einsum("ij,ij", moves, moves) - np.einsum("ij,ij", moves[1:], moves[:-1]))
    return np.append(steps.T @ steps, bends)


def durbin_watson(sums: Banded, squares: float, rows: int, rank: int) -> tuple[float, float]:
    size = sums.head.shape[1]
    products = sums.total[:-1].reshape(size, size)
    statistic, steps = float(products[-1, -1] / squares), products[:-1, :-1]
    traces = float(steps.trace()), float(sums.total[-1]), float(np.sum(steps**2))
    if size == 1:
        # Without positions, the traces are those of rows in random order.
        traces = 2 * (rank - 1), 6 * (rank - 1), 4 * (rank - 1)
    return statistic, p_value(statistic, rows, rank, sums.head[:, :-1], traces)


def p_value(
    statistic: float, rows: int, rank: int, positions: Floats, traces: tuple[float, float, float]
) -> float:
    """Return p: from U for few rows, and otherwise from tr(UᵀAU), ‖AU‖² and ‖UᵀAU‖²."""
    if (free := rows - rank) < 2:
        return math.nan
    if rows < EXACT_ROWS:
        steps = np.diff(np.eye(rows) - positions @ positions.T, axis=0)
        return _chance_of_negative(np.linalg.eigvalsh(steps.T @ steps)[-free:] - statistic)
    trace, bends, squared = traces
    mean = (first := 2 * (rows - 1) - trace) / free
    variance = 2 * (2 * (3 * rows - 4) - 2 * bends + squared - first * mean) / (free * (free + 2))
    return math.erfc((mean - statistic) / math.sqrt(2 * variance)) / 2


def _chance_of_negative(weights: Floats) -> float:
    """Return P(Σ weight · z² < 0) for standard normal z, by Imhof's integral on a log scale."""
    scaled = np.exp(np.arange(-40, 40, step := 1 / 32))[:, None] * weights / np.abs(weights).max()
    waves = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(-np.log1p(scaled**2).sum(axis=1) / 4)
    return min(max(0.5 - step * float(waves.sum()) / math.pi, 0.0), 1.0)
