"""Products of dense columns, which are read where they lie, in any layout and type."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lineal._native.doubledouble import DD, UNIT, Floats, Integers
from lineal._native.library import KINDS, address, core, floats, plain, row_numbers, run

_TILE_ROWS = 128
# A tile is summed in order, then the 16 tiles of a flush. The rest is shifting and weighting.
GRAM_ROUNDING = (_TILE_ROWS + 16 + 8) * UNIT


class Columns:
    """Ones, the columns of a matrix, and some vectors: all their rows, or the `chosen` ones."""

    def __init__(self, matrix: Any, vectors: Sequence[Any], chosen: Integers | None = None) -> None:
        if matrix.ndim != 2 or any(vector.shape != matrix.shape[:1] for vector in vectors):
            raise ValueError("A kernel needs a matrix, and vectors as long as it.")
        # These stay alive for as long as `layout` points to them.
        self._arrays = [a if is_readable(a) else a.astype(np.float64) for a in (matrix, *vectors)]
        self._chosen = None if chosen is None else row_numbers(chosen, len(matrix))
        self.rows = len(matrix if chosen is None else chosen)
        self.width = 1 + matrix.shape[1] + len(vectors)
        listed = 0 if chosen is None else address(self._chosen)
        fields = [self.rows, self.width, listed, matrix.shape[1], self._arrays[0].strides[1]]
        for array in self._arrays:
            fields += address(array), array.strides[0], KINDS[array.dtype]
        self.layout = struct.pack(f"{len(fields)}q", *fields)


def is_readable(array: Any) -> bool:
    """Whether it can be read without a copy."""
    return array.dtype in KINDS and array.flags.aligned and min(array.strides) >= 0


def choose_scaling(
    columns: Columns, roots: Floats | None, step: int
) -> tuple[Floats, Integers] | None:
    """A shift and an exponent for each column, from every `step`th row. None unless finite."""
    width, roots = columns.width, None if roots is None else plain(roots)
    if step < 1 or not columns.rows:
        raise ValueError("A kernel needs a step from 1 up, and a row.")
    shift, exponent = np.zeros(width), np.zeros(width, np.int64)
    arguments = columns.layout, floats(roots, columns.rows), step, address(shift), address(exponent)
    is_finite = run(core().choose_scaling, arguments, width - 1, 5 * columns.rows / step)
    return (shift, exponent) if is_finite else None


def gram(columns: Columns, roots: Floats | None, shift: Floats, scale: Floats) -> DD:
    """ZᵀZ for Z = roots · (columns − shift) · scale; all NaN if any of it is not finite."""
    roots = None if roots is None else plain(roots)
    return _gram(core().gram, columns, (floats(roots, columns.rows),), shift, scale, 0.03)


def precise_gram(
    columns: Columns, weights: Floats | None, shift: Floats, scale: Floats, unit: float = 1.0
) -> DD:
    """The same to `HIGH_ROUNDING`, with roots of unit · √weights. Scales are powers of two."""
    weights = None if weights is None else plain(weights)
    weighting = floats(weights, columns.rows), unit
    return _gram(core().precise_gram, columns, weighting, shift, scale, 0.2)


def _gram(
    kernel: Any, columns: Columns, weighting: Any, shift: Floats, scale: Floats, cost: float
) -> DD:
    width, shift, scale = columns.width, plain(shift), plain(scale)
    hi, lo = np.empty((width, width)), np.empty((width, width))
    frame = floats(shift, width), floats(scale, width)
    arguments = columns.layout, *weighting, *frame, address(hi), address(lo)
    if not run(kernel, arguments, columns.rows, width * (width * cost + 2), _TILE_ROWS):
        hi[:] = lo[:] = np.nan
    return DD(hi, lo)


def residual_products(
    columns: Columns, shift: Floats, scale: Floats, slopes: Floats, weights: Any, residuals: DD
) -> DD:
    """With Z = (columns − shift) · scale, a row Zᵀ·W·r for each row v of `slopes`.

    r is Z·v plus a row of `residuals`, which then holds it. They may have no columns, for zeros.
    `weights` may be one number. Scales are powers of two.
    """
    count, rows, width = len(slopes), columns.rows, columns.width
    shift, scale, slopes = plain(shift), plain(scale), plain(slopes)
    weights, weight = (plain(weights), 1.0) if np.ndim(weights) else (None, float(weights))
    given = (residuals.hi, residuals.lo) if residuals.hi.size else (None, None)
    products = DD.zeros((count, width))
    arguments = (
        *(columns.layout, floats(shift, width), floats(scale, width)),
        *(floats(slopes, count, width), count, floats(weights, rows), weight),
        *(floats(part, count, rows, written=True) for part in given),
        *(address(products.hi), address(products.lo)),
    )
    run(core().residual_products, arguments, rows, 2 * width * (count + 1), _TILE_ROWS)
    return products
