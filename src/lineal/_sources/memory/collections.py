"""Dask arrays and frames. A part is one partition, with its share of the vectors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from lineal._errors import InputError
from lineal._sources.attached import Attached
from lineal._sources.batch import Batch, Field, Part
from lineal._sources.memory.arrays import as_vector
from lineal._sources.names import Names
from lineal._sources.profile import Profile
from lineal._sources.source import HEAD_ROWS, Source
from lineal._text import counted, quote


class Collection(Source):
    """`open_piece` makes a source of a partition, under a name."""

    def __init__(
        self,
        data: Any,
        open_piece: Callable[[Any, str], Source],
        vectors: Mapping[str, Any] | None = None,
    ) -> None:
        self._data, self._open_piece, self._given = as_rows(data), open_piece, dict(vectors or {})
        self._is_array, self.is_distributed = isinstance(self._data, da.Array), True
        self.name = "The Dask array" if self._is_array else "The Dask frame"
        self._lengths: Sequence[int] | None = None
        if self._is_array:
            self._lengths = self._data.chunks[0]
            if np.isnan(self._data.shape[0]):
                self._data = self._data.copy().compute_chunk_sizes()
                self._lengths = self._data.chunks[0]
            self.rows = sum(self._data.chunks[0])
        self.size = self._data.numblocks[0] if self._is_array else self._data.npartitions
        self._empty = open_piece(empty_like(self._data), self.name)
        self.matrix_width, self.is_sparse = self._empty.matrix_width, self._empty.is_sparse
        self._vectors = {name: self._aligned(name, v) for name, v in self._given.items()}
        self.names = [*self._empty.names, *self._vectors]

    def with_vectors(self, vectors: Mapping[str, Any]) -> "Collection":
        return Collection(self._data, self._open_piece, vectors)

    def count_rows(self) -> None:
        if self._lengths is None:
            self._lengths = self._data.map_partitions(len).compute().tolist()
            self.rows = sum(self._lengths or ())

    def profile(self, name: str) -> Profile:
        if name in self._vectors:
            vector = self._vectors[name]
            head = vector[:HEAD_ROWS].compute() if isinstance(vector, da.Array) else _head(vector)
            return Attached(self._empty, {name: _as_column(name, head)}).profile(name)
        return self._top.profile(name)

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        data, own = self._data, [field.name for field in fields if field.name not in self._vectors]
        if not self._is_array:
            found = Names(self._empty.names, self.name).positions(own)
            data = data.iloc[:, sorted(set(found.values()))]
        vectors = {name: partitions(vector) for name, vector in self._vectors.items()}
        for number, piece in enumerate(partitions(data)):
            beside = {name: pieces[number] for name, pieces in vectors.items()}
            label = f"{self.name}, partition {number:,}"
            read = partial(_read, self._open_piece, label, piece, beside, fields)
            yield Part(read, 1, None if self._lengths is None else self._lengths[number])

    @cached_property
    def _top(self) -> Source:
        return self._empty if self._is_array else self._open_piece(_head(self._data), self.name)

    def _has_partitions_of(self, series: Any) -> bool:
        if self._is_array or series.divisions != self._data.divisions:
            return False
        if _share_index(self._data, series):
            return True
        self.count_rows()
        return bool(series.map_partitions(len).compute().tolist() == self._lengths)

    def _aligned(self, name: str, vector: Any) -> Any:
        if hasattr(vector, "to_dask_array"):
            if self._has_partitions_of(vector):
                return vector
            vector = vector.to_dask_array(lengths=True)
        if not isinstance(vector, da.Array):
            is_masked = np.ma.isMaskedArray(vector)
            values = as_vector(vector, quote(name)) if is_masked else np.asarray(vector)
            vector = da.from_array(values, chunks=-1, name=False)
        if np.isnan(vector.shape[0]):
            vector = vector.copy().compute_chunk_sizes()
        self.count_rows()
        if vector.shape not in ((self.rows,), (self.rows, 1)):
            raise InputError(
                f"The lengths differ: {self.name} has {counted(self.rows or 0, 'row')}, "
                f"but the shape of {quote(name)} is {vector.shape}."
            )
        return vector.ravel().rechunk((tuple(self._lengths or ()),))


def is_reordered(frame: Any, series: Any) -> bool:
    """Whether the two hold the same labels in different orders. Only sums of hashes travel."""
    if _share_index(frame, series):
        return False
    (labels, order), (other_labels, other_order) = _index_hashes(frame), _index_hashes(series)
    return labels == other_labels and order != other_order


def _share_index(frame: Any, series: Any) -> bool:
    are_lazy = dask.is_dask_collection(frame) and dask.is_dask_collection(series)
    return bool(are_lazy and frame.index.simplify()._name == series.index.simplify()._name)


def _index_hashes(table: Any) -> tuple[int, int]:
    """Σ hash and Σ position · hash, modulo 2**64."""
    pieces = table.index.to_delayed() if dask.is_dask_collection(table) else [table.index]
    rows = labels = order = 0
    for count, plain, placed in dask.compute(*map(dask.delayed(_hash_sums), pieces)):
        rows, labels, order = rows + count, labels + plain, order + placed + rows * plain
    return labels % 2**64, order % 2**64


def _hash_sums(index: Any) -> tuple[int, int, int]:
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(index).to_numpy()
    return len(hashes), int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def as_rows(data: Any) -> Any:
    """A frame, or a matrix whose partitions hold whole rows."""
    if not isinstance(data, da.Array):
        return data.to_frame() if data.ndim == 1 else data
    if data.ndim not in (1, 2):
        raise InputError(f"X must have rows and columns, but its shape is {data.shape}.")
    return data[:, None] if data.ndim == 1 else data.rechunk({1: -1})


def empty_like(data: Any) -> Any:
    if not isinstance(data, da.Array):
        return data._meta
    if hasattr(data._meta, "tocsr"):
        return type(data._meta)((0, data.shape[1]), dtype=data.dtype)
    return np.empty((0, data.shape[1]), data.dtype)


def partitions(data: Any) -> list[Any]:
    return list(data.to_delayed().ravel()) if isinstance(data, da.Array) else data.to_delayed()


def _head(frame: Any) -> Any:
    """The first rows, from as few partitions as hold them."""
    import pandas as pd

    heads: list[Any] = []
    for partition in frame.partitions:
        heads.append(partition.map_partitions(_first, HEAD_ROWS, meta=frame._meta).compute())
        if sum(map(len, heads)) >= HEAD_ROWS:
            break
    return pd.concat(heads).iloc[:HEAD_ROWS]


def _first(frame: Any, rows: int) -> Any:
    return frame.iloc[:rows]


def _as_column(name: str, values: Any) -> Any:
    if getattr(values.dtype, "kind", "O") in "fiu" and isinstance(values.dtype, np.dtype):
        return as_vector(values, quote(name))
    from lineal._sources.memory.frames import as_column

    return as_column(values)


def _read(
    open_piece: Callable[[Any, str], Source],
    label: str,
    piece: Any,
    vectors: dict[str, Any],
    fields: Sequence[Field],
) -> Iterator[Batch]:
    """On a worker, the engine has put each partition in the place of its promise."""
    if dask.is_dask_collection(piece):
        piece, vectors = dask.compute(piece, vectors)
    source = open_piece(piece, label)
    if vectors:
        source = Attached(source, {name: _as_column(name, v) for name, v in vectors.items()})
    for part in source.parts(fields, 1) if source.rows else ():
        yield from part.batches()
