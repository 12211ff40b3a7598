"""Compiling the CUDA kernels for the arrays at hand, and launching them."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lineal._gpu.arrays import Array, cupy
from lineal._native.doubledouble import DD, Floats

_C_TYPES = {"f8": "double", "f4": "float", "i8": "long long", "i4": "int", "i2": "short"}
_C_TYPES |= {"i1": "signed char", "u1": "unsigned char", "?": "unsigned char"}
TYPES = {np.dtype(code): name for code, name in _C_TYPES.items()}
_LAYOUT = np.dtype([("fields", np.int64, 10)])
_THREADS, _PRECISE_EDGE = 256, 16
# A launch has blocks to fill the GPU so many times, each with at least so many rows.
_WAVES, _LEAST_ROWS = 3, 1024
_COLUMN_THREADS = 2**18


class Sums:
    """A vector or a symmetric matrix that is being added up on the GPU, in three planes."""

    def __init__(self, *shape: int) -> None:
        self._planes = cupy().zeros((3, *shape))

    def add(self, parts: Array) -> None:
        """Add the high and low parts of several. Of matrices, the lower triangles are read."""
        size, side = self._planes[0].size, self._planes.shape[1] * (self._planes.ndim == 3)
        kernel = _kernel("precise.cu", "add_parts", MATRIX="double", REST="double", BY_COLUMNS=0)
        arguments = parts, *map(np.int64, (len(parts), size, side)), self._planes
        kernel((-(-size // 32),), (32, min(-(-len(parts) // 16), 32)), arguments)

    def rounded(self) -> Floats:
        return np.asarray(self._planes[0].get())

    def precise(self) -> DD:
        return DD(*self._planes[:2].get())


class Run:
    """Z = ([1, matrix, rest] − shift) · scale, for arrays on the GPU. Scales are powers of two."""

    def __init__(self, matrix: Array, rest: Array | None, shift: Floats, scale: Floats) -> None:
        self.rows, self.width = len(matrix), len(shift)
        rest = matrix if rest is None else rest[:, None] if rest.ndim == 1 else rest
        frame = np.array([scale, shift * scale])
        frame[:, 0] = 0.0, -scale[0]
        # These stay alive for as long as the layout points to them.
        self._arrays = matrix, rest, cupy().asarray(frame)
        fields = [self.rows, self.width, matrix.shape[1], matrix.data.ptr, *matrix.strides]
        fields += rest.data.ptr, *rest.strides, self._arrays[2].data.ptr
        self._layout = np.array([(fields,)], _LAYOUT)
        down, across = map(abs, (matrix if matrix.shape[1] >= rest.shape[1] else rest).strides)
        self._settings = {"MATRIX": TYPES[matrix.dtype], "REST": TYPES[rest.dtype]}
        self._is_by_columns = down <= across

    def add_gram(self, roots: Array | None, sums: Sums) -> None:
        """Add ZᵀZ in float64, with each row times its root."""
        limits = _limits(cupy().cuda.Device().id)
        fitting = [s for s in (16, 32, 64, 128) if _gram_bytes(s) <= limits["block_memory"]]
        side = next((side for side in fitting if side >= self.width), fitting[-1])
        tiles, memory = _triangle(self.width, side), _gram_bytes(side)
        kernel = self._compiled(
            "gram.cu",
            "gram",
            SIDE=side,
            ONE_TILE=int(tiles == 1),
            WEIGHTED=int(roots is not None),
            CAPABILITY=limits["capability"],
        )
        kernel.max_dynamic_shared_size_bytes = memory
        count, length = self._parts(tiles, limits["memory"] // (memory + 1024))
        parts = cupy().empty((count * {16: 2, 32: 4, 64: 2, 128: 1}[side], 2, self.width**2))
        arguments = self._layout, _pointer(roots), length, parts
        kernel((tiles, count), (4 * side,), arguments, shared_mem=memory)
        sums.add(parts)

    def add_precise_gram(self, weights: Array | None, unit: float, sums: Sums) -> None:
        """Add Zᵀ·W·unit²·Z in double-double."""
        count, length = self._parts(tiles := _triangle(self.width, _PRECISE_EDGE), 4)
        parts = cupy().empty((count, 2, self.width**2))
        arguments = self._layout, _pointer(weights), np.float64(unit), length, parts
        self._compiled("precise.cu", "precise_gram")((tiles, count), (_THREADS,), arguments)
        sums.add(parts)

    def multiply(self, slopes: DD, hi: Array, lo: Array | None = None) -> None:
        """Write Z times the slopes into contiguous vectors: rounded, or in double-double."""
        bits = 0 if self._is_by_columns else min((self.width // 16).bit_length(), 5)
        both = cupy().asarray(np.array([slopes.hi, slopes.lo]))
        arguments = self._layout, both, np.int32(bits), hi, _pointer(lo)
        blocks = -(-(self.rows << bits) // _THREADS)
        self._compiled("precise.cu", "row_products")((blocks,), (_THREADS,), arguments)

    def add_products(self, hi: Array, lo: Array | None, weights: Array | None, sums: Sums) -> None:
        """Add Zᵀ·W·(hi + lo) in double-double."""
        count = min(-(-_COLUMN_THREADS // self.width), -(-self.rows // 8))
        parts, blocks = cupy().empty((count, 2, self.width)), -(-count * self.width // _THREADS)
        arguments = self._layout, hi, _pointer(lo), _pointer(weights), np.int64(count), parts
        self._compiled("precise.cu", "column_products")((blocks,), (_THREADS,), arguments)
        sums.add(parts)

    def _compiled(self, file: str, name: str, **settings: object) -> Any:
        return _kernel(
            file, name, **self._settings, BY_COLUMNS=int(self._is_by_columns), **settings
        )

    def _parts(self, tiles: int, blocks_at_once: int) -> tuple[int, np.int64]:
        """Return how many parts the rows are split into, and their length."""
        blocks = _WAVES * blocks_at_once * _limits(cupy().cuda.Device().id)["multiprocessors"]
        length = max(-(-self.rows // max(blocks // tiles, 1)), _LEAST_ROWS)
        return -(-self.rows // length), np.int64(length)


def _triangle(width: int, side: int) -> int:
    bands = -(-width // side)
    return bands * (bands + 1) // 2


def _gram_bytes(side: int) -> int:
    """Return the shared memory of gram.cu: each thread's totals, and two stages."""
    return 8 * (4 * side * min(side, 32) ** 2 // 32 + 2 * 32 * (side + 4))


def _pointer(vector: Array | None) -> Array:
    """Return contiguous float64 values, or a null pointer."""
    return np.int64(0) if vector is None else cupy().ascontiguousarray(vector, np.float64)


@cache
def _limits(number: int) -> dict[str, int]:
    device = cupy().cuda.Device(number)
    return {
        "capability": int(device.compute_capability) // 10,
        "multiprocessors": device.attributes["MultiProcessorCount"],
        "memory": device.attributes["MaxSharedMemoryPerMultiprocessor"],
        "block_memory": device.attributes["MaxSharedMemoryPerBlockOptin"],
    }


@cache
def _kernel(file: str, name: str, **settings: object) -> Any:
    """Return a kernel. CuPy compiles it for a GPU when it is first used, and keeps it on disk."""
    lines = [f"#define {setting} {value}" for setting, value in settings.items()]
    lines += (Path(__file__).with_name(one).read_text("utf-8") for one in ("columns.cuh", file))
    # CuPy writes the source to a file in the locale's encoding.
    code = "\n".join(lines).encode("ascii", "replace").decode()
    return cupy().RawKernel(code, name, options=("--fmad=false", "--std=c++17"))
