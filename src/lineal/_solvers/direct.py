"""A short way for a small, well-conditioned matrix, where the general way is all overhead.

It gives the same summary and solution as the ladder, to the same digits, or else gives up.
"""

import math
from typing import Any

import numpy as np

from lineal._native.doubledouble import DD, UNIT, Floats, exponent_of, two_product, two_sum
from lineal._solvers.solution import Solution, digits_of
from lineal._summary.summary import NO_PAIRS, Summary

# No variance inflation beyond this, so that float64 factors well and no term draws a warning.
_MOST_INFLATION = 30
_LEAST_DIGITS, _LEAST_SUMMARY_DIGITS = 15, 13


def solve_directly(matrix: Any, target: Any) -> tuple[Summary, Solution] | None:
    """With an intercept. None for NaN, extreme scales, near dependence or a nearly perfect fit."""
    summary = _summarise(matrix, target)
    solution = summary and _solve(summary)
    return (summary, solution) if summary and solution else None


def _summarise(matrix: Any, target: Any) -> Summary | None:
    """As in `_kernels.sliced`, with two slices and one call of BLAS."""
    rows, width = len(target), matrix.shape[1] + 2
    first, second, rest = slices = np.empty((3, width, rows))
    rest[0], rest[1:-1], rest[-1] = 1.0, matrix.T, target
    largest = np.abs(rest, out=first).max(axis=1)
    if not 1e-100 < largest.min() <= largest.max() < 1e100:
        return None
    exponent, bits = exponent_of(largest), (51 - rows.bit_length()) // 2
    rest *= np.ldexp(1.0, -exponent)[:, None]
    rounder = 1.5 * 2.0 ** (52 - bits)
    for part, rounding in ((first, rounder), (second, rounder * 2.0**-bits)):
        np.add(rest, rounding, out=part)
        part -= rounding
        rest -= part
    # A shift on the grid of the first slice is taken from it without rounding.
    shift = first.sum(axis=1) / rows + rounder - rounder
    shift[0] = 0.0
    first -= shift[:, None]
    stacked = slices.reshape(-1, rows)
    (aa, ab, ar), (ba, bb, br), (ra, rb, rr) = (
        (stacked @ stacked.T).reshape(3, width, 3, width).swapaxes(1, 2)
    )
    panel = two_sum(aa, ab + ba) + (bb + rr + (ar + ra) + (br + rb))
    # Only the products with the rest round: one factor is below 2, the other 2**(-2·bits - 1).
    error = np.full(width, math.sqrt(2 * rows * (min(rows, 320) + 8) * UNIT) * 2.0**-bits)
    summary = Summary(np.ldexp(shift, exponent), exponent, error, (), panel, NO_PAIRS)
    return summary if error[0] ** 2 <= 2.0**-70 * aa.diagonal().min() else None


def _solve(summary: Summary) -> Solution | None:
    """Cholesky in float64, then one Newton step from the double-double sums."""
    sums, diagonal = summary.panel, summary.panel.hi.diagonal()
    try:
        lower = np.linalg.cholesky(sums.hi)
    except np.linalg.LinAlgError:
        return None
    inverse = np.linalg.inv(lower)
    root, start = inverse[:-1, :-1], inverse[-1] * lower[-1, -1]
    start[-1] = 1.0
    covariance = root.T @ root
    variances, spread = covariance.diagonal(), np.sqrt(diagonal - sums.hi[0] ** 2 / diagonal[0])
    vif = variances * spread[:-1] ** 2
    vif[0] = 0.0
    if not vif.max() < _MOST_INFLATION:
        return None
    gradient = _products(sums, start)
    step = np.append(-covariance @ gradient[:-1], 0.0)
    squares = float(gradient[-1] + gradient[:-1] @ (start + step)[:-1])

    # The bounds of `accuracy_of`.
    error = np.sqrt(summary.error**2 + (16 + math.sqrt(len(start))) * UNIT * diagonal)
    reach = np.sqrt(covariance**2 @ error[:-1] ** 2)
    stored, stepped = _norm(summary.error * start), _norm(error * step)
    effects, reaches = np.abs(start * spread)[1:-1].max(), (reach * spread[:-1])[1:].max()
    blur = stored * (summary.error / error).max()
    digits = digits_of(reaches * (stepped + blur) + UNIT * effects, effects)
    offset = np.ldexp(summary.shift, summary.exponent[0] - summary.exponent)
    own = root[:, 0] - root[:, 1:] @ offset[1:-1]
    intercept_variance = float(own @ own)
    relative = max(
        (reach**2 / variances).max(), _norm(own @ root * error[:-1]) ** 2 / intercept_variance
    )
    summary_digits = min(
        digits_of(relative / 2, 1.0),
        digits_of(reaches * _norm(error * start), effects),
        digits_of((stored**2 + stepped**2) / 2, squares),
    )
    if digits < _LEAST_DIGITS or summary_digits < _LEAST_SUMMARY_DIGITS:
        return None

    scaled, deviations = -(start + step)[:-1], np.sqrt(variances)
    moved = two_product(start, offset)
    scaled[0] = math.fsum([-start[0], -step[0], *moved.hi, *moved.lo, step @ offset])
    deviations[0] = math.sqrt(intercept_variance)
    exponent, unit = summary.exponent[:-1], 2.0 ** int(summary.exponent[-1])
    return Solution(
        np.ldexp(scaled, summary.exponent[-1] - exponent),
        np.zeros(len(scaled), bool),
        np.ldexp(deviations, -exponent),
        vif,
        math.sqrt(squares) * unit,
        _norm(lower[-1, 1:-1]) * unit,
        0.0,
        digits,
        summary_digits,
        precise=True,
    )


def _products(matrix: DD, vector: Floats) -> Floats:
    """matrix @ vector, rounded once."""
    leading = two_product(matrix.hi, vector)
    small = (leading.lo + matrix.lo * vector).sum(axis=1, keepdims=True)
    return np.array(list(map(math.fsum, np.hstack([leading.hi, small]).tolist())))


def _norm(vector: Any) -> float:
    return math.sqrt(vector @ vector)
