"""Least squares or ridge from small double-double sums, with the norms that bound its error."""

from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import DD, Floats
from lineal._native.library import address, core, floats, plain, run


class Quick(NamedTuple):
    """A solution and its error bounds, in the units of the sums. The intercept comes first."""

    estimates: Floats
    deviations: Floats
    vif: Floats
    inverse_root: Floats
    # With the penalty.
    residual: float
    explained: float
    # The largest slope times its column's sd, and the most that a unit of error moves one.
    effect: float
    reach: float
    # The root of the largest relative error of a variance.
    variance_error: float
    # The error of the sums along the first solution; with float64's rounding; along the step.
    stored: float
    rounded: float
    stepped: float
    # The largest share that the sums have in a column's error.
    stored_share: float


def quick_solution(sums: DD, error: Floats, offset: Floats, penalty: Floats) -> Quick | None:
    """Solve from the sums of ones, terms and a target. None unless they are positive definite."""
    size, hi, lo, error = len(offset), plain(sums.hi), plain(sums.lo), plain(error)
    out = np.zeros(size * (size + 3) + 9)
    inputs = [floats(matrix, size, size) for matrix in (hi, lo)]
    inputs += floats(error, size), floats(offset, size), floats(penalty, size)
    if size < 2 or not run(core().solve_quickly, (*inputs, size, address(out)), 1, 1):
        return None
    vectors = out[: size - 1], out[size : 2 * size - 1], out[2 * size : 3 * size - 1]
    inverse_root = out[-size * size :].reshape(size, size)[:-1, :-1]
    return Quick(*vectors, inverse_root, *out[3 * size : 3 * size + 9].tolist())
