"""The compiled products of refinement: Zᵀ·W·Z·v in double-double, from the columns themselves."""

import numpy as np

from lineal._kernels import vectors
from lineal._kernels.doubledouble import DD, Floats
from lineal._kernels.jit import kernel, lean_kernel, use_widest_vectors
from lineal._kernels.scalars import add_product, two_sum
from lineal._kernels.tiles import (
    PITCH,
    TILE_ROWS,
    Columns,
    Layout,
    Workspace,
    aligned_zeros,
    look_ahead,
    pack_columns,
)

# Independent sums for each column, which the processor works on at once.
_SUMS = 32


def residual_products(
    columns: Columns, shift: Floats, scale: Floats, slopes: Floats, weights: Floats, residuals: DD
) -> DD:
    """With Z = ([1, columns] − shift) · scale, a row Zᵀ·W·r for each row v of `slopes`.

    r is Z·v plus a row of `residuals`, which then holds it. They may have no columns, for zeros.
    `weights` may be one number.
    """
    work = columns.workspace(np.zeros(columns.width - 1), np.ones(columns.width - 1))
    shifted = work.tile.reshape(-1, PITCH), aligned_zeros(columns.width, PITCH)
    sums = aligned_zeros(2, len(slopes), columns.width, _SUMS)
    # The tiles have the column of ones last.
    shift, scale, slopes = (np.roll(values, -1, -1) for values in (shift, scale, slopes))
    weights = weights if np.ndim(weights) else np.full(TILE_ROWS, weights)
    given = shift, scale, slopes, weights, residuals.hi, residuals.lo
    _products(columns.layout, work, *given, shifted, sums, aligned_zeros(2, TILE_ROWS))
    return DD(*np.roll(sums, 1, 2).transpose(0, 3, 1, 2)).sum()


@lean_kernel
def _products(
    layout: Layout,
    work: Workspace,
    shift: Floats,
    scale: Floats,
    slopes: Floats,
    weights: Floats,
    all_hi: Floats,
    all_lo: Floats,
    shifted: tuple[Floats, Floats],
    sums: Floats,
    residual: Floats,
) -> None:
    use_widest_vectors()
    hi, lo, width = residual[0], residual[1], len(shift)
    turn = 0
    for start in range(0, layout.rows, TILE_ROWS):
        count = min(TILE_ROWS, layout.rows - start)
        pack_columns(layout, work, start, count, shift[:0])
        lines = look_ahead(layout, work.ahead, start + TILE_ROWS)
        # The next tile is fetched evenly over as many turns as the last one took.
        share, turn = lines // max(turn, width) + 1, 0
        for j in range(width):
            _shift(shifted[0][j], shifted[1][j], shift[j], scale[j])
            turn = _fetch(work, lines, share, turn)
        for v in range(len(slopes)):
            hi[:], lo[:] = 0.0, 0.0
            for r in range(count if all_hi.size else 0):
                hi[r], lo[r] = all_hi[v, start + r], all_lo[v, start + r]
            for j in range(width):
                if slopes[v, j]:
                    _add_multiple(hi, lo, shifted[0][j], shifted[1][j], slopes[v, j])
                    turn = _fetch(work, lines, share, turn)
            for r in range(count if all_hi.size else 0):
                all_hi[v, start + r], all_lo[v, start + r] = hi[r], lo[r]
            hi[count:], lo[count:] = 0.0, 0.0
            if _weigh(hi, lo, weights[start % len(weights) :][:count]):
                for j in range(width):
                    _add_dot(sums[0, v, j], sums[1, v, j], shifted[0][j], shifted[1][j], hi, lo)
                    turn = _fetch(work, lines, share, turn)


@kernel(inline="always")
def _fetch(work: Workspace, lines: int, share: int, turn: int) -> int:
    for line in range(turn * share, min((turn + 1) * share, lines)):
        vectors.prefetch(work.ahead[np.uint64(line)])
    return turn + 1


@kernel(inline="always")
def _shift(hi: Floats, lo: Floats, shift: float, scale: float) -> None:
    for r in range(TILE_ROWS):
        high, low = two_sum(hi[r], -shift)
        hi[r], lo[r] = high * scale, low * scale


@kernel(inline="always")
def _add_multiple(hi: Floats, lo: Floats, z_hi: Floats, z_lo: Floats, slope: float) -> None:
    for r in range(TILE_ROWS):
        hi[r], lo[r] = add_product(hi[r], lo[r], z_hi[r], z_lo[r], slope, 0.0)


@kernel(inline="always")
def _weigh(hi: Floats, lo: Floats, weights: Floats) -> bool:
    """False if all are zero, as the residuals of a full set of dummies are."""
    nonzero = 0
    for r in range(len(weights)):
        hi[r], lo[r] = add_product(0.0, 0.0, hi[r], lo[r], weights[r], 0.0)
        nonzero += hi[r] != 0
    return nonzero > 0


@kernel(inline="always")
def _add_dot(
    hi: Floats, lo: Floats, a_hi: Floats, a_lo: Floats, b_hi: Floats, b_lo: Floats
) -> None:
    for start in range(0, TILE_ROWS, _SUMS):
        for lane in range(len(hi)):
            r = np.uint64(start + lane)
            hi[lane], lo[lane] = add_product(hi[lane], lo[lane], a_hi[r], a_lo[r], b_hi[r], b_lo[r])
