"""Usable rows in the form that the descent kernels read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lineal._cached import cached_property
from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._native.descent import DescentRows
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._sources.batch import Level, Numbers, recode

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MANY_ROWS = 200_000
SAMPLE_ROWS = 20_000
_RUN_ROWS, _RUNS_ABREAST = 8, 64
KERNEL_DTYPES = tuple(map(np.dtype, ("float64", "float32", "int64", "int32", "uint8")))
# Such as `operator.eq`: from the rows' folds and one fold to the rows that are chosen.
Relation = Callable[[Integers, int], Mask]
_NO_INDICES = np.empty(0, np.int32)


@dataclass(frozen=True)
class Packed:
    """A dense matrix beside a CSR one. Only the rows in `used` count, so none need be copied."""

    dense: Numbers
    indptr: Integers
    indices: Integers
    values: Floats
    target: Floats
    # Empty for ones.
    weights: Floats
    used: Integers
    # Each row's fold, for cross-validation.
    folds: Integers | None = None

    @property
    def size(self) -> int:
        return len(self.used)

    @property
    def entries_per_row(self) -> float:
        return len(self.values) / max(len(self.target), 1)

    @property
    def weight(self) -> float:
        return float(self.weights[self.used].sum()) if len(self.weights) else float(self.size)

    @cached_property
    def arrays(self) -> DescentRows:
        sparse = self.indptr, self.indices, self.values
        return DescentRows(self.dense, *sparse, self.target, self.weights)

    def sparse(self, width: int) -> csr_array:
        """Return a copy of the used rows of the CSR matrix."""
        from scipy.sparse import csr_array

        if not width:
            return csr_array((self.size, 0))
        arrays = self.values, self.indices, self.indptr
        return csr_array(arrays, (len(self.target), width))[self.used]

    def __sizeof__(self) -> int:
        """Return the bytes held, by which Dask's workers know when to spill."""
        return sum(array.nbytes for array in vars(self).values() if isinstance(array, np.ndarray))

    def pieces(self, size: int) -> list[Packed]:
        """Split the rows for threads, by the data alone, so results do not vary with cores."""
        work = self.size * (self.dense.shape[1] + self.entries_per_row + 1)
        count = 2 ** int(math.log2(min(max(work / max(2**20, 32 * size), 1), 32)))
        if count == 1 and self.size:
            return [self]
        return [self.using(used) for used in np.array_split(self.used, count) if len(used)]

    def using(self, used: Integers) -> Packed:
        rows = replace(self, used=np.ascontiguousarray(used))
        # The arrays are the same, so they are not checked again.
        vars(rows)["arrays"] = self.arrays
        return rows

    def shuffled(self, rng: np.random.Generator, in_runs: bool) -> Packed:
        """Shuffle the rows. With `in_runs`, short runs stay together and are faster to fetch.

        The runs are dealt out side by side, so no batch of the usual size holds two neighbours.
        """
        if not in_runs or self.size < MANY_ROWS:
            return self.using(rng.permutation(self.used))
        used = np.roll(self.used, rng.integers(self.size))
        whole = self.size - self.size % (_RUN_ROWS * _RUNS_ABREAST)
        runs = used[:whole].reshape(-1, _RUN_ROWS).take(rng.permutation(whole // _RUN_ROWS), axis=0)
        used[:whole] = runs.reshape(-1, _RUNS_ABREAST, _RUN_ROWS).transpose(0, 2, 1).ravel()
        # The rest goes first, where the average soon forgets it.
        return self.using(np.roll(used, self.size - whole))

    def of_fold(self, fold: int, relation: Relation) -> Packed:
        assert self.folds is not None
        return self.using(self.used[relation(self.folds[self.used], fold)])

    def sampled(self, rows: int) -> Packed:
        """Return about that many rows or more, evenly spaced."""
        return self.using(self.used[:: max(self.size // rows, 1)])


class Packer:
    """A copier of blocks into one float64 table, which can be shuffled, cut and stored.

    A row holds the dense columns, the target, the weight, a column and a value for each coded term,
    and its fold if it has one. Levels and folds are numbered in the order in which they appear.
    """

    def __init__(self, dense: int, keys: Sequence[LevelKey] = ()) -> None:
        self.dense = dense
        self.columns = {key: column for column, key in enumerate(keys)}
        self.folds: dict[Level, int] = {}

    def pack(self, block: Block, learns: bool = True) -> Floats:
        """Return a block as a table. Unless it `learns` new levels, their rows are left out."""
        edge, terms = self.dense + 2, len(block.coded)
        table = np.empty((block.rows, edge + 2 * terms + (block.folds is not None)))
        table[:, : edge - 1] = block.dense(slice(None))[1:].T
        table[:, edge - 1] = 1.0 if block.weights is None else block.weights
        if block.folds is not None:
            table[:, -1] = recode(block.folds.codes, block.folds.levels, self.folds)
        for number, term in enumerate(block.coded):
            lookup = np.full(len(term.levels), -1)
            for code in np.flatnonzero(np.bincount(term.codes)).tolist():
                key = (number, term.levels[code])
                if learns or key in self.columns:
                    lookup[code] = self.columns.setdefault(key, len(self.columns))
            table[:, edge + number] = lookup[term.codes]
            table[:, edge + terms + number] = 1.0 if term.values is None else term.values
        return table if learns else table[(table[:, edge : edge + terms] >= 0).all(axis=1)]

    def in_place(self, block: Block) -> Packed:
        """Pack a block whose terms all lie in one matrix, which is not copied."""
        used = np.arange(block.rows)
        y = np.ascontiguousarray(block.targets[0], np.float64)
        w = np.ascontiguousarray(() if block.weights is None else block.weights, np.float64)
        matrix, coded = block.matrix, block.folds
        folds = recode(coded.codes, coded.levels, self.folds) if coded else None
        if block.is_sparse:
            arrays = matrix.indptr, matrix.indices, np.asarray(matrix.data, np.float64)
            return Packed(np.empty((len(y), 0)), *arrays, y, w, used, folds)
        matrix = matrix if matrix.dtype in KERNEL_DTYPES else matrix.astype(np.float64)
        return Packed(matrix, _NO_INDICES, _NO_INDICES, np.empty(0), y, w, used, folds)

    def rows(self, table: Floats) -> Packed:
        edge, count = self.dense + 2, len(table)
        terms, has_folds = divmod(table.shape[1] - edge, 2)
        return Packed(
            np.ascontiguousarray(table[:, : self.dense]),
            np.arange(count + 1, dtype=np.int32) * terms if terms else _NO_INDICES,
            table[:, edge : edge + terms].astype(np.int32).ravel(),
            table[:, edge + terms : edge + 2 * terms].ravel(),
            table[:, edge - 2].copy(),
            table[:, edge - 1].copy(),
            np.arange(count),
            table[:, -1].astype(np.int32) if has_folds else None,
        )
