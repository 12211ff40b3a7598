"""Compiled passes for gradient descent, on standardised columns that are never stored.

`rows` is (dense, indptr, indices, values, target, weights): a dense matrix beside a CSR one, with
no weights for ones. Parameters run over the intercept, the dense columns and the sparse columns.
Column j counts as zⱼ = (xⱼ − centre[j]) · scale[j], and sparse columns have no centre.
"""

from typing import Any

import numpy as np

from lineal._kernels.doubledouble import Floats, Integers
from lineal._kernels.jit import kernel
from lineal._kernels.vectors import prefetch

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
    rows: Any, order: Integers, centre: Floats, slopes: Floats, target_share: float, sums: Floats
) -> float:
    """Add Σw·r·(x − centre) for r = (x − centre)·slopes − target_share·y, and give Σw·r²."""
    dense, indptr, indices, values, target, weights = rows
    edge = dense.shape[1] + 1
    middle, dense_slopes, dense_sums = centre[1:], slopes[1:], sums[1:]
    sparse_slopes, sparse_sums = slopes[edge:], sums[edge:]
    squares = pulls = 0.0
    for row in order:
        x, dot = dense[row], 0.0
        for j in range(edge - 1):
            dot += _minus(x[j], middle[j]) * dense_slopes[j]
        if len(indptr):
            for at in _entries(indptr, row):
                dot += values[at] * sparse_slopes[np.uint64(indices[at])]
        residual = dot + slopes[0] - target_share * _minus(target[row], centre[-1])
        pull = weights[row] * residual if len(weights) else residual
        for j in range(edge - 1):
            dense_sums[j] += pull * _minus(x[j], middle[j])
        if len(indptr):
            for at in _entries(indptr, row):
                sparse_sums[np.uint64(indices[at])] += pull * values[at]
        pulls += pull
        squares += pull * residual
    sums[0] += pulls
    return squares


@kernel(**_VECTORISED)
def add_gradient_by_columns(
    rows: Any,
    order: Integers,
    centre: Floats,
    slopes: Floats,
    target_share: float,
    sums: Floats,
    pulls: Floats,
) -> float:
    """`add_gradient` for a dense matrix in column order, `len(pulls)` rows at a time."""
    dense, _, _, _, target, weights = rows
    squares = 0.0
    for start in range(0, len(order), len(pulls)):
        some = order[start : start + len(pulls)]
        for i in range(len(some)):
            pulls[i] = slopes[0] - target_share * _minus(target[some[i]], centre[-1])
        for j in range(dense.shape[1]):
            x, middle, slope = dense[:, j], centre[j + 1], slopes[j + 1]
            for i in range(len(some)):
                pulls[i] += _minus(x[np.uint64(some[i])], middle) * slope
        for i in range(len(some)):
            residual = pulls[i]
            pulls[i] *= weights[some[i]] if len(weights) else 1.0
            squares += pulls[i] * residual
            sums[0] += pulls[i]
        for j in range(dense.shape[1]):
            x, middle, total = dense[:, j], centre[j + 1], 0.0
            for i in range(len(some)):
                total += pulls[i] * _minus(x[np.uint64(some[i])], middle)
            sums[j + 1] += total
    return squares


@kernel(fastmath=False)
def _minus(value: Any, centre: float) -> float:
    """Compiled apart, so that no reordering of the caller's sums can undo the centring."""
    return np.float64(value) - centre


@kernel(**_VECTORISED)
def sum_norms(
    rows: Any, order: Integers, centre: Floats, scale: Floats, z: Floats
) -> tuple[float, float]:
    """Σw‖z‖² and Σ(w‖z‖²)²."""
    dense, indptr, indices, values, _, weights = rows
    norms = squares = 0.0
    for row in order:
        norm = _standardise(dense[row], centre, scale, scale, z)[1]
        if len(indptr):
            for at in _entries(indptr, row):
                norm += (values[at] * scale[len(z) + indices[at]]) ** 2
        norm *= weights[row] if len(weights) else 1.0
        norms += norm
        squares += norm * norm
    return norms, squares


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
