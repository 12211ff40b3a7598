"""Pieces and blocks whose products a GPU makes. Their numbers lie on it, or on the host."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lineal._cached import cached_property
from lineal._design.block import Block, block_of
from lineal._design.tally import Tally
from lineal._gpu import staging
from lineal._gpu.arrays import Array, cupy, is_on_gpu, is_sparse, on_host
from lineal._gpu.columns import GpuColumns
from lineal._native.doubledouble import Integers
from lineal._rows.screen import Piece
from lineal._rows.total import T
from lineal._sources.batch import Batch, Coded, Numbers


@dataclass(frozen=True)
class GpuBlock(Block):
    @property
    def lies_on_gpu(self) -> bool:
        return is_on_gpu(self.targets[0])

    @property
    def is_readable(self) -> bool:
        return not self.lies_on_gpu and super().is_readable

    @property
    def multiplies_in_place(self) -> bool:
        return True

    def for_products(self, rows: Integers | None = None) -> GpuColumns:
        return GpuColumns(self.matrix, [*self.vectors, *self._target_arrays], rows)

    def take(self, rows: slice | Integers) -> GpuBlock:
        return GpuBlock(**vars(super().take(rows)))

    def column(self, index: int) -> Array:
        if index > self.matrix.shape[1]:
            return super().column(index)
        column = self.matrix[:, index - 1 : index]
        return (column.toarray() if self.is_sparse else column)[:, 0]

    def is_finite(self, rows: Integers) -> bool:
        block = self.take(rows)
        matrix = block.matrix.data if self.is_sparse else block.matrix
        return all(np.isfinite(array).all() for array in (matrix, *block.vectors, *block.targets))

    def on_host(self) -> Block:
        vectors, targets = (list(map(on_host, arrays)) for arrays in (self.vectors, self.targets))
        copied = {name: on_host(value) for name, value in vars(self).items()}
        return replace(Block(**copied), vectors=vectors, targets=targets)


@dataclass(frozen=True)
class GpuPiece(Piece):
    @cached_property
    def block(self) -> GpuBlock:
        return GpuBlock(**vars(block_of(self.design, self.batch)))

    def measuring(self) -> None:
        return None

    def for_screening(self) -> list[Piece]:
        if not self.batch.lies_on_gpu:
            return super().for_screening()
        return self.split(staging.run_rows(self.design.width + 1, staging.GPU_VALUES))

    def usable(self) -> tuple[Integers, Tally]:
        """The GPU finds the rows that are in doubt, and the host judges a copy of those."""
        if not self.batch.lies_on_gpu:
            return super().usable()
        masks, dropped = [np.empty(0, bool)], Tally()
        for piece in self.for_screening():
            masks.append(is_usable := ~_in_doubt(piece))
            doubtful = np.flatnonzero(~is_usable)
            if len(doubtful):
                rows, more = Piece(self.design, _on_host(piece.batch.take(doubtful))).usable()
                is_usable[doubtful[rows]], dropped = True, dropped + more
        return np.flatnonzero(np.concatenate(masks)), dropped


def on_gpu_piece(function: Callable[[Piece], T], piece: Piece) -> T:
    return function(GpuPiece(piece.design, piece.batch))


def _in_doubt(piece: Piece) -> Numbers:
    """Mark the rows with a number that is not finite, no level, or a weight that is not above 0."""
    cp, batch, weights = cupy(), piece.batch, piece.design.weights
    numbers = ~(batch[weights] > 0) if weights else cp.zeros(batch.rows, bool)
    levels = np.zeros(batch.rows, bool)
    values: Array
    for values in (*batch.columns.values(), *([] if batch.matrix is None else [batch.matrix])):
        if isinstance(values, Coded):
            levels |= values.codes < 0
        elif is_sparse(values):
            entries = cp.flatnonzero(~cp.isfinite(values.data))
            numbers[cp.searchsorted(values.indptr, entries, "right") - 1] = True
        else:
            numbers |= ~cp.isfinite(values).reshape(batch.rows, -1).all(axis=1)
    return np.asarray(levels | on_host(numbers))


def _on_host(batch: Batch) -> Batch:
    columns = {field: on_host(values) for field, values in batch.columns.items()}
    return replace(batch, columns=columns, matrix=on_host(batch.matrix))
