"""The products of a block's dense columns, made on the GPU wherever the columns lie."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from lineal._gpu import kernels, staging
from lineal._gpu.arrays import Array, cupy, is_on_gpu, is_sparse, on_host
from lineal._native.dense import Columns
from lineal._native.doubledouble import DD, Floats, Integers


class GpuColumns:
    """What `Columns` is to the CPU's kernels: ones, a matrix and more vectors, or `chosen` rows.

    Columns that lie on the GPU in a type that the kernels read are not copied.
    """

    def __init__(self, matrix: Array, vectors: Sequence[Array], chosen: Array = None) -> None:
        self._matrix, self._vectors, self._chosen = matrix, list(vectors), chosen
        self.rows: int = matrix.shape[0] if chosen is None else len(chosen)
        widths = (vector.shape[1] if vector.ndim > 1 else 1 for vector in vectors)
        self.width: int = 1 + matrix.shape[1] + sum(widths)

    def choose_scaling(self, roots: Array, step: int) -> tuple[Floats, Integers] | None:
        """Choose as the CPU does, from a copy of every `step`th row."""
        rows = slice(None, None, step) if self._chosen is None else self._chosen[::step]
        matrix, *vectors = (on_host(array[rows]) for array in (self._matrix, *self._vectors))
        sample = Columns(matrix.toarray() if is_sparse(matrix) else matrix, vectors)
        return sample.choose_scaling(None if roots is None else on_host(roots[::step]), 1)

    def gram(
        self,
        roots: Array,
        shift: Floats,
        scale: Floats,
        shares: int = 1,
        mapper: Callable[..., Iterable[bool]] = map,
    ) -> DD:
        sums = kernels.Sums(self.width, self.width)
        for rows, run in self._runs(shift, scale):
            run.add_gram(_part(roots, rows), sums)
        return DD.of(sums.rounded())

    def precise_gram(self, weights: Array, shift: Floats, scale: Floats, unit: float = 1.0) -> DD:
        sums = kernels.Sums(self.width, self.width)
        for rows, run in self._runs(shift, scale):
            run.add_precise_gram(_part(weights, rows), unit, sums)
        return sums.precise()

    def residual_products(
        self, shift: Floats, scale: Floats, slopes: Floats, weights: Array, residuals: DD
    ) -> DD:
        """Only categories give `residuals`, and their rows lie on the host."""
        assert not residuals.hi.size
        by_row, weight = (weights, 1.0) if np.ndim(weights) else (None, float(weights))
        each = [kernels.Sums(self.width) for _ in slopes]
        for rows, run in self._runs(shift, scale):
            hi, lo = cupy().empty((2, run.rows))
            for vector, sums in zip(slopes, each, strict=True):
                run.multiply(DD.of(vector), hi, lo)
                run.add_products(hi, lo, _part(by_row, rows), sums)
        return DD.concatenate([sums.precise()[None] for sums in each]) * weight

    def times(self, shift: Floats, scale: Floats, slopes: DD) -> Array:
        """Return (columns − shift) · scale times the slopes, rounded once, on the GPU."""
        values = cupy().empty(self.rows)
        for rows, run in self._runs(shift, scale):
            run.multiply(slopes, values[rows])
        return values

    def squared_norms(self, shift: Floats, scale: Floats, right: DD, precise: bool) -> Array:
        """Return the squared length of each row of (columns − shift) · scale times a matrix."""
        cp, squares = cupy(), cupy().zeros(self.rows)
        for column in range(right.hi.shape[1]) if precise else ():
            squares += self.times(shift, scale, right[:, column]) ** 2
        for rows, tile in () if precise else self.tiles(shift, scale):
            squares[rows] = cp.square(tile @ cp.asarray(right.hi)).sum(axis=1)
        return squares

    def tiles(self, shift: Floats, scale: Floats) -> Iterator[tuple[slice, Array]]:
        """Yield (columns − shift) · scale on the GPU, some rows at a time."""
        cp = cupy()
        for rows, matrix, rest in self._staged(may_be_whole=False):
            tile = cp.column_stack([cp.ones(len(matrix)), matrix, rest])
            tile -= cp.asarray(shift)
            tile *= cp.asarray(scale)
            yield rows, tile

    def _runs(self, shift: Floats, scale: Floats) -> Iterator[tuple[slice, kernels.Run]]:
        for rows, matrix, rest in self._staged(may_be_whole=True):
            yield rows, kernels.Run(matrix, rest, shift, scale)

    def _staged(self, *, may_be_whole: bool) -> Iterator[tuple[slice, Array, Array]]:
        arrays = self._matrix, *self._vectors
        values = staging.GPU_VALUES if is_on_gpu(arrays[-1]) else staging.HOST_VALUES
        is_readable = all(
            is_on_gpu(array) and not is_sparse(array) and array.dtype in kernels.TYPES
            for array in arrays
        )
        is_whole = may_be_whole and is_readable and len(arrays) < 3 and self._chosen is None
        length = max(self.rows, 1) if is_whole else staging.run_rows(self.width, values)
        sides = self._matrix, self._vectors or None
        for rows, (matrix, rest) in staging.runs(sides, self._chosen, self.rows, length):
            yield rows, matrix.toarray() if is_sparse(matrix) else matrix, rest


def _part(vector: Array, rows: slice) -> Array:
    return None if vector is None else cupy().asarray(vector[rows])
