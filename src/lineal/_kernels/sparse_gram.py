"""The compiled cross-products of sparse columns, in double-double."""

from typing import Any

import numpy as np

from lineal._kernels.doubledouble import DD, Floats
from lineal._kernels.jit import fma, kernel, read_only
from lineal._kernels.scalars import add_product

_BAND_VALUES = 2**19


def sparse_gram(matrix: Any, values: Floats, target: DD, weights: Floats) -> DD:
    """ZᵀWZ for Z = [1, matrix, target], where the CSR `matrix` holds `values`."""
    width = matrix.shape[1] + 2
    sums, gram = np.zeros((width, width, 2)), DD.zeros((width, width))
    arrays = matrix.indptr, matrix.indices, values, target.hi, target.lo, weights
    _sparse_gram(tuple(map(read_only, arrays)), sums, gram.hi, gram.lo)
    return gram


@kernel()
def _sparse_gram(arrays: Any, sums: Floats, hi: Floats, lo: Floats) -> None:
    indptr, indices, values, target_hi, target_lo, weights = arrays
    last = len(sums) - 1
    for row in range(len(weights)):
        weight, y_hi, y_lo = weights[row], target_hi[row], target_lo[row]
        pull_hi, pull_lo = add_product(0.0, 0.0, y_hi, y_lo, weight, 0.0)
        _add_to(sums, 0, 0, weight, 0.0, 1.0)
        _add_to(sums, 0, last, pull_hi, pull_lo, 1.0)
        sums[last, last, 0], sums[last, last, 1] = add_product(
            sums[last, last, 0], sums[last, last, 1], pull_hi, pull_lo, y_hi, y_lo
        )
        for at in range(indptr[row], indptr[row + 1]):
            _add_to(sums, 0, indices[at] + 1, weight, 0.0, values[at])
            # The target's products go to the last row, where they lie side by side.
            _add_to(sums, last, indices[at] + 1, pull_hi, pull_lo, values[at])
    # The sums are filled a band at a time, which stays in the cache.
    band, cursors = max(_BAND_VALUES // last, 1), indptr[:-1].copy()
    for edge in range(band, last + band, band):
        for row in range(len(weights)):
            at, stop = cursors[row], indptr[row + 1]
            while at < stop and indices[at] < edge:
                i, a_hi = np.uint64(indices[at] + 1), weights[row] * values[at]
                a_lo = fma(weights[row], values[at], -a_hi)
                for other in range(np.uint64(at), np.uint64(stop)):
                    _add_to(sums, i, np.uint64(indices[other] + 1), a_hi, a_lo, values[other])
                at += 1
            cursors[row] = at
    sums[1:last, last] = sums[last, 1:last]
    for j in range(last + 1):
        for k in range(j, last + 1):
            hi[j, k] = hi[k, j] = sums[j, k, 0]
            lo[j, k] = lo[k, j] = sums[j, k, 1]


@kernel(inline="always")
def _add_to(sums: Floats, i: Any, j: Any, a_hi: float, a_lo: float, b: float) -> None:
    sums[i, j, 0], sums[i, j, 1] = add_product(sums[i, j, 0], sums[i, j, 1], a_hi, a_lo, b, 0.0)
