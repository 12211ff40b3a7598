"""The compiled cross-products of dense columns."""

import numpy as np

from lineal._kernels import vectors
from lineal._kernels.doubledouble import DD, UNIT, Floats
from lineal._kernels.jit import kernel
from lineal._kernels.scalars import two_sum
from lineal._kernels.tiles import (
    TILE_ROWS,
    Columns,
    Layout,
    Workspace,
    address_of,
    aligned_zeros,
    look_ahead,
    pack,
)
from lineal._kernels.vectors import LANES, VECTOR_BYTES

_TILES_PER_FLUSH = 16
# A tile is summed in order, then the tiles of a flush. The rest is shifting and weighting.
GRAM_ROUNDING = (TILE_ROWS + _TILES_PER_FLUSH + 8) * UNIT

_whole_1, _whole_2, _whole_3 = (vectors.outer_products(LANES, panels) for panels in (1, 2, 3))
_half_1, _half_2, _half_3 = (vectors.outer_products(LANES // 2, panels) for panels in (1, 2, 3))


def gram(columns: Columns, roots: Floats | None, shift: Floats, scale: Floats) -> DD:
    """ZᵀZ for Z = roots · ([1, columns] − shift) · scale."""
    work = columns.workspace(shift[1:], scale[1:])
    panels = len(work.panels)
    recent, hi, lo = aligned_zeros(3, panels * (panels + 1) // 2 * LANES**2)
    total = DD(*np.empty((2, columns.width, columns.width)))
    _gram(columns.layout, work, np.empty(0) if roots is None else roots, recent, hi, lo)
    _unfold(hi, lo, total.hi, total.lo)
    return total


@kernel()
def _gram(
    layout: Layout, work: Workspace, roots: Floats, recent: Floats, hi: Floats, lo: Floats
) -> None:
    for start in range(0, layout.rows, TILE_ROWS):
        count = min(TILE_ROWS, layout.rows - start)
        pack(layout, work, start, count, roots)
        lines = look_ahead(layout, work.ahead, start + TILE_ROWS)
        _add_products(work, len(layout.address) + 1, count, lines, recent)
        is_last = start + TILE_ROWS >= layout.rows
        if (is_last or (start // TILE_ROWS + 1) % _TILES_PER_FLUSH == 0) and not _flush(
            recent, hi, lo
        ):
            return


@kernel()
def _add_products(work: Workspace, width: int, count: int, lines: int, sums: Floats) -> None:
    """`sums` has a LANES × LANES block for each pair of panels, in the lower triangle by rows."""
    panels, pitch = address_of(work.panels), work.panels.strides[0]
    fetched = 0
    for first in range(0, len(work.panels), 3):
        for row in range(first, len(work.panels)):
            block = row * (row + 1) // 2 + first
            given = (
                panels + row * pitch,
                panels + first * pitch,
                pitch,
                count,
                address_of(sums) + block * LANES * VECTOR_BYTES,
                address_of(work.ahead) + 8 * fetched,
            )
            fetched = min(fetched + count, lines)
            across = min(row - first + 1, 3)
            if width - row * LANES > LANES // 2:
                if across == 3:
                    _whole_3(given)
                elif across == 2:
                    _whole_2(given)
                else:
                    _whole_1(given)
            elif across == 3:
                _half_3(given)
            elif across == 2:
                _half_2(given)
            else:
                _half_1(given)


@kernel()
def _flush(recent: Floats, hi: Floats, lo: Floats) -> bool:
    """Move `recent` into the compensated total. False once a NaN or infinity has come in."""
    unsound = 0
    for at in range(len(recent)):
        hi[at], error = two_sum(hi[at], recent[at])
        lo[at] += error
        recent[at] = 0.0
        unsound += error != error
    return not unsound


@kernel()
def _unfold(hi: Floats, lo: Floats, whole_hi: Floats, whole_lo: Floats) -> None:
    """From blocks to a symmetric matrix, with the column of ones moved from last to first."""
    width = len(whole_hi)
    for i in range(width):
        row = i // LANES
        start, a = (row * (row + 1) // 2 * LANES + i % LANES) * LANES, (i + 1) % width
        for j in range(i + 1):
            at, b = start + j // LANES * LANES**2 + j % LANES, j + 1 if j + 1 < width else 0
            high, low = two_sum(hi[at], lo[at])
            whole_hi[a, b] = whole_hi[b, a] = high
            whole_lo[a, b] = whole_lo[b, a] = low
