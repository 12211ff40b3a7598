"""Sparse rows, and their cross-products in double-double."""

import struct
from typing import TYPE_CHECKING

import numpy as np

from lineal._errors import InputError
from lineal._native.doubledouble import DD, Floats, Integers
from lineal._native.library import address, all_below, core, floats, plain, run

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Csr:
    """A CSR matrix whose indices have been checked. SciPy takes them on trust."""

    def __init__(self, indptr: Integers, indices: Integers, values: Floats, rows: int) -> None:
        kind = np.int32 if indptr.dtype == indices.dtype == np.int32 else np.int64
        starts, indices, values = plain(indptr, kind), plain(indices, kind), plain(values)
        self._arrays = starts, indices, values
        if (
            starts.shape != (rows + 1,)
            or indices.shape != values.shape
            or not 0 <= starts[0] <= starts[-1] <= len(indices)
            or (starts[1:] < starts[:-1]).any()
        ):
            raise InputError("The sparse matrix is damaged: its indptr does not fit its entries.")
        self.row_entries = len(values) / max(rows, 1)
        self.fields = (*map(address, self._arrays), indices.itemsize == 8)
        self._known_width: int | None = None

    def require_width(self, width: int) -> None:
        if self._known_width is None or width < self._known_width:
            if not all_below(self._arrays[1], width):
                raise InputError("The sparse matrix is damaged: an index is beyond its columns.")
            self._known_width = width


def has_distinct_columns(matrix: "csr_array") -> bool:
    """Tell whether no row repeats a column. SciPy tells only by sorting, which is far slower."""
    rows, width = matrix.shape
    checked = Csr(matrix.indptr, matrix.indices, matrix.data, rows)
    checked.require_width(width)
    arguments = struct.pack("4q", *checked.fields), width
    return run(core().has_distinct_columns, arguments, rows, 2 * checked.row_entries + 1)


def sparse_gram(matrix: "csr_array", values: Floats, target: DD, weights: Floats) -> DD:
    """Return ZᵀWZ for Z = [1, matrix, target], where the canonical `matrix` holds `values`."""
    rows, width = matrix.shape[0], matrix.shape[1] + 2
    checked = Csr(matrix.indptr, matrix.indices, values, rows)
    checked.require_width(width - 2)
    vectors, total = list(map(plain, (target.hi, target.lo, weights))), DD.zeros((width, width))
    arguments = (
        *(struct.pack("4q", *checked.fields), rows, width),
        *(floats(vector, rows) for vector in vectors),
        *(address(total.hi), address(total.lo)),
    )
    entries = np.diff(matrix.indptr) + 3.0
    run(core().sparse_gram, arguments, rows, entries @ entries / max(rows, 1) / 2 + 1)
    return total
