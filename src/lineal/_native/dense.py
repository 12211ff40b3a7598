"""Products of dense columns, which are read where they lie, in any layout and type."""

import struct
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from lineal._native.doubledouble import DD, UNIT, Floats, Integers
from lineal._native.library import KINDS, Kernel, address, core, floats, plain, row_numbers, run

TILE_ROWS = 128
# A tile is summed in order, then the 16 tiles of a flush. The rest is shifting and weighting.
GRAM_ROUNDING = (TILE_ROWS + 16 + 8) * UNIT


class Columns:
    """A kernel's view of ones, a matrix and more vectors: all their rows, or the `chosen` ones."""

    # If set, `gram` widens these by the vectors' values as it reads them. See `extremes.py`.
    extremes: Floats | None = None

    def __init__(
        self, matrix: np.ndarray, vectors: Sequence[np.ndarray], chosen: Integers | None = None
    ) -> None:
        if matrix.ndim != 2 or any(len(v) != len(matrix) or v.ndim > 2 for v in vectors):
            raise ValueError("A kernel needs a matrix, and vectors as long as it.")
        # These stay alive for as long as `layout` points to them.
        self._arrays = [a if is_readable(a) else a.astype(np.float64) for a in (matrix, *vectors)]
        self._chosen = None if chosen is None else row_numbers(chosen, len(matrix))
        self.rows = len(matrix if chosen is None else chosen)
        (first, *others), places = self._arrays, list[int]()
        self.vectors = others
        for array in others:
            start, rest = address(array), (array.strides[0], KINDS[array.dtype])
            if array.ndim == 1:
                places += start, *rest
                continue
            for at in range(array.shape[1]):
                places += start + at * array.strides[1], *rest
        self.width = 1 + matrix.shape[1] + len(places) // 3
        listed = 0 if self._chosen is None else address(self._chosen)
        fields = [self.rows, self.width, listed, matrix.shape[1], first.strides[1]]
        fields += address(first), first.strides[0], KINDS[first.dtype], *places
        self.layout = struct.pack(f"{len(fields)}q", *fields)


def is_readable(array: np.ndarray) -> bool:
    """Tell whether a kernel can read the array without a copy."""
    return array.dtype in KINDS and array.flags.aligned and min(array.strides) >= 0


def choose_scaling(
    columns: Columns, roots: Floats | None, step: int
) -> tuple[Floats, Integers] | None:
    """Choose each column's shift and exponent from every `step`th row. None unless finite."""
    width, roots = columns.width, None if roots is None else plain(roots)
    if step < 1 or not columns.rows:
        raise ValueError("A kernel needs a step from 1 up, and a row.")
    shift, exponent = np.zeros(width), np.zeros(width, np.int64)
    arguments = columns.layout, floats(roots, columns.rows), step, address(shift), address(exponent)
    is_finite = run(core().choose_scaling, arguments, width - 1, 5 * columns.rows / step)
    return (shift, exponent) if is_finite else None


def gram(
    columns: Columns,
    roots: Floats | None,
    shift: Floats,
    scale: Floats,
    shares: int = 1,
    mapper: Callable[..., Iterable[bool]] = map,
) -> DD:
    """Return ZᵀZ for Z = roots · (columns − shift) · scale; all NaN if any of it is not finite.

    `mapper` may do the `shares` of the result at once. Their number changes no bit.
    """
    roots = None if roots is None else plain(roots)
    # Only the last share reads every column.
    extremes = [*[0] * (shares - 1), floats(columns.extremes, 3, columns.width + 8, written=True)]
    settings = [(floats(roots, columns.rows), at, shares, extremes[at]) for at in range(shares)]
    return _gram(core().gram, columns, settings, shift, scale, 0.03 / shares, mapper)


def precise_gram(
    columns: Columns, weights: Floats | None, shift: Floats, scale: Floats, unit: float = 1.0
) -> DD:
    """Return `gram` to `HIGH_ROUNDING`, with roots unit · √weights. Scales are powers of two."""
    weights = None if weights is None else plain(weights)
    weighting = floats(weights, columns.rows), unit
    return _gram(core().precise_gram, columns, [weighting], shift, scale, 0.2, map)


def _gram(
    kernel: Kernel,
    columns: Columns,
    settings: Sequence[Sequence[object]],
    shift: Floats,
    scale: Floats,
    cost: float,
    mapper: Callable[..., Iterable[bool]],
) -> DD:
    width, shift, scale = columns.width, plain(shift), plain(scale)
    hi, lo = np.empty((width, width)), np.zeros((width, width))

    def is_finite(setting: Sequence[object]) -> bool:
        frame = floats(shift, width), floats(scale, width)
        arguments = columns.layout, *setting, *frame, address(hi), address(lo)
        return run(kernel, arguments, columns.rows, width * (width * cost + 2), TILE_ROWS)

    if not all(list(mapper(is_finite, settings))):
        hi[:] = lo[:] = np.nan
    return DD(hi, lo)


def residual_products(
    columns: Columns,
    shift: Floats,
    scale: Floats,
    slopes: Floats,
    weights: Floats | float,
    residuals: DD,
) -> DD:
    """Return a row Zᵀ·W·r for each row v of `slopes`, with Z = (columns − shift) · scale.

    r is Z·v plus a row of `residuals`, which then holds it. They may have no columns, for zeros.
    `weights` may be one number. Scales are powers of two.
    """
    count, rows, width = len(slopes), columns.rows, columns.width
    shift, scale, slopes = plain(shift), plain(scale), plain(slopes)
    by_row, weight = (plain(weights), 1.0) if np.ndim(weights) else (None, float(weights))
    parts = (residuals.hi, residuals.lo) if residuals.hi.size else (None, None)
    products = DD.zeros((count, width))
    arguments = (
        *(columns.layout, floats(shift, width), floats(scale, width)),
        *(floats(slopes, count, width), count, floats(by_row, rows), weight),
        *(floats(part, count, rows, written=True) for part in parts),
        *(address(products.hi), address(products.lo)),
    )
    run(core().residual_products, arguments, rows, 2 * width * (count + 1), TILE_ROWS)
    return products
