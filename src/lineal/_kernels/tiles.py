"""Reading columns where they lie, a tile of rows at a time, into a buffer that stays in the cache.

Columns are known by address, stride and type alone, so a matrix in either order, a frame's vectors
and a selection of rows all take the same compiled code. A panel is LANES columns, row by row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lineal._kernels import vectors
from lineal._kernels.doubledouble import Floats, Integers
from lineal._kernels.jit import kernel, lean_kernel
from lineal._kernels.vectors import LANES, LINE

TILE_ROWS = 128
# As many cache lines as a core can wait for at once. Packing fetches this many for each panel.
BURST = 24
# The extra rows keep columns and panels from all falling in the same cache sets.
PITCH = TILE_ROWS + 8
_GROUPS, _ZEROS, _ROOTS = TILE_ROWS // LANES, LANES, LANES + 1
_TYPES = [np.dtype(name) for name in ("float64", "float32", "int64", "int32", "int8")]
_DOUBLE, _FLOAT, _LONG, _INT = range(4)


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
    # For each LANES columns: a panel, or the columns one after another.
    tile: Floats
    # A panel's shifts and scales, for each panel.
    frames: Floats
    # Columns on their way to a panel, then zeros and the roots of the weights.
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
        scratch[_ROOTS] = 1.0
        lines = self.width * (TILE_ROWS * 8 // LINE + 2) + 4 * TILE_ROWS
        return Workspace(
            # A block of three columns may reach beyond the last.
            aligned_zeros(panels + 1, PITCH * LANES)[:-1],
            np.ascontiguousarray(frames.reshape(2, panels, LANES).swapaxes(0, 1)),
            scratch,
            np.zeros(TILE_ROWS, np.int64),
            np.zeros(LANES, np.int64),
            np.full(lines, scratch.ctypes.data, np.int64),
        )


def _readable(array: Any) -> Any:
    if array.dtype == bool:
        return array.view(np.int8)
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
    memory = np.zeros(size + LINE // 8)
    start = -memory.ctypes.data % LINE // 8
    return memory[start : start + size].reshape(shape)


@kernel(inline="always")
def address_of(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@lean_kernel
def pack_panels(layout: Layout, work: Workspace, start: int, count: int, roots: Floats) -> None:
    """Fill the panels with (values − shift) · scale · roots. No roots stand for ones."""
    tile, frames, scratch, offsets, starts, _ = work
    factors, has_runs = _begin(layout, work, start, count, roots)
    width = len(layout.address)
    for p in range(len(tile)):
        first, panel = p * LANES, tile[p]
        framing = address_of(frames[p]), address_of(factors), address_of(panel)
        run = layout.run[first] if has_runs and first < width else 0
        if run:
            rows = layout.address[first], address_of(offsets), run, count
            if layout.kind[first] == _DOUBLE:
                vectors.from_double_rows(rows + framing)
            else:
                vectors.from_float_rows(rows + framing)
            for lane in range(run, min(LANES, width - first)):
                at = _doubles(layout, first + lane, start, count, scratch[0])
                values = vectors.pointer(at, np.float64)
                shift, scale = frames[p, 0, lane], frames[p, 1, lane]
                for r in range(count):
                    panel[r * LANES + lane] = (values[r] - shift) * scale * factors[r]
            continue
        for lane in range(LANES):
            starts[lane] = address_of(scratch[_ZEROS])
            if first + lane < width:
                starts[lane] = _doubles(layout, first + lane, start, count, scratch[lane])
        vectors.from_columns((address_of(starts), _GROUPS, *framing))


@lean_kernel
def pack_columns(layout: Layout, work: Workspace, start: int, count: int, roots: Floats) -> None:
    """The same values column by column, `PITCH` apart, with zeros beyond `count`."""
    tile, frames, scratch, offsets, _, _ = work
    factors, has_runs = _begin(layout, work, start, count, roots)
    width, pitch = len(layout.address), 8 * PITCH
    for p in range(len(tile)):
        for line in range(p * BURST, (p + 1) * BURST):
            vectors.prefetch(work.ahead[line])
        first, frame, out = p * LANES, address_of(frames[p]), address_of(tile[p])
        run = layout.run[first] if has_runs and first < width else 0
        if run:
            rows = layout.address[first], address_of(offsets), _GROUPS
            given = (*rows, frame, address_of(factors), out, pitch)
            if layout.kind[first] != _DOUBLE:
                vectors.floats_to_columns(given)
            elif run > LANES // 2:
                vectors.doubles_to_columns(given)
            else:
                vectors.doubles_to_half(given)
        # The last block of three is filled up, since a whole vector may have brought in anything.
        for lane in range(run, min(LANES, width // 3 * 3 + 3 - first)):
            at = address_of(scratch[_ZEROS])
            if first + lane < width:
                at = _doubles(layout, first + lane, start, count, scratch[lane])
            vectors.frame_column(
                (at, _GROUPS, frame + 8 * lane, address_of(factors), out + lane * pitch)
            )


@kernel(inline="always")
def _begin(
    layout: Layout, work: Workspace, start: int, count: int, roots: Floats
) -> tuple[Floats, bool]:
    """A whole tile of roots, and whether runs can be read from the rows now in `offsets`."""
    factors = work.scratch[_ROOTS]
    for r in range(count if len(roots) else 0):
        factors[r] = roots[np.uint64(start + r)]
    for r in range(count, TILE_ROWS):
        factors[r] = 0.0
    if count < TILE_ROWS or not layout.run[0]:
        return factors, False
    last, stride, offsets = start + count - 1, layout.stride[0], work.offsets
    if len(layout.chosen):
        last = 0
        for r in range(count):
            row = layout.chosen[start + r]
            offsets[r], last = row * stride, max(last, row)
    else:
        for r in range(TILE_ROWS):
            offsets[r] = (start + r) * stride
    return factors, last < layout.safe_rows


@kernel(inline="always")
def _doubles(layout: Layout, column: int, start: int, count: int, out: Floats) -> int:
    """The address of a tile of a column as float64: its own if it lies so, or else `out`'s."""
    address, kind, stride = layout.address[column], layout.kind[column], layout.stride[column]
    if kind == _DOUBLE and stride == 8 and count == TILE_ROWS and not len(layout.chosen):
        return address + 8 * start  # type: ignore[no-any-return]
    _convert(address, kind, stride // layout.size[column], layout.chosen, start, out[:count])
    out[count:] = 0.0
    return address_of(out)


@lean_kernel
def _convert(address: int, kind: int, step: int, chosen: Integers, start: int, out: Floats) -> None:
    if kind == _DOUBLE:
        _copy(vectors.pointer(address, np.float64), step, chosen, start, out)
    elif kind == _FLOAT:
        _copy(vectors.pointer(address, np.float32), step, chosen, start, out)
    elif kind == _LONG:
        _copy(vectors.pointer(address, np.int64), step, chosen, start, out)
    elif kind == _INT:
        _copy(vectors.pointer(address, np.int32), step, chosen, start, out)
    else:
        _copy(vectors.pointer(address, np.int8), step, chosen, start, out)


@kernel(inline="always")
def _copy(values: Any, step: int, chosen: Integers, start: int, out: Floats) -> None:
    if len(chosen):
        for r in range(len(out)):
            out[r] = values[chosen[start + r] * step]
    elif step == 1:
        for r in range(len(out)):
            out[r] = values[start + r]
    else:
        for r in range(len(out)):
            out[r] = values[(start + r) * step]


@lean_kernel
def look_ahead(layout: Layout, ahead: Integers, start: int) -> int:
    """List the cache lines of the tile that begins at `start`, and return their number."""
    count, found, column = min(TILE_ROWS, layout.rows - start), 0, 0
    room = len(ahead) - TILE_ROWS
    while count > 0 and found < room and column < len(layout.address):
        address, stride, span = layout.address[column], layout.stride[column], layout.size[column]
        column += 1
        while column < len(layout.run) and layout.run[column - 1] and layout.run[column]:
            column, span = column + 1, span + layout.size[column]
        pieces = count
        if not len(layout.chosen) and stride < span + LINE:
            pieces, span = 1, count * stride
        for piece in range(pieces):
            row = layout.chosen[start + piece] if len(layout.chosen) else start + piece
            first = address + row * stride
            lines = min((first % LINE + span + LINE - 1) // LINE, room - found)
            for line in range(lines):
                ahead[np.uint64(found + line)] = first + line * LINE
            found += lines
    return found
