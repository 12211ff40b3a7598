"""SIMD instructions for the kernels, written as LLVM vectors.

LLVM maps a vector onto whatever registers the machine has, so this serves AVX-512, AVX2 and Arm.
Left to vectorise loops on its own, it does not keep a block of sums in registers.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
# LANES × 3 vectors of sums, and four more for their factors, fit the registers.
LANES = 8 if _HAS_AVX512 else 4
VECTOR_BYTES, LINE = 8 * LANES, 64
# On Intel cores a loop's counting takes turns from the multipliers, so a step does two rows.
STEP_ROWS = 2
_LINES_PER_STEP = LANES // 4

_DOUBLE, _FLOAT, _WORD, _INDEX = ir.DoubleType(), ir.FloatType(), ir.IntType(32), ir.IntType(64)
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

    def row(self, start: Any, offset: Any) -> Any:
        """A whole vector is read from here, so the caller keeps away from the end of the array."""
        return self.builder.add(start, self.load(offset, _INDEX))

    def widened(self, vector: Any) -> Any:
        return vector if vector.type == _VECTOR else self.builder.fpext(vector, _VECTOR)

    def add_product(self, held: Any, a: Any, b: Any) -> None:
        total = self.call(f"llvm.fmuladd.v{LANES}f64", _VECTOR, a, b, self.builder.load(held))
        self.builder.store(total, held)

    def prefetch(self, address: Any, level: int = 2) -> None:
        pointer = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, _WORD(0), _WORD(4 - level), _WORD(1))

    def prefetch_from(self, ahead: Any, step: Any, rate: Any, count: int) -> None:
        """`ahead` lists addresses, and a step moves on by rate / 256 of them."""
        at = self.at(ahead, self.builder.lshr(self.builder.mul(step, rate), _INDEX(8)), 8)
        for line in range(count):
            self.prefetch(self.load(self.at(at, line, 8), _INDEX))

    def transposed(self, addresses: list[Any], element: Any = _DOUBLE) -> list[Any]:
        """The columns of the square whose rows lie at `addresses`. LLVM drops the unused ones.

        Loading halves swaps the two off-diagonal quarters for free. Shuffles swap smaller blocks.
        """
        half, vectors = LANES // 2, []
        for offset, r in product((0, half * (8 if element == _DOUBLE else 4)), range(half)):
            pair = (self.at(addresses[r + down], offset, 1) for down in (0, half))
            a, b = (self.load(address, ir.VectorType(element, half)) for address in pair)
            vectors.append(self.widened(self.shuffle(a, b, list(range(LANES)))))
        for size in range(1, half // 2 + 1):
            low = [k - size + LANES if k & size else k for k in range(LANES)]
            for i in (i for i in range(LANES) if not i & size):
                a, b = vectors[i], vectors[i + size]
                vectors[i] = self.shuffle(a, b, low)
                vectors[i + size] = self.shuffle(a, b, [k + size for k in low])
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


def _outer_products(w: _Writer, rows: Any, panels: Any, *given: Any) -> None:
    """One loop for each shape of block, since its sums must lie in registers."""
    for shape in product(range(2, LANES + 1, 2), (1, 2, 3)):
        tests = (
            w.builder.icmp_signed("==", a, _INDEX(b))
            for a, b in zip((rows, panels), shape, strict=True)
        )
        with w.builder.if_then(w.builder.and_(*tests)):
            _outer_block(w, *shape, given)


def _outer_block(w: _Writer, rows: int, panels: int, given: tuple[Any, ...]) -> None:
    """sums[panel, i] += Σᵣ left[r, i] · right[panel, r], for i < rows.

    Each step also prefetches addresses from `ahead`, so memory is read during the arithmetic.
    """
    builder, (left, right, pitch, steps, sums, ahead, rate) = w.builder, given
    held = {
        key: cgutils.alloca_once_value(builder, _VECTOR([0.0] * LANES))
        for key in product(range(panels), range(rows))
    }
    places = {(panel, i): w.at(sums, panel * LANES + i, VECTOR_BYTES) for panel, i in held}
    for place in places.values():
        w.prefetch(place)
    with cgutils.for_range(builder, steps) as loop:
        w.prefetch_from(ahead, loop.index, rate, STEP_ROWS)
        starts = [w.at(start, loop.index, STEP_ROWS * VECTOR_BYTES) for start in (left, right)]
        # The right panels stay in the first-level cache, and the left ones stream through it.
        for line in range(STEP_ROWS * VECTOR_BYTES // LINE):
            w.prefetch(w.at(starts[0], 16 + line, LINE), level=1)
        for r in range(STEP_ROWS):
            own, other = (w.at(start, r, VECTOR_BYTES) for start in starts)
            vectors = [w.load(w.at(other, panel, pitch)) for panel in range(panels)]
            for i in range(rows):
                factor = w.broadcast(w.at(own, i, 8))
                for panel, vector in enumerate(vectors):
                    w.add_product(held[panel, i], factor, vector)
    for key, place in places.items():
        w.store(builder.fadd(w.load(place), builder.load(held[key])), place)


def dot_products(is_diagonal: bool) -> Any:
    """sums[i, j] += left[i] · right[j] lane by lane, for three columns of each, `pitch` apart."""

    def write(
        w: _Writer, left: Any, right: Any, pitch: Any, groups: Any, sums: Any, ahead: Any, rate: Any
    ) -> None:
        builder = w.builder
        pairs = [(i, j) for i in range(3) for j in range(i + 1 if is_diagonal else 3)]
        places = {(i, j): w.at(sums, 3 * i + j, VECTOR_BYTES) for i, j in pairs}
        held = {key: cgutils.alloca_once_value(builder, w.load(at)) for key, at in places.items()}
        with cgutils.for_range(builder, groups) as loop:
            w.prefetch_from(ahead, loop.index, rate, _LINES_PER_STEP)
            a, b = (
                [w.load(w.at(w.at(start, loop.index, VECTOR_BYTES), k, pitch)) for k in range(3)]
                for start in (left, left if is_diagonal else right)
            )
            for i, j in pairs:
                w.add_product(held[i, j], a[i], b[j])
        for key, place in places.items():
            w.store(builder.load(held[key]), place)

    return _instruction(write)


def from_rows(element: Any) -> Any:
    """panel[r] = (the first `width` values at start + offsets[r] − shift) · scale · roots[r]."""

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
            address = w.row(start, w.at(offsets, loop.index, 8))
            row = w.widened(w.load(address, ir.VectorType(element, LANES)))
            row = framed(
                builder.select(wanted, row, _VECTOR([0.0] * LANES)), w.at(roots, loop.index, 8)
            )
            w.store(row, w.at(panel, loop.index, VECTOR_BYTES))

    return _instruction(write)


def rows_to_columns(element: Any, width: int) -> Any:
    """The same values as `width` columns, `pitch` apart, for `groups` × LANES rows."""

    def write(
        w: _Writer,
        start: Any,
        offsets: Any,
        groups: Any,
        frame: Any,
        roots: Any,
        out: Any,
        pitch: Any,
    ) -> None:
        builder = w.builder
        shifts, scales = (
            [w.broadcast(w.at(frame, at + k, 8)) for k in range(width)] for at in (0, LANES)
        )
        with cgutils.for_range(builder, groups) as loop:
            own, root, to = (w.at(at, loop.index, VECTOR_BYTES) for at in (offsets, roots, out))
            columns = w.transposed([w.row(start, w.at(own, r, 8)) for r in range(LANES)], element)
            factors = w.load(root)
            for k in range(width):
                scaled = builder.fmul(builder.fsub(columns[k], shifts[k]), scales[k])
                w.store(builder.fmul(scaled, factors), w.at(to, k, pitch))

    return _instruction(write)


def _column(w: _Writer, start: Any, groups: Any, frame: Any, roots: Any, out: Any) -> None:
    """The same for one contiguous column."""
    builder, shift, scale = w.builder, w.broadcast(frame), w.broadcast(w.at(frame, LANES, 8))
    with cgutils.for_range(builder, groups) as loop:
        values, root, to = (w.at(at, loop.index, VECTOR_BYTES) for at in (start, roots, out))
        w.store(
            builder.fmul(builder.fmul(builder.fsub(w.load(values), shift), scale), w.load(root)), to
        )


def _from_columns(
    w: _Writer, columns: Any, groups: Any, frame: Any, roots: Any, panel: Any
) -> None:
    """A panel from LANES contiguous columns, for `groups` × LANES rows."""
    framed = w.framed(frame)
    starts = [w.load(w.at(columns, lane, 8), _INDEX) for lane in range(LANES)]
    with cgutils.for_range(w.builder, groups) as loop:
        rows = w.transposed([w.at(start, loop.index, VECTOR_BYTES) for start in starts])
        root, out = (
            w.at(roots, loop.index, VECTOR_BYTES),
            w.at(panel, loop.index, LANES * VECTOR_BYTES),
        )
        for r, row in enumerate(rows):
            w.store(framed(row, w.at(root, r, 8)), w.at(out, r, VECTOR_BYTES))


def _pointer(typing_context: Any, address: Any, element: Any) -> Any:
    """An address as something to index, with elements of a NumPy type."""
    result = numba.types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(numba.int64, element), generate


def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _Writer(builder).prefetch(arguments[0])
        return context.get_dummy_value()

    return numba.void(numba.int64), generate


outer_products = _instruction(_outer_products)
from_double_rows, from_float_rows = from_rows(_DOUBLE), from_rows(_FLOAT)
from_columns, frame_column = _instruction(_from_columns), _instruction(_column)
doubles_to_columns, doubles_to_half, floats_to_columns = (
    rows_to_columns(*form) for form in ((_DOUBLE, LANES), (_DOUBLE, LANES // 2), (_FLOAT, LANES))
)
pointer, prefetch = intrinsic(_pointer), intrinsic(_prefetch)
