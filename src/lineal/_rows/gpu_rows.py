"""Rows that stay on a GPU between the passes of conjugate gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._engines.threads import Threads
from lineal._gpu import kernels, staging
from lineal._gpu.arrays import Array, cupy, on_device, on_host
from lineal._gpu.engine import Gpu
from lineal._native.doubledouble import DD, Floats, Integers
from lineal._rows.gpu_piece import GpuPiece
from lineal._rows.loader import Loader
from lineal._rows.packed import Packed, Packer, Relation
from lineal._rows.resident import Resident
from lineal._rows.rows import Rows, piece_of
from lineal._rows.screen import Piece
from lineal._sources.batch import ON_GPU, recode

# Rows from the host stay on the GPU if they take no more than this share of its free memory.
_KEPT_SHARE = 0.5


@dataclass(frozen=True)
class GpuRows:
    """What `Packed` is on the host, as far as products go. Any array but two may be None."""

    dense: Array
    sparse: Array
    target: Array
    weights: Array
    folds: Array
    used: Array = None

    @property
    def size(self) -> int:
        return len(self.target if self.used is None else self.used)

    @property
    def entries_per_row(self) -> float:
        return 0.0 if self.sparse is None else self.sparse.nnz / max(len(self.target), 1)

    def pieces(self, size: int) -> list[GpuRows]:
        return [self] if self.size else []

    def using(self, used: Array) -> GpuRows:
        return replace(self, used=cupy().asarray(used))

    def of_fold(self, fold: int, relation: Relation) -> GpuRows:
        with on_device(self.target.device.id):
            rows = cupy().flatnonzero(relation(self._of_used(self.folds), fold))
            return self.using(rows if self.used is None else self.used[rows])

    def sparse_columns(self, width: int, columns: Integers) -> tuple[Floats, Floats | None]:
        values = self._of_used(self.sparse)[:, cupy().asarray(columns)].toarray()
        return on_host(values), on_host(self._of_used(self.weights))

    def dense_rows(self, places: list[int]) -> Floats:
        rows = cupy().asarray(places)
        rows = rows if self.used is None else self.used[rows]
        return np.column_stack([on_host(self.dense[rows]), on_host(self.target[rows])])

    def moment_sums(self, shift: Floats) -> Floats:
        cp, dense = cupy(), self._dense_places(len(shift))
        sums, width = cp.zeros((3, len(dense))), len(shift) - len(dense)
        of_sparse = cp.zeros((3, width))
        for run in self._runs(self._row_values):
            table = run._table(shift[dense])
            weighted = table if run.weights is None else table * run.weights[:, None]
            squares = weighted * table
            sums[:2] += cp.ones(run.size) @ cp.stack([weighted, squares])
            sums[2] = cp.maximum(sums[2], squares.max(axis=0))
            if width and run.sparse.nnz:
                entries = run.sparse.tocoo()
                weighted = entries.data * (1.0 if run.weights is None else run.weights[entries.row])
                squares = weighted * entries.data
                of_sparse[0] += cp.bincount(entries.col, weighted, width)
                of_sparse[1] += cp.bincount(entries.col, squares, width)
                cp.maximum.at(of_sparse[2], entries.col, squares)
        return _joined(sums, of_sparse)

    def gradient_sums(self, centre: Floats, slopes: Floats, target_share: float) -> Floats:
        cp, dense = cupy(), self._dense_places(len(centre))
        of_dense = DD.of(np.append(slopes, -target_share)[dense])
        of_sparse = cp.asarray(slopes[len(dense) - 1 :])
        sums, sparse_sums, squares = kernels.Sums(len(dense)), cp.zeros(len(of_sparse)), 0.0
        for run in self._runs(None if self.used is None else self._row_values):
            columns = kernels.Run(run.dense, run.target, centre[dense], np.ones(len(dense)))
            columns.multiply(of_dense, residuals := cp.empty(run.size))
            if len(of_sparse):
                residuals += run.sparse @ of_sparse
            scores = residuals if run.weights is None else residuals * run.weights
            columns.add_products(scores, None, None, sums)
            if len(of_sparse):
                sparse_sums += run.sparse.T @ scores
            squares += scores @ residuals
        return np.concatenate([sums.rounded()[:-1], on_host(sparse_sums), [float(squares)]])

    def products(self, centre: Floats, scale: Floats, basis: Floats | None, stride: int) -> Floats:
        cp, dense = cupy(), self._dense_places(len(centre))
        total = cp.zeros((len(scale), len(scale)))
        rows = self.using(self._of_used(cp.arange(len(self.target)))[::stride])
        for run in (rows if stride > 1 else self)._runs(len(scale)):
            tile = run._table(centre[dense])[:, :-1]
            tile = tile if run.sparse is None else cp.hstack([tile, run.sparse.toarray()])
            tile = tile * cp.asarray(scale)
            tile = tile if run.weights is None else tile * cp.sqrt(run.weights)[:, None]
            tile = tile if basis is None else tile @ cp.asarray(basis.T)
            total += tile.T @ tile
        return np.asarray(on_host(total))

    @property
    def _row_values(self) -> float:
        return float(self.dense.shape[1] + self.entries_per_row + 2)

    def _dense_places(self, count: int) -> Integers:
        """Return where the ones, the dense columns and the target are among so many columns."""
        return np.append(np.arange(self.dense.shape[1] + 1), count - 1)

    def _table(self, shift: Floats) -> Array:
        cp = cupy()
        return cp.column_stack([cp.ones(self.size), self.dense, self.target]) - cp.asarray(shift)

    def _of_used(self, array: Array) -> Array:
        return array if array is None or self.used is None else array[self.used]

    def _runs(self, width: float | None) -> Iterator[GpuRows]:
        """Yield the used rows: all at once, or so few that a copy of that width is small."""
        length = self.size if width is None else staging.run_rows(width, staging.GPU_VALUES)
        arrays = self.dense, self.sparse, self.target, self.weights, None
        return (GpuRows(*run) for _, run in staging.runs(arrays, self.used, self.size, length))


def _joined(dense: Array, sparse: Array) -> Floats:
    dense = on_host(dense)
    return np.hstack([dense[:, :-1], on_host(sparse), dense[:, -1:]])


class GpuLoader(Loader):
    """A loader whose rows stay on the GPU if they lie there, and otherwise go there."""

    def __init__(self, passes: Rows, keys: Sequence[LevelKey] = ()) -> None:
        super().__init__(passes, keys)
        assert isinstance(passes.engine, Gpu)
        self._gpu, self.packer = passes.engine, _GpuPacker(self.packer.dense, keys)

    def resident(
        self,
        rng: np.random.Generator | None,
        shuffle: bool,
        held_out: float | Rows | None,
        room: float,
    ) -> Resident:
        self._gpu.has_multiplied = True
        with on_device(number := self._gpu.number):
            rows = super().resident(rng, shuffle, held_out, room)
            rows = replace(rows, engine=Gpu(number, Threads(1)))
            if isinstance(getattr(rows.windows, "whole", None), GpuRows):
                return rows
            windows, cp = partial(_uploaded, rows, number), cupy()
            free = cp.cuda.Device().mem_info[0] + cp.get_default_memory_pool().free_bytes()
            if 12 * rows.moments.rows * (rows.entries + 2) > _KEPT_SHARE * free:
                return replace(rows, windows=windows)
            return replace(rows, windows=partial(iter, list(windows())))

    def _whole(self) -> Piece | None:
        rows = self._rows
        batch = rows.source.whole([*rows.design.fields, ON_GPU]) if rows.stays_on_gpu else None
        if not (batch and batch.rows):
            return super()._whole()
        piece = GpuPiece(rows.design, piece_of(rows.design, batch).batch)
        return None if piece.block.vectors or not piece.block.matrix.shape[1] else piece


class _GpuPacker(Packer):
    def in_place(self, block: Block) -> Packed:
        if not block.lies_on_gpu:
            return super().in_place(block)
        cp, matrix, coded = cupy(), block.matrix, block.folds
        if block.is_sparse or matrix.dtype not in kernels.TYPES:
            matrix = matrix if matrix.dtype == np.float64 else matrix.astype(np.float64)
        dense, sparse = (cp.empty((block.rows, 0)), matrix) if block.is_sparse else (matrix, None)
        folds = cp.asarray(recode(coded.codes, coded.levels, self.folds)) if coded else None
        target = block.targets[0].astype(np.float64, copy=False)
        return cast(Packed, GpuRows(dense, sparse, target, block.weights, folds))


def _uploaded(rows: Resident, number: int) -> Iterator[Packed]:
    """Yield the host's windows, a run at a time on the GPU."""
    from scipy.sparse import csr_array

    width = len(rows.roles.is_free) - 1 - rows.dense
    length = staging.run_rows(rows.entries + 2, staging.GPU_VALUES)
    for window in rows.windows():
        count, parts = len(window.target), (window.values, window.indices, window.indptr)
        sparse = csr_array(parts, (count, width)) if width else None
        weights = window.weights if len(window.weights) else None
        arrays = window.dense, sparse, window.target, weights, window.folds
        used = None if window.size == count else window.used
        with on_device(number):
            for _, run in staging.runs(arrays, used, window.size, length):
                yield cast(Packed, GpuRows(*run))
