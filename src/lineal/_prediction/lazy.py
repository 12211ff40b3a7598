"""Predictions for a Dask collection, as a Dask array."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
from dask.delayed import delayed

from lineal._native.doubledouble import Floats
from lineal._sources.memory.collections import as_rows, empty_like, partitions


def predict_lazily(
    predict: Callable[..., Floats], data: object, unseen: str, outputs: tuple[int, ...] = ()
) -> da.Array:
    rows, work = as_rows(data), partial(predict, unseen=unseen)
    # A missing column is refused now, not when the result is computed.
    work(empty_like(rows))
    if isinstance(rows, da.Array) and outputs:
        chunks = rows.chunks[0], outputs
        return rows.map_blocks(work, chunks=chunks, dtype=np.float64, meta=np.empty((0, 0)))
    if isinstance(rows, da.Array):
        return rows.map_blocks(work, drop_axis=1, dtype=np.float64, meta=np.empty(0))
    shared, shape = delayed(work), (np.nan, *outputs)
    pieces = [da.from_delayed(shared(piece), shape, np.float64) for piece in partitions(rows)]
    return da.concatenate(pieces)
