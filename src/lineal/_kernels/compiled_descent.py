"""Compiled passes for gradient descent, on standardised columns that are never stored.

`rows` is (dense, indptr, indices, values, target, weights): a dense matrix beside a CSR one, with
no weights for ones. Parameters run over the intercept, the dense columns and the sparse columns.
Column j counts as zⱼ = (xⱼ − centre[j]) · scale[j], and sparse columns have no centre.
"""

from typing import Any

import numpy as np

from lineal._kernels.doubledouble import Floats, Integers
from lineal._kernels.jit import kernel, prefetch

_VECTORISED = {"fastmath": {"reassoc", "contract"}, "_nrt": False}
_ROWS_AHEAD = 8


@kernel(**_VECTORISED)
def add_moments(rows: Any, order: Integers, shift: Floats, sums: Floats) -> None:
    """Σw·d, Σw·d² and max w·d² for d = x − shift. The target is the last column."""
    dense, indptr, indices, values, target, weights = rows
    edge = dense.shape[1] + 1
    first, second, peak = sums[0], sums[1], sums[2]
    centre, a, b, c = shift[1:], first[1:], second[1:], peak[1:]
    last = len(shift) - 1
    for row in order:
        weight = weights[row] if len(weights) else 1.0
        _add_value(np.uint64(0), weight, 1.0, first, second, peak)
        _add_value(np.uint64(last), weight, target[row] - shift[last], first, second, peak)
        x = dense[row]
        for j in range(edge - 1):
            _add_value(j, weight, x[j] - centre[j], a, b, c)
        if len(indptr):
            for at in _entries(indptr, row):
                _add_value(np.uint64(edge + indices[at]), weight, values[at], first, second, peak)


@kernel(inline="always")
def _add_value(
    j: Any, weight: float, value: float, first: Floats, second: Floats, peak: Floats
) -> None:
    square, largest = weight * value * value, peak[j]
    first[j] += weight * value
    second[j] += square
    peak[j] = square if square > largest else largest


@kernel(inline="always")
def _entries(indptr: Any, row: int) -> Any:
    """Unsigned, which spares each access the check for a negative index."""
    return range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))


@kernel(inline="always")
def _standardise(x: Any, centre: Floats, scale: Floats, theta: Floats, z: Floats) -> Any:
    """Fill `z` with a row's intercept and dense columns; give z·θ and ‖z‖²."""
    z[0] = scale[0]
    dot, norm = scale[0] * theta[0], scale[0] * scale[0]
    centre, scale, theta, z = centre[1:], scale[1:], theta[1:], z[1:]
    for j in range(len(x)):
        value = (x[j] - centre[j]) * scale[j]
        z[j] = value
        dot += value * theta[j]
        norm += value * value
    return dot, norm


@kernel(**_VECTORISED)
def add_gradient(
    rows: Any,
    order: Integers,
    centre: Floats,
    scale: Floats,
    theta: Floats,
    target_share: float,
    z: Floats,
    gradient: Floats,
) -> tuple[float, float, float]:
    """Add Σw·r·z for r = z·θ − target_share·y, and give Σw·r², Σw‖z‖² and Σ(w‖z‖²)²."""
    dense, indptr, indices, values, target, weights = rows
    edge = len(z)
    squares = norms = norm_squares = 0.0
    for row in order:
        weight = weights[row] if len(weights) else 1.0
        dot, norm = _standardise(dense[row], centre, scale, theta, z)
        start, stop = (indptr[row], indptr[row + 1]) if len(indptr) else (0, 0)
        for at in range(start, stop):
            k = np.uint64(edge + indices[at])
            value = values[at] * scale[k]
            dot += value * theta[k]
            norm += value * value
        residual = dot - target_share * (target[row] - centre[-1])
        pull = weight * residual
        for j in range(edge):
            gradient[j] += pull * z[j]
        for at in range(start, stop):
            k = np.uint64(edge + indices[at])
            gradient[k] += pull * values[at] * scale[k]
        squares += pull * residual
        norms += weight * norm
        norm_squares += (weight * norm) ** 2
    return squares, norms, norm_squares


@kernel(**_VECTORISED)
def fill_weighted(rows: Any, order: Integers, centre: Floats, scale: Floats, out: Floats) -> None:
    """Write √w·z for each row into the zeroed matrix `out`."""
    dense, indptr, indices, values, _, weights = rows
    edge = dense.shape[1] + 1
    for position, row in enumerate(order):
        z = out[position]
        _standardise(dense[row], centre, scale, scale, z)
        if len(indptr):
            for at in _entries(indptr, row):
                z[edge + indices[at]] += values[at] * scale[edge + indices[at]]
        if len(weights):
            root = np.sqrt(weights[row])
            for j in range(len(z)):
                z[j] *= root


