"""Matrices that lie on a GPU. They stay there for a pass that asks, and are copied for others."""

from collections.abc import Iterator, Sequence
from functools import partial

from lineal._cached import cached_property
from lineal._gpu.arrays import Array, gpu_of, is_sparse, on_device, on_host
from lineal._sources.batch import ON_GPU, Batch, Field, Part, row_ranges
from lineal._sources.memory.arrays import Matrix
from lineal._sources.memory.sparse import Sparse
from lineal._sources.profile import Profile
from lineal._sources.source import HEAD_ROWS

_COPIED_VALUES = 2**22


class GpuMatrix(Matrix):
    stays_on_gpu = True
    gpu: int

    def __init__(self, matrix: Array, names: Sequence[str] | None = None) -> None:
        self.gpu = gpu_of(matrix)
        if is_sparse(matrix):
            self.is_sparse, self.row_entries = True, matrix.nnz / max(matrix.shape[0], 1)
            with on_device(self.gpu):
                if not matrix.has_canonical_format:
                    (matrix := matrix.copy()).sum_duplicates()
        super().__init__(matrix, names)

    def profile(self, name: str) -> Profile:
        return self._head.profile(name)

    @cached_property
    def _head(self) -> Matrix:
        return self._copy(range(min(self.rows, HEAD_ROWS)))

    def whole(self, fields: Sequence[Field]) -> Batch | None:
        if ON_GPU not in fields:
            return None
        return super().whole([field for field in fields if field != ON_GPU])

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        if not self.rows:
            return
        if whole := self.whole(fields):
            yield Part(partial(iter, [whole]), self.rows, self.rows)
            return
        width = self.row_entries + 1 if self.is_sparse else len(self.names)
        length = max(int(_COPIED_VALUES / max(width, 1)), 1)
        for rows in row_ranges(self.rows, length, length, threads):
            yield Part(partial(self._copied, fields, rows), len(rows), len(rows))

    def _copy(self, rows: range) -> Matrix:
        with on_device(self.gpu):
            matrix = on_host(self._matrix[rows.start : rows.stop])
        copy = (Sparse if self.is_sparse else Matrix)(matrix, self.names)
        copy.name, copy.first_row = self.name, rows.start
        return copy

    def _copied(self, fields: Sequence[Field], rows: range) -> Iterator[Batch]:
        return (batch for part in self._copy(rows).parts(fields, 1) for batch in part.batches())
