"""Coordinate descent along a path of penalties, for columns and a target of length 1 or 0."""

import struct
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.library import Kernel, address, core, floats, plain, run
from lineal._native.sparse import Csr

if TYPE_CHECKING:
    from scipy.sparse import csc_array


class Limits(NamedTuple):
    """Each slope's multipliers of the lasso and the ridge penalties, and its bounds."""

    lasso: Floats
    ridge: Floats
    low: Floats
    high: Floats

    def at(self, columns: Integers | Mask) -> "Limits":
        return Limits(*(limit[columns] for limit in self))


class Path(NamedTuple):
    # A row for each pair of strengths.
    points: Floats
    # Negative where it gave up.
    sweeps: Integers

    def last(self, count: int) -> "Path":
        return Path(self.points[-count:], self.sweeps[-count:])


def gram_path(
    matrix: Floats,
    products: Floats,
    limits: Limits,
    strengths: Floats,
    start: Floats,
    tolerance: float,
) -> Path:
    """Follow a path from the Gram matrix. `strengths` has a row of lassos and one of ridges."""
    size, matrix, products = len(start), plain(matrix), plain(products)
    inputs, cost = (floats(matrix, size, size), floats(products, size)), 5.0 * size**2
    return _follow(core().gram_path, inputs, limits, strengths, start, (tolerance, 0.0), cost)


def column_path(
    matrix: "csc_array",
    means: Floats,
    target: Floats,
    limits: Limits,
    strengths: Floats,
    start: Floats,
    tolerances: tuple[float, float],
) -> Path:
    """Follow a path on sparse columns, less `means` times a unit vector normal to the target.

    The second tolerance is a share of each slope's lasso.
    """
    (rows, size), means, target = matrix.shape, plain(means), plain(target)
    Csr(matrix.indptr, matrix.indices, matrix.data, size).require_width(min(rows, 2**31))
    arrays = plain(matrix.indptr, np.int64), plain(matrix.indices, np.int32), plain(matrix.data)
    fields = rows, *map(address, arrays), floats(means, len(start)), floats(target, rows)
    inputs, cost = (struct.pack("6q", *fields),), 20.0 * matrix.nnz
    return _follow(core().column_path, inputs, limits, strengths, start, tolerances, cost)


def _follow(
    kernel: Kernel,
    inputs: tuple[object, ...],
    limits: Limits,
    strengths: Floats,
    start: Floats,
    tolerances: tuple[float, float],
    cost: float,
) -> Path:
    size, count, arrays = len(start), strengths.shape[1], list(map(plain, limits))
    strengths, x = plain(strengths), np.clip(start, limits.low, limits.high)
    path = Path(np.empty((count, size)), np.empty(count, np.int64))
    fields = [size, *(floats(limit, size) for limit in arrays)]
    fields += [floats(row, count) for row in strengths]
    fields += *map(address, path), floats(x, size, written=True)
    run(kernel, (struct.pack("10q2d", *fields, *tolerances), *inputs), count, cost + 1)
    return path
