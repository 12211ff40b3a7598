"""Telling what a user passed as `data`. Arrays never import PyArrow."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from lineal._errors import InputError
from lineal._sources.attached import Attached
from lineal._sources.labels import compare_labels, is_dask, is_spark
from lineal._sources.memory.arrays import Matrix, as_matrix, as_numbers, as_vector
from lineal._sources.memory.sparse import Sparse
from lineal._sources.scan import Scan
from lineal._sources.source import Expected, Source
from lineal._sources.streams import Stream, copied
from lineal._sources.wrapped import Noted
from lineal._text import counted, quoted_listing

if TYPE_CHECKING:
    import pyarrow as pa

# The DuckDB relation that each thread opened last.
_last = threading.local()


def open_source(data: Any, expected: Expected) -> Source:
    if isinstance(data, Source):
        return data
    if files := as_scan(data):
        return _of_scan(files, expected)
    if is_spark(data):
        from lineal._sources.memory.spark import SparkFrame

        return SparkFrame(data)
    if is_dask(data):
        from lineal._sources.memory.collections import DaskCollection

        return DaskCollection(data, partial(_in_memory, expected))
    if hasattr(data, "collect_schema") and hasattr(data, "collect_batches"):  # lazy Polars
        return _query(data.collect_batches, expected)
    if hasattr(data, "sql_query"):  # a DuckDB relation
        return _relation(data, expected)
    if hasattr(type(data), "fetchmany"):
        from lineal._sources.databases import tables_of_cursor

        return _tables("The cursor", partial(tables_of_cursor, data))
    if hasattr(type(data), "cursor") or hasattr(type(data), "mapPartitions"):
        raise InputError(
            "Give a cursor that has run the query, or a frame; not a connection or an RDD."
        )
    if hasattr(type(data), "table_uri"):
        from lineal._sources.tables.delta import open_delta

        return open_delta(data)
    if hasattr(type(data), "get_fragments"):
        from lineal._sources.tables.dataset import open_dataset

        return open_dataset(data)
    if hasattr(type(data), "scan_batches"):  # a dataset's scanner
        return _tables("The scanner", data.to_batches)
    if isinstance(data, io.IOBase):
        raise InputError("lineal reads a file by its path, not through an open file object.")
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__len__"):
        import pyarrow as pa

        if not isinstance(data, pa.RecordBatchReader):
            data = pa.RecordBatchReader.from_stream(data)
    # A loader of tensors may shuffle or change its rows, so it is read once.
    if isinstance(data, Iterator) or (
        isinstance(data, Iterable) and not isinstance(data, Collection) and not _is_held(data)
    ):
        return _stream(
            "The iterator", lambda: map(copied, map(_as_arrays, data)), expected, repeatable=False
        )
    if isinstance(data, list | tuple) and data and all(_is_table(v) or _is_pair(v) for v in data):
        return _stream("The list", lambda: map(_as_arrays, data), expected, repeatable=True)
    return _in_memory(expected, data)


def _of_scan(files: Scan, expected: Expected) -> Source:
    if files.is_database:
        from lineal._sources.databases import tables_of_query

        return _tables("The query", partial(tables_of_query, files))
    from lineal._sources.files import open_files

    return open_files(files, expected)


def _is_held(data: object) -> bool:
    return any(hasattr(data, name) for name in ("__array__", "tocsr", "__arrow_c_stream__"))


def _as_arrays(item: Any) -> object:
    """Turn PyTorch's tensors, which may lie on a GPU, into arrays, and its pairs into tuples."""
    if isinstance(item, list | tuple) and len(item) == 2 and getattr(item[0], "ndim", 0) > 0:
        return tuple(map(_as_arrays, item))
    if isinstance(item, dict):
        return {name: _as_arrays(column) for name, column in item.items()}
    if hasattr(type(item), "detach"):
        tensor = item.detach().cpu()
        return (tensor.float() if tensor.element_size() == 2 else tensor).numpy()
    return item


def as_scan(data: object) -> Scan | None:
    paths: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return Scan(tuple(map(os.fspath, paths)))
    return data if isinstance(data, Scan) else None


def is_series(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "name") and hasattr(value, "to_frame")


def _relation(relation: object, expected: Expected) -> Source:
    """Return a DuckDB relation's rows. Its connection has room for only one open result."""
    import pyarrow as pa

    def run() -> Iterable[pa.RecordBatch]:
        if hasattr(_last, "source") and (waiting := _last.source()):
            waiting.rewind()
        reader: Iterable[pa.RecordBatch] = pa.RecordBatchReader.from_stream(relation)
        return reader

    _last.source = ref(source := _query(run, expected))
    return source


def _query(run: Callable[[], Iterable[object]], expected: Expected) -> Stream:
    source = _stream("The query", run, expected, repeatable=True)
    source.is_recomputed = True
    return source


def _tables(name: str, tables: Callable[[], Iterable[pa.Table | pa.RecordBatch]]) -> Source:
    """Return a source of Arrow data that can be read once. Messages number its rows from 0."""
    from lineal._sources.memory.frames import frames_of

    return Stream(name, lambda: frames_of(tables(), name), repeatable=False)


def _stream(
    name: str, items: Callable[[], Iterable[Any]], expected: Expected, *, repeatable: bool
) -> Stream:
    def pieces() -> Iterator[Source]:
        first: Source | None = None
        for number, item in enumerate(items()):
            is_pair = isinstance(item, tuple) and len(item) == 2
            table, label = item[0] if is_pair else item, f"Batch {number:,}"
            if isinstance(item, tuple | list) and len(item) > 2 and getattr(item[0], "ndim", 0) > 1:
                raise InputError(
                    f"{label} has {len(item)} parts. Give (X, y), or a dict of columns."
                )
            piece = _in_memory(expected, table, label)
            if is_pair:
                if expected.target in piece.names:
                    raise InputError(
                        f"{label}: X has a column named like the target, {expected.target}."
                    )
                piece = Attached(piece, {expected.target: as_vector(item[1], f"{label}: y")})
                piece.pairs = True
            if notes := list(compare_labels(table, {"y": item[1]} if is_pair else {})):
                piece = Noted(piece, notes)
            first = first or piece
            if piece.matrix_width != first.matrix_width:
                raise InputError(f"{label} does not have as many columns as the first batch.")
            yield piece

    return Stream(name, pieces, repeatable=repeatable)


def _in_memory(expected: Expected, data: object, name: str | None = None) -> Source:
    names = expected.matrix_columns
    if is_series(data):
        data = _series_as_data(data, names)
    if _is_table(data):
        from lineal._sources.memory.frames import Frame

        return Frame(data, name or "The frame")
    if hasattr(data, "tocsr"):
        source: Source = Sparse(data, names)
    else:
        array = as_numbers(data, "X")
        is_row = array.ndim == 1 and names is not None and len(names) > 1
        source = Matrix(as_matrix(array[None] if is_row else array), names)
    if names is not None and source.matrix_width != len(names):
        raise InputError(
            f"X has {counted(source.matrix_width or 0, 'column')}, but the model takes "
            f"{len(names):,}: {quoted_listing(names)}."
        )
    source.name = name or source.name
    return source


def _series_as_data(series: Any, names: Sequence[str] | None) -> object:
    """Return one row if the series' labels are the model's columns, and otherwise one column."""
    if names and hasattr(series, "iloc") and (len(names) > 1 or names[0] in series.index):
        return series.to_dict()
    return series.to_frame() if isinstance(series.name, str) and series.name else series


def _is_table(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if hasattr(data, "tocsr") or is_series(data):
        return False
    return isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__")


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and getattr(item[0], "ndim", 0) > 0
