"""The ladder's lowest rung, for a precise summary that is plainly well-conditioned.

For small fits the general rungs are all overhead. This gives their digits, or else gives up.
"""

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._native.doubledouble import UNIT
from lineal._native.quick import quick_solution
from lineal._summary.solution import Solution, digits_of
from lineal._summary.summary import Summary

# No variance inflation beyond this, so that float64 factors well and no term draws a warning.
_MOST_INFLATION = 30
_MOST_COLUMNS, _LARGEST_EXPONENT = 512, 300
# A mean further from zero than this many spreads brings the rank rule into play.
_FARTHEST = 2**12
_LEAST_DIGITS, _LEAST_SUMMARY_DIGITS = 15, 13


def solve_quickly(summary: Summary, coding: Coding, objective: Objective) -> Solution | None:
    """Only for least squares with an intercept, on numbers of ordinary sizes."""
    is_allowed = objective.is_least_squares and coding.design.intercept and not summary.keys
    if not (is_allowed and 2 < summary.size <= min(coding.observations, _MOST_COLUMNS)):
        return None
    exponent, powers = summary.exponent, summary.exponent.tolist()
    if max(map(abs, powers)) >= _LARGEST_EXPONENT or not summary.is_precise:
        return None
    offset = np.ldexp(summary.shift, powers[0] - exponent)
    found = quick_solution(summary.panel, summary.error, offset)
    squares = summary.diagonal.tolist()
    pairs = zip(offset.tolist(), squares, strict=True)
    if not found or any(at * at * squares[0] > _FARTHEST**2 * square for at, square in pairs):
        return None
    blur = found.stepped + found.stored * found.stored_share
    digits = digits_of(found.reach * blur + UNIT * found.effect, found.effect)
    summary_digits = min(
        digits_of(found.variance_error**2 / 2, 1.0),
        digits_of(found.reach * found.rounded, found.effect),
        digits_of((found.stored**2 + found.stepped**2) / 2, found.residual**2),
    )
    is_good = digits >= _LEAST_DIGITS and summary_digits >= _LEAST_SUMMARY_DIGITS
    if not (is_good and max(found.vif.tolist()) < _MOST_INFLATION):
        return None
    unit = 2.0 ** powers[-1]
    return Solution(
        np.ldexp(found.estimates, powers[-1] - exponent[:-1]),
        np.zeros(len(found.vif), bool),
        np.ldexp(found.deviations, -exponent[:-1]),
        found.vif,
        found.residual * unit,
        found.explained * unit,
        0.0,
        digits,
        summary_digits,
        precise=True,
    )
