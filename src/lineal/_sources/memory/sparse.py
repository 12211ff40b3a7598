"""SciPy sparse matrices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from lineal._errors import InputError
from lineal._native.sparse import has_distinct_columns
from lineal._sources.batch import WHOLE_MATRIX, Batch, Field, Part, RowPlace, row_ranges
from lineal._sources.memory.arrays import Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


class Sparse(Matrix):
    """A matrix that stays sparse if read whole. Read by columns, each batch is made dense."""

    def __init__(self, matrix: sparray, names: Sequence[str] | None = None) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise InputError("A sparse X must have rows and columns of real numbers.")
        matrix = matrix.tocsr()
        if not (matrix.has_canonical_format or has_distinct_columns(matrix)):
            matrix = matrix.copy()
            matrix.sum_duplicates()
        super().__init__(matrix, names)
        self.is_sparse, self.row_entries = True, matrix.nnz / max(matrix.shape[0], 1)

    def whole(self, fields: Sequence[Field]) -> Batch | None:
        return super().whole(fields) if WHOLE_MATRIX in fields else None

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        if WHOLE_MATRIX in fields:
            yield from super().parts(fields, threads)
            return
        longest = max(2**21 // max(len(self.names), 1), 256)
        for rows in row_ranges(self.rows, longest, longest, threads):
            yield Part(partial(self._read_dense, rows, fields), len(rows), len(rows))

    def _read_dense(self, rows: range, fields: Sequence[Field]) -> Iterator[Batch]:
        matrix: csr_array = self._matrix
        batch = Matrix(matrix[rows.start : rows.stop].toarray(), self.names).whole(fields)
        assert batch is not None
        yield replace(batch, place=RowPlace(self.name, rows.start))
