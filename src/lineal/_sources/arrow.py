"""Conversions between Arrow and NumPy, made through buffers.

PyArrow's `array`, `scalar` and `to_numpy` import pandas where it is installed, which takes longer
than fitting a million rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lineal._errors import InputError
from lineal._native.doubledouble import Integers, Mask
from lineal._text import reason

Arrow: TypeAlias = pa.Array | pa.ChunkedArray
READ_ERRORS = (OSError, pa.ArrowException)


@contextmanager
def refusing(fault: str, errors: tuple[type[Exception], ...] = READ_ERRORS) -> Iterator[None]:
    """Turn a library's errors into an InputError that gives `fault`, and then their reason."""
    try:
        yield
    except errors as error:
        raise InputError(f"{fault}: {reason(error)}.") from None


def contiguous(column: Arrow) -> pa.Array:
    """Return the column as one array of an ordinary type."""
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks == 1:
            column = column.chunk(0)
        elif pa.types.is_dictionary(column.type) and column.num_chunks:
            return pa.concat_arrays([contiguous(chunk) for chunk in column.chunks])
        else:
            column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        is_int32 = column.type.index_type == pa.int32()
        indices = column.indices if is_int32 else pc.cast(column.indices, pa.int32())
        return pa.DictionaryArray.from_arrays(indices, contiguous(column.dictionary), safe=False)
    if isinstance(column.type, pa.BaseExtensionType):
        return contiguous(_unwrapped(column))
    if pa.types.is_binary_view(column.type):
        return pc.cast(column, pa.large_binary())
    if pa.types.is_string_view(column.type):
        return pc.cast(column, pa.large_string())
    if pa.types.is_run_end_encoded(column.type):
        return contiguous(pc.run_end_decode(column))
    return column


def _unwrapped(column: pa.Array) -> pa.Array:
    """Convert an extension type. A period becomes its start, and an interval a label."""
    name = column.type.extension_name
    if name not in ("pandas.period", "pandas.interval"):
        return pc.cast(column.storage, pa.bool_()) if name == "arrow.bool8" else column.storage
    values = column.type.to_pandas_dtype().__from_arrow__(column)
    if name == "pandas.period":
        return pa.array(values.to_timestamp())
    return pa.array(list(map(str, values)), pa.string(), mask=np.asarray(values.isna()))


def is_bytes(arrow_type: pa.DataType) -> bool:
    tests = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return any(test(arrow_type) for test in tests)


def is_text(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def numbers(array: pa.Array, missing: float = np.nan) -> NDArray[Any]:
    """Return integers or floats for NumPy, as a view unless there are nulls to fill."""
    kind = "f" if pa.types.is_floating(array.type) else "i"
    kind = "u" if pa.types.is_unsigned_integer(array.type) else kind
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if array.null_count:
        filled = values.astype(np.result_type(values, missing))
        filled[np.flatnonzero(~_bits(array, 0))] = missing
        return filled
    return values


def mask(array: pa.Array) -> Mask:
    """Return booleans for NumPy, with null as False."""
    if not len(array):
        return np.empty(0, bool)
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def matching(text: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def hashes(array: pa.Array) -> NDArray[np.uint64]:
    """Hash each value's text: the sum of its bytes, each times a random weight for its place."""
    text = pc.cast(array, pa.large_binary() if is_bytes(array.type) else pa.large_string())
    edges = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, 8 * text.offset)
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)[edges[0] : edges[-1]]
    places = np.arange(edges[0], edges[-1]) - np.repeat(edges[:-1], np.diff(edges))
    weights = np.random.default_rng(0).integers(2**64, size=256, dtype=np.uint64)
    sums = np.append(np.uint64(0), np.cumsum(weights[places % 256] * data))
    return np.asarray(np.diff(sums[edges - edges[0]]))


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Return an Arrow array of integers or floats, with NaN as null."""
    values = np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("="))
    has_nan = len(values) and values.dtype.kind == "f" and np.isnan(values.min())
    valid = pa.py_buffer(np.packbits(values == values, bitorder="little")) if has_nan else None
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [valid, pa.py_buffer(values)])


def from_strings(strings: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def from_spans(text: bytes | bytearray, spans: Integers) -> pa.Array:
    """Return the strings that lie between rising pairs of offsets."""
    buffers = [None, pa.py_buffer(spans), pa.py_buffer(text)]
    with_gaps = pa.Array.from_buffers(pa.large_string(), spans.size - 1, buffers)
    return with_gaps.take(from_numpy(np.arange(0, spans.size, 2)))


def _bits(array: pa.Array, buffer: int) -> Mask:
    skipped, first = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=first + len(array), bitorder="little")[first:].view(bool)
