"""Refusing a column of millions of identifiers before each has become a Python object."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lineal._design.design import MAX_NAMED_TERMS, require_few_enough
from lineal._rows.rows import Rows
from lineal._sources.batch import Field, Numbers

if TYPE_CHECKING:
    import pyarrow as pa


def require_few_levels(passes: Rows) -> None:
    source, rows = passes.source, passes.source.rows or 0
    if rows <= MAX_NAMED_TERMS or not source.repeatable or source.is_distributed:
        return
    for factor in passes.design.categories:
        profile = source.profile(factor.field.name)
        if (len(profile.words) + len(profile.numbers)) * rows > MAX_NAMED_TERMS * profile.rows:
            _count_levels(passes, factor.field, rows)


def _count_levels(passes: Rows, field: Field, rows: int) -> None:
    """Count distinct values, until the rate of new ones so far would not reach the limit."""
    read = Field(field.name, "number" if field.kind == "code" else "raw")
    distinct, seen = np.empty(0, np.uint64), 0
    batches = (batch for part in passes.source.parts([read], 1) for batch in part.batches())
    for batch in batches:
        keys = (_keys(some[read]) for some in batch.split(2**16))
        # Sorting takes a tenth of the memory of a hash table.
        distinct, seen = np.sort(np.concatenate([distinct, *keys])), seen + batch.rows
        distinct = distinct[np.diff(distinct, prepend=~distinct[:1]) != 0]
        # The baseline, and a missing value, are no terms.
        require_few_enough(len(distinct) - 2)
        if len(distinct) * rows <= MAX_NAMED_TERMS * seen:
            return


def _keys(values: Numbers | pa.Array) -> NDArray[np.uint64]:
    """Return 64 bits for each value, the same for equal ones."""
    if isinstance(values, np.ndarray):
        return (values + 0.0).astype(np.float64).view(np.uint64)
    from lineal._sources.arrow import hashes

    return hashes(values)
