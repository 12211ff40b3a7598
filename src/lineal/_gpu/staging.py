"""Rows from the host or the GPU, a run at a time on the GPU."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from lineal._gpu.arrays import Array, cupy, is_on_gpu, is_sparse
from lineal._gpu.kernels import TYPES

# The values in a run that comes from the host, and in one that is copied within the GPU.
HOST_VALUES, GPU_VALUES = 2**22, 2**25
_LEAST_ROWS = 1024


def run_rows(width: float, values: int) -> int:
    return max(int(values / width), _LEAST_ROWS)


def runs(
    arrays: Sequence[Array], chosen: Array | None, count: int, length: int
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield `length` rows at a time of all `count`, which may be `chosen` ones, with their place.

    A list stands for its columns side by side, and None stays None. A run from the host is copied
    to pinned memory while the GPU works on the one before it.
    """
    stream, in_flight = cupy().cuda.get_current_stream(), deque[tuple[Array, list[Array]]]()
    try:
        for start in range(0, count, length):
            if len(in_flight) > 1:
                in_flight[0][0].synchronize()
                in_flight.popleft()
            place, pinned = slice(start, min(start + length, count)), list[Array]()
            rows = place if chosen is None else chosen[place]
            is_all = chosen is None and length >= count
            staged = [_staged(array, None if is_all else rows, pinned) for array in arrays]
            if pinned:
                in_flight.append((stream.record(), pinned))
            yield place, staged
    finally:
        if in_flight:
            stream.synchronize()


def _staged(array: Array, rows: Array, pinned: list[Array]) -> Array:
    if array is None:
        return None
    parts = array if isinstance(array, list) else [array]
    parts = parts if rows is None else [part[rows] for part in parts]
    first, cp = parts[0], cupy()
    if is_sparse(first):
        from cupyx.scipy.sparse import csr_matrix

        return first if is_on_gpu(first) else csr_matrix(first.astype(np.float64, copy=False))
    dtype = first.dtype if len(parts) == 1 and first.dtype in TYPES else np.dtype(np.float64)
    if len(parts) == 1 and is_on_gpu(first):
        return first.astype(dtype, copy=False)
    widths = [part.shape[1] if part.ndim > 1 else 1 for part in parts]
    shape = first.shape if len(parts) == 1 else (len(first), sum(widths))
    is_by_rows = len(parts) == 1 and abs(first.strides[-1]) <= abs(first.strides[0])
    out = buffer = cp.empty(shape, dtype, "C" if is_by_rows else "F")
    if not out.size:
        return out
    if not is_on_gpu(first):
        from cupyx import empty_pinned

        pinned.append(buffer := empty_pinned(shape, dtype, "C" if is_by_rows else "F"))
    table = buffer[:, None] if buffer.ndim == 1 else buffer
    for part, width, end in zip(parts, widths, np.cumsum(widths).tolist(), strict=True):
        table[:, end - width : end] = part[:, None] if part.ndim == 1 else part
    if buffer is not out:
        out.set(buffer)
    return out
