"""The compiled cross-products of dense columns."""

import numpy as np

from lineal._kernels import vectors
from lineal._kernels.doubledouble import DD, UNIT, Floats
from lineal._kernels.jit import lean_kernel
from lineal._kernels.scalars import add_product, two_sum
from lineal._kernels.tiles import (
    BURST,
    PITCH,
    TILE_ROWS,
    Columns,
    Layout,
    Workspace,
    address_of,
    aligned_zeros,
    look_ahead,
    pack_columns,
    pack_panels,
)
from lineal._kernels.vectors import LANES, STEP_ROWS, VECTOR_BYTES

_TILES_PER_FLUSH = 16
# A tile is summed in order, then the tiles of a flush. The rest is shifting and weighting.
GRAM_ROUNDING = (TILE_ROWS + _TILES_PER_FLUSH + 8) * UNIT

# Up to this width, dot products of columns win: they waste nothing on the diagonal or on padding.
_NARROW = 27
# This many panels, a multiple of three, stay in the second-level cache while the others pass by.
_BAND = 240 // LANES

_diagonal, _block = vectors.dot_products(is_diagonal=True), vectors.dot_products(is_diagonal=False)


def gram(columns: Columns, roots: Floats | None, shift: Floats, scale: Floats) -> DD:
    """ZᵀZ for Z = roots · ([1, columns] − shift) · scale; all NaN if any of it is not finite."""
    work = columns.workspace(shift[1:], scale[1:])
    is_narrow = columns.width <= _NARROW
    side, size = (3, 9 * LANES) if is_narrow else (LANES, LANES**2)
    count = -(-columns.width // side)
    sums = aligned_zeros(3, count * (count + 1) // 2 * size)
    accumulate = _narrow_gram if is_narrow else _wide_gram
    if not accumulate(columns.layout, work, np.empty(0) if roots is None else roots, sums):
        sums[:] = np.nan
    total = DD(np.empty((columns.width,) * 2), np.empty((columns.width,) * 2))
    _unfold(sums[1], sums[2], side, size // side**2, total.hi, total.lo)
    return total


@lean_kernel
def _narrow_gram(layout: Layout, work: Workspace, roots: Floats, sums: Floats) -> bool:
    """`sums` has a vector for each entry of each 3 × 3 block, in the lower triangle by rows."""
    tile, pitch, groups = address_of(work.tile), 8 * PITCH, TILE_ROWS // LANES
    blocks = len(layout.address) // 3 + 1
    steps = groups * blocks * (blocks + 1) // 2
    early = BURST * len(work.tile)
    for start in range(0, layout.rows, TILE_ROWS):
        lines = look_ahead(layout, work.ahead, start + 2 * TILE_ROWS)
        pack_columns(layout, work, start, min(TILE_ROWS, layout.rows - start), roots)
        rate, step = 256 * max(lines - early, 0) // steps, 0
        block = address_of(sums)
        for i in range(0, len(layout.address) + 1, 3):
            for j in range(0, i + 1, 3):
                ahead = address_of(work.ahead) + 8 * (early + step * rate // 256)
                given = tile + i * pitch, tile + j * pitch, pitch, groups, block, ahead, rate
                if i == j:
                    _diagonal(given)
                else:
                    _block(given)
                block += 9 * VECTOR_BYTES
                step += groups
        # Each lane then has summed TILE_ROWS products.
        if _is_due(layout, start, LANES) and not _flush(sums[0], sums[1], sums[2]):
            return False
    return True


@lean_kernel
def _wide_gram(layout: Layout, work: Workspace, roots: Floats, sums: Floats) -> bool:
    for start in range(0, layout.rows, TILE_ROWS):
        count = min(TILE_ROWS, layout.rows - start)
        pack_panels(layout, work, start, count, roots)
        lines = look_ahead(layout, work.ahead, start + TILE_ROWS)
        _add_products(work, len(layout.address) + 1, count, lines, sums[0])
        if _is_due(layout, start, _TILES_PER_FLUSH) and not _flush(sums[0], sums[1], sums[2]):
            return False
    return True


@lean_kernel
def _is_due(layout: Layout, start: int, tiles: int) -> bool:
    return start + TILE_ROWS >= layout.rows or (start // TILE_ROWS + 1) % tiles == 0


@lean_kernel
def _add_products(work: Workspace, width: int, count: int, lines: int, sums: Floats) -> None:
    """`sums` has a LANES × LANES block for each pair of panels, in the lower triangle by rows."""
    tile, pitch, panels = address_of(work.tile), work.tile.strides[0], len(work.tile)
    calls, steps = 0, -(-count // STEP_ROWS)  # the panels hold zeros beyond `count`
    for first in range(0, panels, 3):
        calls += panels - first
    # The next tile's lines are fetched at an even rate, or the latest would wait for the others.
    rate, step = 256 * lines // (calls * steps), 0
    for band in range(0, panels, _BAND):
        end = min(band + _BAND, panels)
        for first in range(0, end, 3):
            for row in range(max(first, band), end):
                shape = min((width - row * LANES + 1) // 2 * 2, LANES), min(row - first + 1, 3)
                factors = tile + row * pitch, tile + first * pitch, pitch, steps
                block = address_of(sums) + (row * (row + 1) // 2 + first) * LANES * VECTOR_BYTES
                ahead = address_of(work.ahead) + 8 * (step * rate // 256)
                vectors.outer_products((*shape, *factors, block, ahead, rate))
                step += steps


@lean_kernel
def _flush(recent: Floats, hi: Floats, lo: Floats) -> bool:
    """Move `recent` into the compensated total. False once a NaN or infinity has come in."""
    unsound = 0
    for at in range(len(recent)):
        hi[at], error = two_sum(hi[at], recent[at])
        lo[at] += error
        recent[at] = 0.0
        unsound += error != error
    return not unsound


@lean_kernel
def _unfold(
    hi: Floats, lo: Floats, side: int, depth: int, whole_hi: Floats, whole_lo: Floats
) -> None:
    """From blocks to a symmetric matrix, with the column of ones moved from last to first."""
    width = len(whole_hi)
    for i in range(width):
        row, a = i // side, (i + 1) % width
        for block in range(row + 1):
            start = ((row * (row + 1) // 2 + block) * side + i % side) * side - block * side
            for j in range(block * side, min(block * side + side, i + 1)):
                high = low = 0.0
                for at in range((start + j) * depth, (start + j + 1) * depth):
                    high, low = add_product(high, low, hi[at], lo[at], 1.0, 0.0)
                b = j + 1 if j + 1 < width else 0
                whole_hi[a, b] = whole_hi[b, a] = high
                whole_lo[a, b] = whole_lo[b, a] = low
