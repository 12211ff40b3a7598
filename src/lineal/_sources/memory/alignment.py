"""Which rows of one Dask collection go with which rows of another."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
import dask.array as da
import numpy as np

from lineal._diagnosis import Code, Diagnosis
from lineal._errors import InputError
from lineal._sources.memory.arrays import as_vector
from lineal._sources.memory.frames import as_column
from lineal._text import quote

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed

    from lineal._sources.arrow import Arrow
    from lineal._sources.batch import Numbers

DaskData: TypeAlias = "da.Array | dd.DataFrame | dd.Series"
# Pieces of a vector, or promises of them, each with the rows to take from it.
Slices: TypeAlias = list[tuple[Any, slice]]

# These give the rows of a partition in the order in which they happen to arrive.
_SHUFFLE = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")


def is_part_of(series: dd.Series, frame: dd.DataFrame) -> bool:
    """Return whether the series is computed from the frame's partitions, row for row."""
    if not all(dask.is_dask_collection(one) and hasattr(one, "loc") for one in (series, frame)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    if not are_co_aligned(frame.expr, series.expr):
        return False
    if frame.index.simplify()._name == series.index.simplify()._name:
        return True
    same = frame.index.map_partitions(
        _is_same, series.index, meta=(None, bool), align_dataframes=False
    )
    return bool(same.compute().all())


def _is_same(first: pd.Index, other: pd.Index) -> pd.Series:
    import pandas as pd

    return pd.Series([first.equals(other)])


def relation(first: dd.DataFrame | dd.Series, other: dd.Series) -> str:
    """Call their indexes "same", "reordered" or "different". Only sums of hashes travel."""
    if is_part_of(other, first):
        return "same"
    (labels, order), (other_labels, other_order) = _index_hashes(first), _index_hashes(other)
    if labels != other_labels:
        return "different"
    return "same" if order == other_order else "reordered"


def shuffles_of(collection: DaskData) -> set[Hashable]:
    graph = collection.__dask_graph__() if dask.is_dask_collection(collection) else ()
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    return {name for name in names if _SHUFFLE.search(str(name))}


def lengths_of(pieces: Sequence[Delayed]) -> list[int]:
    return list(dask.compute(*map(dask.delayed(len), pieces)))


class Vector:
    """Values that go with a collection's rows by position."""

    def __init__(self, name: str, values: Any) -> None:
        self.shuffles = shuffles_of(values)
        if isinstance(values, da.Array):
            if np.isnan(values.shape[0]):
                values = values.copy().compute_chunk_sizes()
            if values.shape[1:] not in ((), (1,)):
                raise InputError(
                    f"{quote(name)} must be one column, but its shape is {values.shape}."
                )
            values = values.ravel()
            self._pieces, lengths = list(values.to_delayed()), values.chunks[0]
        elif dask.is_dask_collection(values):
            self._pieces = values.to_delayed()
            lengths = lengths_of(self._pieces)
        else:
            if np.ndim(values) != 1:
                values = as_vector(values, quote(name))
            self._pieces, lengths = [as_column(values)], [len(values)]
        self._edges = [0, *accumulate(lengths)]

    def __len__(self) -> int:
        return self._edges[-1]

    def cut(self, start: int, stop: int) -> Slices:
        """Return the pieces that hold those rows."""
        spans = zip(self._pieces, pairwise(self._edges), strict=True)
        shares = [
            (p, slice(max(start - a, 0), stop - a)) for p, (a, b) in spans if a < stop and b > start
        ]
        return [(p, s) if dask.is_dask_collection(p) else (p[s], slice(None)) for p, s in shares]


def column_of(shares: Slices) -> Numbers | Arrow:
    """Join what `cut` gave, once it is computed, into one column."""
    pieces = [(p.iloc if hasattr(p, "iloc") else p)[rows] for p, rows in shares]
    if len(pieces) > 1 and hasattr(pieces[0], "iloc"):
        import pandas as pd

        return as_column(pd.concat(pieces))
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, pieces)) else np.concatenate
    return as_column(join(pieces) if len(pieces) > 1 else pieces[0])


def _index_hashes(table: dd.DataFrame | dd.Series) -> tuple[int, int]:
    """Return Σ hash and Σ position · hash of the index, modulo 2**64."""
    pieces = table.index.to_delayed() if dask.is_dask_collection(table) else [table.index]
    rows = labels = order = 0
    for count, plain, placed in dask.compute(*map(dask.delayed(_hash_sums), pieces)):
        rows, labels, order = rows + count, labels + plain, order + placed + rows * plain
    return labels % 2**64, order % 2**64


def _hash_sums(index: pd.Index) -> tuple[int, int, int]:
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(index).to_numpy()
    return len(hashes), int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def by_chance(name: str) -> Diagnosis:
    return Code.ALIGNMENT.saying(
        f"Rows were matched with {name} by position, but Dask leaves their order to chance after "
        "a merge or shuffle, so the pairs may be wrong. Pass one frame with all the columns."
    )
