"""Compiled cross-products, for large inputs."""

from typing import Any

import numpy as np

from lineal._kernels.doubledouble import DD, UNIT, Floats
from lineal._kernels.jit import fma, kernel, read_only

_TILE = 256
# Rows of a tile lie this far apart, so that they do not all fall in one cache set.
_PITCH = _TILE + 8
_TILES_PER_FLUSH = 16
_LANES = 64
_BAND_VALUES = 2**19

# A tile is summed in at least two vector lanes; the rest is shifting, weighting and flushing.
GRAM_ROUNDING = (_TILE // 2 + _TILES_PER_FLUSH + 8) * UNIT


def gram(matrix: Any, target: Any, root_weights: Floats | None, shift: Floats, scale: Floats) -> DD:
    """ZᵀZ for Z = root_weights · ([1, matrix, target] − shift) · scale."""
    width = len(shift)
    padded = -(-width // 3) * 3
    memory = np.zeros(padded * _PITCH + 8)
    aligned = -memory.ctypes.data % 64 // 8
    tile = memory[aligned : aligned + padded * _PITCH].reshape(padded, _PITCH)
    hi, lo, recent = np.zeros((3, padded, padded))
    target = np.ascontiguousarray(target, dtype=np.float64)
    roots = np.empty(0) if root_weights is None else root_weights
    _gram(read_only(matrix), read_only(target), roots, shift, scale, tile, recent, hi, lo)
    upper = np.triu(np.ones((width, width), dtype=bool))
    hi, lo = hi[:width, :width], lo[:width, :width]
    return DD.of(np.where(upper, hi, hi.T)) + np.where(upper, lo, lo.T)


@kernel()
def _gram(
    matrix: Any,
    target: Floats,
    roots: Floats,
    shift: Floats,
    scale: Floats,
    tile: Floats,
    recent: Floats,
    hi: Floats,
    lo: Floats,
) -> None:
    rows, columns = matrix.shape
    for r in range(_TILE):
        tile[0, r] = 1.0
    for start in range(0, rows, _TILE):
        count = min(_TILE, rows - start)
        _transpose(matrix, start, count, shift, scale, tile)
        last, values = tile[columns + 1], target[start : start + count]
        centre, factor = shift[columns + 1], scale[columns + 1]
        for r in range(count):
            last[r] = (values[r] - centre) * factor
        if len(roots):
            weights = roots[start : start + count]
            for r in range(count):
                tile[0, r] = weights[r]
            for j in range(1, columns + 2):
                for r in range(count):
                    tile[j, r] *= weights[r]
        if count < _TILE:
            for j in range(columns + 2):
                for r in range(count, _TILE):
                    tile[j, r] = 0.0
        _add_products(tile, recent)
        finished = start + _TILE >= rows or (start // _TILE + 1) % _TILES_PER_FLUSH == 0
        if finished and not _flush(recent, hi, lo):
            return


@kernel(inline="always")
def _transpose(
    matrix: Any, start: int, count: int, shift: Floats, scale: Floats, tile: Floats
) -> None:
    block = matrix[start : start + count]
    # Follow the matrix's memory order: four rows at a time, or one column at a time.
    by_rows = count // 4 * 4 if abs(block.strides[0]) > abs(block.strides[1]) else 0
    for quad in range(by_rows // 4):
        r = 4 * quad
        for j in range(block.shape[1]):
            centre, factor = shift[j + 1], scale[j + 1]
            tile[j + 1, r] = (block[r, j] - centre) * factor
            tile[j + 1, r + 1] = (block[r + 1, j] - centre) * factor
            tile[j + 1, r + 2] = (block[r + 2, j] - centre) * factor
            tile[j + 1, r + 3] = (block[r + 3, j] - centre) * factor
    if by_rows < count:
        for j in range(block.shape[1]):
            centre, factor = shift[j + 1], scale[j + 1]
            for r in range(count):
                tile[j + 1, r] = (block[r, j] - centre) * factor


@kernel(fastmath={"reassoc", "contract"})
def _add_products(tile: Floats, total: Floats) -> None:
    """Add the upper triangle of tile @ tile.T, nine dot products at a time in registers."""
    for i in range(0, len(tile), 3):
        a0, a1, a2 = tile[i], tile[i + 1], tile[i + 2]
        for j in range(i, len(tile), 3):
            b0, b1, b2 = tile[j], tile[j + 1], tile[j + 2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for r in range(_TILE):
                s00 += a0[r] * b0[r]
                s01 += a0[r] * b1[r]
                s02 += a0[r] * b2[r]
                s10 += a1[r] * b0[r]
                s11 += a1[r] * b1[r]
                s12 += a1[r] * b2[r]
                s20 += a2[r] * b0[r]
                s21 += a2[r] * b1[r]
                s22 += a2[r] * b2[r]
            total[i, j] += s00
            total[i, j + 1] += s01
            total[i, j + 2] += s02
            total[i + 1, j] += s10
            total[i + 1, j + 1] += s11
            total[i + 1, j + 2] += s12
            total[i + 2, j] += s20
            total[i + 2, j + 1] += s21
            total[i + 2, j + 2] += s22


@kernel()
def _flush(recent: Floats, hi: Floats, lo: Floats) -> bool:
    """Move `recent` into the compensated total. False once a NaN or infinity has come in."""
    trace = 0.0
    for i in range(len(recent)):
        trace += recent[i, i]
        for j in range(len(recent)):
            hi[i, j], error = _two_sum(hi[i, j], recent[i, j])
            lo[i, j] += error
            recent[i, j] = 0.0
    return bool(np.isfinite(trace))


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
        pull_hi, pull_lo = _add_product(0.0, 0.0, y_hi, y_lo, weight, 0.0)
        _add_to(sums, 0, 0, weight, 0.0, 1.0)
        _add_to(sums, 0, last, pull_hi, pull_lo, 1.0)
        sums[last, last, 0], sums[last, last, 1] = _add_product(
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
    sums[i, j, 0], sums[i, j, 1] = _add_product(sums[i, j, 0], sums[i, j, 1], a_hi, a_lo, b, 0.0)


def residual_products(
    columns: Floats, shift: Floats, scale: Floats, vector: Floats, weights: Floats, residual: DD
) -> DD:
    """With Z = (columns.T − shift) · scale: add Z @ vector to `residual`, return Zᵀ W residual."""
    lanes = DD.zeros((len(columns), _LANES))
    scratch = np.empty((2 * len(columns) + 2, _LANES))
    _residual_products(
        columns,
        shift,
        scale,
        vector,
        weights,
        residual.hi,
        residual.lo,
        lanes.hi,
        lanes.lo,
        scratch,
    )
    return lanes.T.sum()


@kernel()
def _residual_products(
    columns: Floats,
    shift: Floats,
    scale: Floats,
    vector: Floats,
    weights: Floats,
    residual_hi: Floats,
    residual_lo: Floats,
    lanes_hi: Floats,
    lanes_lo: Floats,
    scratch: Floats,
) -> None:
    width, rows = columns.shape
    weighted_hi, weighted_lo = scratch[2 * width], scratch[2 * width + 1]
    for start in range(0, rows, _LANES):
        count = min(_LANES, rows - start)
        hi, lo = residual_hi[start : start + count], residual_lo[start : start + count]
        for j in range(width):
            values, z_hi, z_lo = columns[j, start : start + count], scratch[j], scratch[width + j]
            centre, factor, slope = shift[j], scale[j], vector[j]
            for r in range(count):
                high, low = _two_sum(values[r], -centre)
                z_hi[r], z_lo[r] = high * factor, low * factor
            for r in range(count):
                hi[r], lo[r] = _add_product(hi[r], lo[r], z_hi[r], z_lo[r], slope, 0.0)
        for r in range(count):
            weighted_hi[r], weighted_lo[r] = _add_product(
                0.0, 0.0, hi[r], lo[r], weights[start + r], 0.0
            )
        for j in range(width):
            z_hi, z_lo, sum_hi, sum_lo = scratch[j], scratch[width + j], lanes_hi[j], lanes_lo[j]
            for r in range(count):
                sum_hi[r], sum_lo[r] = _add_product(
                    sum_hi[r], sum_lo[r], z_hi[r], z_lo[r], weighted_hi[r], weighted_lo[r]
                )


@kernel()
def _add_product(
    hi: float, lo: float, a_hi: float, a_lo: float, b_hi: float, b_lo: float
) -> tuple[float, float]:
    """(hi + lo) + a · b in double-double."""
    product = a_hi * b_hi
    small = fma(a_lo, b_hi, fma(a_hi, b_lo, fma(a_hi, b_hi, -product)))
    large, error = _two_sum(hi, product)
    small += lo + error
    total = large + small
    return total, small - (total - large)


@kernel()
def _two_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)