@kernel(inline="always")
def _catch_up(j: Any, step: int, rate: float, theta: Floats, lazy: Any) -> None:
    """Apply the steps θ ← θ − rate·(penalty·θ + drift) that a sparse column has sat out."""
    penalty, drift, done = lazy
    missed = step - done[j]
    done[j] = step
    shrink = rate * penalty[j]
    if shrink * missed < 1e-8:
        theta[j] -= missed * (shrink * theta[j] + rate * drift[j])
    else:
        kept = (1.0 - shrink) ** missed
        theta[j] = kept * theta[j] - (1.0 - kept) * drift[j] / penalty[j]


@kernel(**_VECTORISED)
def descend(
    rows: Any,
    order: Integers,
    centre: Floats,
    scale: Floats,
    settings: Any,
    lazy: Any,
    theta: Floats,
    average: Floats,
    scratch: Any,
) -> None:
    """Step θ ← θ − rate·(mean of w·r·z over a batch + penalty·θ + drift), batch after batch.

    Every `period` steps, θ joins `average` with a weight that grows as the rows seen, squared.
    With `is_capped`, no single row can move θ past its own fit.
    """
    dense, indptr, indices, values, target, weights = rows
    rate, batch, period, seen, target_share, per_weight, is_capped, is_lazy = settings
    z, gradient, pulls = scratch
    penalty, drift, _ = lazy
    edge, count, averaged = len(z), len(order), seen
    for step in range((count + batch - 1) // batch):
        first, last = step * batch, min(step * batch + batch, count)
        for position in range(first, last):
            _fetch(rows, order, position)
            row = order[position]
            dot, norm = _standardise(dense[row], centre, scale, theta, z)
            if len(indptr):
                for at in _entries(indptr, row):
                    k = np.uint64(edge + indices[at])
                    if is_lazy:
                        _catch_up(k, step, rate, theta, lazy)
                    value = values[at] * scale[k]
                    dot += value * theta[k]
                    norm += value * value
            reach = rate * per_weight * (weights[row] if len(weights) else 1.0)
            # A short last batch takes a short step, except in the textbook algorithm.
            reach /= batch if is_capped else last - first
            if is_capped and reach * norm > 1.0:
                reach = 1.0 / norm
            pull = reach * (dot - target_share * (target[row] - centre[-1]))
            pulls[position - first] = pull
            for j in range(edge):
                gradient[j] += pull * z[j]
        for j in range(edge):
            theta[j] -= gradient[j] + rate * (penalty[j] * theta[j] + drift[j])
            gradient[j] = 0.0
        if len(indptr):
            for position in range(first, last):
                row, pull = order[position], pulls[position - first]
                for at in _entries(indptr, row):
                    k = np.uint64(edge + indices[at])
                    if is_lazy:
                        _catch_up(k, step + 1, rate, theta, lazy)
                    theta[k] -= pull * values[at] * scale[k]
        if (step + 1) % period == 0 or last == count:
            if is_lazy:
                for j in range(edge, len(theta)):
                    _catch_up(j, step + 1, rate, theta, lazy)
            share = 1.0 - (averaged / (seen + last)) ** 3
            averaged = seen + last
            for j in range(len(theta)):
                average[j] += share * (theta[j] - average[j])


@kernel(inline="always")
def _fetch(rows: Any, order: Integers, position: int) -> None:
    """Rows come in random order, so the processor cannot guess the next ones."""
    dense, indptr, indices, values, target, _ = rows
    if position + 2 * _ROWS_AHEAD >= len(order):
        return
    row = order[position + _ROWS_AHEAD]
    prefetch(target.ctypes.data + row * target.strides[0])
    address = dense.ctypes.data + row * dense.strides[0]
    for j in range(0, min(dense.shape[1], 256), 8):
        prefetch(address + j * dense.strides[1])
    if len(indptr):
        prefetch(indptr.ctypes.data + order[position + 2 * _ROWS_AHEAD] * indptr.strides[0])
        for at in range(indptr[row], min(indptr[row + 1], indptr[row] + 64), 8):
            prefetch(values.ctypes.data + at * values.strides[0])
            prefetch(indices.ctypes.data + at * indices.strides[0])
