"""A block with a dense column for every level: the dense terms, the target, and then `keys`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._native.dense import Columns
from lineal._native.doubledouble import Floats, Integers
from lineal._native.effects import new_table, sweep_rows


def keys_of(block: Block) -> Iterator[LevelKey]:
    for number, term in enumerate(block.coded):
        for code in np.flatnonzero(np.bincount(term.codes)).tolist():
            yield number, term.levels[code]


def key_places(block: Block, keys: Sequence[LevelKey], absent: int = 0) -> list[Integers]:
    """Return, for each coded term, the place of each of its levels among the keys."""
    position = {key: at for at, key in enumerate(keys)}
    return [
        np.array([position.get((number, levels), absent) for levels in term.levels], np.intp)
        for number, term in enumerate(block.coded)
    ]


def wide_columns(block: Block, places: Sequence[Integers], count: int) -> Columns:
    """Return the block's dense columns, followed by a column for each of `count` keys."""
    if not count:
        return block.in_place()
    is_plain = all(term.values is None for term in block.coded)
    dummies = np.zeros((block.rows, count), np.float32 if is_plain else np.float64)
    for term, columns in zip(block.coded, places, strict=True):
        dummies[np.arange(block.rows), columns[term.codes]] = (
            1 if term.values is None else term.values
        )
    return replace(block, targets=[*block.targets, dummies]).in_place()


def is_finite(block: Block) -> bool:
    arrays = block.matrix.data if block.is_sparse else block.matrix, *block.vectors, *block.targets
    values = (term.values for term in block.coded if term.values is not None)
    return all(np.isfinite(array).all() for array in (*arrays, *values) if array.dtype.kind == "f")


def wide_rows(keys: Sequence[LevelKey], block: Block, out: Floats | None = None) -> Floats:
    """Return the dense terms, the target, the keys and the ones. Other levels have no column."""
    is_known = set(keys_of(block)).issubset(keys)
    places = key_places(block, keys, absent=len(keys) * (not is_known))
    columns = wide_columns(block, places, len(keys) + (not is_known))
    rows = out if is_known and out is not None else new_table(block.rows, columns.width, np.empty)
    sweep_rows(columns, np.zeros(columns.width), [], out=rows)
    rows = rows[:, : columns.width]
    return rows if is_known else np.delete(rows, -2, axis=1)
