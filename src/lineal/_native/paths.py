"""Coordinate descent along a path of penalties, for columns and a target of length 1 or 0."""

import struct
from typing import Any, NamedTuple

import numpy as np

from lineal._native.doubledouble import Floats, Integers
from lineal._native.library import address, core, floats, plain, run
from lineal._native.sparse import Csr


class Limits(NamedTuple):
    """For each slope: what multiplies the lasso and the ridge, and its bounds."""

    lasso: Floats
    ridge: Floats
    low: Floats
    high: Floats

    def at(self, columns: Any) -> "Limits":
        return Limits(*(own[columns] for own in self))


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
    """`strengths` has a row of lassos and one of ridges."""
    size, matrix, products = len(start), plain(matrix), plain(products)
    given = floats(matrix, size, size), floats(products, size)
    return _follow(
        core().gram_path, given, limits, strengths, start, (tolerance, 0.0), 5.0 * size**2
    )


def column_path(
    matrix: Any,
    means: Floats,
    target: Floats,
    limits: Limits,
    strengths: Floats,
    start: Floats,
    tolerances: tuple[float, float],
) -> Path:
    """For a CSC matrix, less `means` times a unit vector at right angles to the target.

    The second tolerance is a share of each slope's lasso.
    """
    (rows, size), means, target = matrix.shape, plain(means), plain(target)
    Csr(matrix.indptr, matrix.indices, matrix.data, size).require_width(min(rows, 2**31))
    arrays = plain(matrix.indptr, np.int64), plain(matrix.indices, np.int32), plain(matrix.data)
    fields = rows, *map(address, arrays), floats(means, len(start)), floats(target, rows)
    given = (struct.pack("6q", *fields),)
    return _follow(
        core().column_path, given, limits, strengths, start, tolerances, 20.0 * matrix.nnz
    )


def _follow(
    kernel: Any,
    given: tuple[Any, ...],
    limits: Limits,
    strengths: Floats,
    start: Floats,
    tolerances: tuple[float, float],
    cost: float,
) -> Path:
    size, count, arrays = len(start), strengths.shape[1], list(map(plain, limits))
    strengths, x = plain(strengths), np.clip(start, limits.low, limits.high)
    found = Path(np.empty((count, size)), np.empty(count, np.int64))
    fields = (
        *(size, *(floats(own, size) for own in arrays), *(floats(own, count) for own in strengths)),
        *(*map(address, found), floats(x, size, written=True), *tolerances),
    )
    run(kernel, (struct.pack("10q2d", *fields), *given), count, cost + 1)
    return found
