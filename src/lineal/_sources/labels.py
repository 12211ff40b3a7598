"""Rows are matched by position. Their labels show where that is not what was meant."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from lineal._diagnosis import Code, Diagnosis
from lineal._errors import InputError
from lineal._text import quote

if TYPE_CHECKING:
    import pandas as pd


def compare_labels(
    data: object, vectors: Mapping[str, object], *, is_strict: bool = True
) -> Iterator[Diagnosis]:
    """Yield a note for each vector, or column of a dict, whose index differs from the first's.

    If it `is_strict`, a frame and a vector that are one set of rows in two orders are refused.
    """
    if is_spark(data):
        return
    named = [("the frame", data), *vectors.items()]
    if isinstance(data, dict):
        named[:1] = [(quote(name), column) for name, column in data.items()]
    for name, vector in () if is_dask(data) else named:
        if is_dask(vector):
            from lineal._sources.memory.alignment import by_chance, shuffles_of

            if shuffles_of(vector):
                yield by_chance(name)
    labelled = [(name, vector) for name, vector in named if hasattr(vector, "loc")]
    for name, other in labelled[1:]:
        first_name, first = labelled[0]
        relation = _relation(first, other)
        if relation == "reordered" and is_strict and first is data:
            raise InputError(
                f"The frame and {name} have the same index in different orders. "
                "Reindex one by the other, or pass .to_numpy() to match rows by position."
            )
        if relation != "same":
            yield Code.ALIGNMENT.saying(
                f"The index of {name} differs from that of {first_name}, and rows were matched by "
                "position. If they are not in one order, join them first; if they are, pass "
                ".to_numpy()."
            )


def _relation(first: pd.DataFrame | pd.Series, other: pd.Series) -> str:
    """Return "same", "reordered" or "different". Unequal lengths are refused elsewhere."""
    if is_dask(first) or is_dask(other):
        from lineal._sources.memory.alignment import relation

        return relation(first, other)
    left, right = first.index, other.index
    if len(left) != len(right) or left.equals(right):
        return "same"
    return "reordered" if left.is_unique and left.isin(right).all() else "different"


def is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__") and hasattr(value, "to_delayed")


def is_spark(value: object) -> bool:
    """Tell Spark's frames and columns by module, since they make up any attribute asked for."""
    return type(value).__module__.startswith("pyspark.sql")
