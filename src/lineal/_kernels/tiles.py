"""Reading columns where they lie, a tile of rows at a time, into panels that stay in the cache.

A panel holds LANES columns, row by row. Columns are known by address, stride and type alone, so a
matrix in either order, a frame's vectors and a selection of rows all take the same compiled code.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from lineal._kernels import vectors
from lineal._kernels.doubledouble import Floats, Integers
from lineal._kernels.jit import kernel
from lineal._kernels.vectors import LANES

TILE_ROWS = 128
_TYPES = [np.dtype(name) for name in ("float64", "float32", "int64", "int32", "uint8")]
_DOUBLE, _FLOAT, _LONG, _INT = range(4)
_LINE = 64


class Layout(NamedTuple):
    """For each column: its address, the bytes from a row to the next, its type and its size."""

    address: Integers
    stride: Integers
    kind: Integers
    size: Integers
    # How many columns from this one on lie side by side in a row, up to a panel's width.
    run: Integers
    # The rows to read, or none for all of them.
    chosen: Integers
    rows: int
    # Below this row, reading a whole vector stays within the matrix.
    safe_rows: int


class Workspace(NamedTuple):
    panels: Floats
    # A panel's shifts and scales, for each panel.
    frames: Floats
    # Columns on their way to a panel, then zeros and ones.
    scratch: Floats
    offsets: Integers
    starts: Integers
    # The cache lines of the next tile.
    ahead: Integers


class Columns:
    """The columns of a matrix, some vectors, and ones. It keeps alive what `layout` points to."""

    def __init__(self, matrix: Any, others: Sequence[Any], chosen: Integers | None = None) -> None:
        self._arrays = matrix, *others = [_readable(array) for array in (matrix, *others)]
        (rows, width), (down, across) = matrix.shape, matrix.strides
        table = np.zeros((5, width + len(others)), np.int64)
        table[:4] = np.repeat(list(map(_described, self._arrays)), [width] + [1] * len(others), 0).T
        table[0, :width] += across * np.arange(width)
        if across == matrix.itemsize and down >= width * across and matrix.dtype.kind == "f":
            table[4, :width] = np.arange(width, 0, -1).clip(max=LANES)
        count = rows if chosen is None else len(chosen)
        listed = np.empty(0, np.int64) if chosen is None else np.array(chosen, np.int64)
        self.layout = Layout._make([*table, listed, count, rows - LANES])
        self.width = table.shape[1] + 1

    def workspace(self, shift: Floats, scale: Floats) -> Workspace:
        """The column of ones is last. It is read as zeros, less a shift of −1."""
        panels = -(-self.width // LANES)
        frames = np.zeros((2, panels * LANES))
        frames[:, : self.width] = np.append(shift, -1.0), np.append(scale, 1.0)
        scratch = aligned_zeros(LANES + 2, TILE_ROWS)
        scratch[-1] = 1.0
        lines = self.width * (TILE_ROWS * 8 // _LINE + 2) + 4 * TILE_ROWS
        return Workspace(
            # The extra rows keep the panels from all falling in the same cache sets.
            aligned_zeros(panels, TILE_ROWS + LANES, LANES),
            np.ascontiguousarray(frames.reshape(2, panels, LANES).swapaxes(0, 1)),
            scratch,
            np.zeros(TILE_ROWS, np.int64),
            np.zeros(LANES, np.int64),
            np.full(lines, scratch.ctypes.data, np.int64),
        )


def _readable(array: Any) -> Any:
    if array.dtype == bool:
        return array.view(np.uint8)
    return array if is_readable(array) else array.astype(np.float64)


def is_readable(array: Any) -> bool:
    """Whether it can be read without a copy."""
    if array.dtype not in _TYPES and array.dtype != bool:
        return False
    return bool(array.flags.aligned) and min(array.strides) >= 0


def _described(array: Any) -> tuple[int, int, int, int]:
    address = array.__array_interface__["data"][0]
    return address, array.strides[0], _TYPES.index(array.dtype), array.itemsize


def aligned_zeros(*shape: int) -> Floats:
    size = int(np.prod(shape))
    memory = np.zeros(size + _LINE // 8)
    start = -memory.ctypes.data % _LINE // 8
    return memory[start : start + size].reshape(shape)


@kernel(inline="always")
def address_of(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@kernel()
def pack(layout: Layout, work: Workspace, start: int, count: int, roots: Floats) -> None:
    """Fill the panels with (values − shift) · scale · roots. No roots stand for ones."""
    panels, frames, scratch, offsets, starts, _ = work
    width, is_chosen = len(layout.address), len(layout.chosen) > 0
    factors = roots[start:] if len(roots) else scratch[LANES + 1]
    if count < TILE_ROWS:
        # A whole group of rows is read, and so a whole group of roots.
        for r in range(count):
            scratch[LANES + 1, r] = factors[r]
        factors = scratch[LANES + 1]
    last = 0
    for r in range(count):
        row = layout.chosen[start + r] if is_chosen else start + r
        offsets[r], last = row * layout.stride[0], max(last, row)
    for p in range(len(panels)):
        first, panel = p * LANES, panels[p]
        framing = address_of(frames[p]), address_of(factors), address_of(panel)
        run = layout.run[first] if first < width and last < layout.safe_rows else 0
        if run:
            rows = layout.address[first], address_of(offsets), run, count
            if layout.kind[first] == _DOUBLE:
                vectors.from_double_rows(rows + framing)
            else:
                vectors.from_float_rows(rows + framing)
            for lane in range(run, min(LANES, width - first)):
                values = _doubles(layout, first + lane, start, count, scratch[0])
                shift, scale = frames[p, 0, lane], frames[p, 1, lane]
                for r in range(count):
                    panel[r, lane] = (values[r] - shift) * scale * factors[r]
            continue
        for lane in range(LANES):
            starts[lane] = address_of(scratch[LANES])
            if first + lane < width:
                starts[lane] = address_of(
                    _doubles(layout, first + lane, start, count, scratch[lane])
                )
        vectors.from_columns((address_of(starts), -(-count // LANES), *framing))


@kernel(inline="always")
def _doubles(layout: Layout, column: int, start: int, count: int, out: Floats) -> Floats:
    """A tile of a column as contiguous float64: in place if it lies so, and otherwise in `out`."""
    kind, step = layout.kind[column], layout.stride[column]
    if kind == _DOUBLE and step == 8 and count == TILE_ROWS and not len(layout.chosen):
        return numba.carray(vectors.pointer(layout.address[column] + 8 * start), count, np.float64)  # type: ignore[no-any-return]
    _convert(
        layout.address[column], kind, step // layout.size[column], layout.chosen, start, out[:count]
    )
    return out


@kernel()
def _convert(address: int, kind: int, step: int, chosen: Integers, start: int, out: Floats) -> None:
    at = vectors.pointer(address)
    if kind == _DOUBLE:
        _copy(numba.carray(at, 2**40, np.float64), step, chosen, start, out)
    elif kind == _FLOAT:
        _copy(numba.carray(at, 2**40, np.float32), step, chosen, start, out)
    elif kind == _LONG:
        _copy(numba.carray(at, 2**40, np.int64), step, chosen, start, out)
    elif kind == _INT:
        _copy(numba.carray(at, 2**40, np.int32), step, chosen, start, out)
    else:
        _copy(numba.carray(at, 2**40, np.uint8), step, chosen, start, out)


@kernel(inline="always")
def _copy(values: Any, step: int, chosen: Integers, start: int, out: Floats) -> None:
    if len(chosen):
        for r in range(len(out)):
            out[r] = values[np.uint64(chosen[start + r] * step)]
    elif step == 1:
        for r in range(len(out)):
            out[r] = values[np.uint64(start + r)]
    else:
        for r in range(len(out)):
            out[r] = values[np.uint64((start + r) * step)]


@kernel()
def look_ahead(layout: Layout, ahead: Integers, start: int) -> int:
    """List the cache lines of the tile that begins at `start`, and return their number."""
    count, found, column = min(TILE_ROWS, layout.rows - start), 0, 0
    room = len(ahead) - TILE_ROWS
    while count > 0 and column < len(layout.address):
        address, stride, span = layout.address[column], layout.stride[column], layout.size[column]
        column += 1
        while column < len(layout.run) and layout.run[column - 1] and layout.run[column]:
            column, span = column + 1, span + layout.size[column]
        pieces = count
        if not len(layout.chosen) and stride < span + _LINE:
            pieces, span = 1, count * stride
        for piece in range(pieces):
            row = layout.chosen[start + piece] if len(layout.chosen) else start + piece
            first = address + row * stride
            lines = min((first % _LINE + span + _LINE - 1) // _LINE, room - found)
            for line in range(lines):
                ahead[np.uint64(found + line)] = first + line * _LINE
            found += lines
    return found
