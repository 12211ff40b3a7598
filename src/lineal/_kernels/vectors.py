"""SIMD instructions for the kernels, written as LLVM vectors.

LLVM maps a vector onto whatever registers the machine has, so this serves AVX-512, AVX2 and Arm.
Left to vectorise loops on its own, it does not keep a block of sums in registers.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
# LANES × 3 vectors of sums, and four more for their factors, fit the registers.
LANES = 8 if _HAS_AVX512 else 4
VECTOR_BYTES = 8 * LANES

_DOUBLE, _WORD, _INDEX = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class _Writer:
    """Addresses are plain integers, so that one compiled kernel serves every layout and type."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, address: Any, index: Any, step: Any) -> Any:
        index, step = (_INDEX(n) if isinstance(n, int) else n for n in (index, step))
        return self.builder.add(address, self.builder.mul(index, step))

    def load(self, address: Any, kind: Any = _VECTOR) -> Any:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_WORD, LANES)(lanes))

    def broadcast(self, address: Any) -> Any:
        one = self.builder.insert_element(
            _VECTOR(ir.Undefined), self.load(address, _DOUBLE), _WORD(0)
        )
        return self.shuffle(one, one, [0] * LANES)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def prefetch(self, address: Any) -> None:
        pointer = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, _WORD(0), _WORD(2), _WORD(1))

    def transposed(self, vectors: list[Any]) -> list[Any]:
        """Swap the off-diagonal blocks of size 1, then 2, then 4."""
        size = 1
        while size < LANES:
            low = [k - size + LANES if k & size else k for k in range(LANES)]
            for i in (i for i in range(LANES) if not i & size):
                a, b = vectors[i], vectors[i + size]
                vectors[i] = self.shuffle(a, b, low)
                vectors[i + size] = self.shuffle(a, b, [k + size for k in low])
            size *= 2
        return vectors

    def framed(self, frame: Any) -> Callable[[Any, Any], Any]:
        """`frame` holds a vector of shifts and one of scales."""
        shift, scale = self.load(frame), self.load(self.at(frame, 1, VECTOR_BYTES))
        multiply, subtract = self.builder.fmul, self.builder.fsub
        return lambda row, root: multiply(
            multiply(subtract(row, shift), scale), self.broadcast(root)
        )


def _instruction(write: Callable[..., None]) -> Any:
    """A function for kernels to call, with one tuple of integers."""

    def typed(typing_context: Any, integers: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            write(_Writer(builder), *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value()

        return numba.void(numba.types.UniTuple(numba.int64, len(integers))), generate

    return intrinsic(typed)


def outer_products(rows: int, panels: int) -> Any:
    """sums[panel, i] += Σᵣ left[r, i] · right[panel, r], for i < rows.

    Each step also prefetches an address from `ahead`, so memory is read during the arithmetic.
    """

    def write(
        w: _Writer, left: Any, right: Any, pitch: Any, count: Any, sums: Any, ahead: Any
    ) -> None:
        builder = w.builder
        held = {
            (panel, i): cgutils.alloca_once_value(builder, _VECTOR([0.0] * LANES))
            for panel in range(panels)
            for i in range(rows)
        }
        places = {(panel, i): w.at(sums, panel * LANES + i, VECTOR_BYTES) for panel, i in held}
        for place in places.values():
            w.prefetch(place)
        with cgutils.for_range(builder, count) as loop:
            w.prefetch(w.load(w.at(ahead, loop.index, 8), _INDEX))
            own, other = (w.at(start, loop.index, VECTOR_BYTES) for start in (left, right))
            vectors = [w.load(w.at(other, panel, pitch)) for panel in range(panels)]
            for i in range(rows):
                factor = w.broadcast(w.at(own, i, 8))
                for panel, vector in enumerate(vectors):
                    terms = factor, vector, builder.load(held[panel, i])
                    builder.store(
                        w.call(f"llvm.fmuladd.v{LANES}f64", _VECTOR, *terms), held[panel, i]
                    )
        for key, place in places.items():
            w.store(builder.fadd(w.load(place), builder.load(held[key])), place)

    return _instruction(write)


def from_rows(element: Any) -> Any:
    """panel[r] = (the first `width` values at start + offsets[r] − shift) · scale · roots[r].

    A whole vector is read, so the caller keeps away from the end of the array.
    """

    def write(
        w: _Writer,
        start: Any,
        offsets: Any,
        width: Any,
        count: Any,
        frame: Any,
        roots: Any,
        panel: Any,
    ) -> None:
        builder, framed, indices = w.builder, w.framed(frame), ir.VectorType(_INDEX, LANES)
        widths = builder.insert_element(indices(ir.Undefined), width, _WORD(0))
        wanted = builder.icmp_signed(
            "<", indices(list(range(LANES))), w.shuffle(widths, widths, [0] * LANES)
        )
        with cgutils.for_range(builder, count) as loop:
            address = builder.add(start, w.load(w.at(offsets, loop.index, 8), _INDEX))
            row = w.load(address, ir.VectorType(element, LANES))
            row = row if element == _DOUBLE else builder.fpext(row, _VECTOR)
            row = framed(
                builder.select(wanted, row, _VECTOR([0.0] * LANES)), w.at(roots, loop.index, 8)
            )
            w.store(row, w.at(panel, loop.index, VECTOR_BYTES))

    return _instruction(write)


def _from_columns(
    w: _Writer, columns: Any, groups: Any, frame: Any, roots: Any, panel: Any
) -> None:
    """The same from LANES contiguous columns, for `groups` × LANES rows."""
    framed = w.framed(frame)
    starts = [w.load(w.at(columns, lane, 8), _INDEX) for lane in range(LANES)]
    with cgutils.for_range(w.builder, groups) as loop:
        rows = w.transposed([w.load(w.at(start, loop.index, VECTOR_BYTES)) for start in starts])
        root, out = (
            w.at(roots, loop.index, VECTOR_BYTES),
            w.at(panel, loop.index, LANES * VECTOR_BYTES),
        )
        for r, row in enumerate(rows):
            w.store(framed(row, w.at(root, r, 8)), w.at(out, r, VECTOR_BYTES))


def _to_columns(w: _Writer, panel: Any, groups: Any, columns: Any, pitch: Any) -> None:
    with cgutils.for_range(w.builder, groups) as loop:
        start, out = (
            w.at(panel, loop.index, LANES * VECTOR_BYTES),
            w.at(columns, loop.index, VECTOR_BYTES),
        )
        rows = [w.load(w.at(start, r, VECTOR_BYTES)) for r in range(LANES)]
        for lane, column in enumerate(w.transposed(rows)):
            w.store(column, w.at(out, lane, pitch))


def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return numba.types.voidptr(numba.int64), generate


def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _Writer(builder).prefetch(arguments[0])
        return context.get_dummy_value()

    return numba.void(numba.int64), generate


from_double_rows, from_float_rows = from_rows(_DOUBLE), from_rows(ir.FloatType())
from_columns, to_columns = _instruction(_from_columns), _instruction(_to_columns)
pointer, prefetch = intrinsic(_pointer), intrinsic(_prefetch)
