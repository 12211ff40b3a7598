"""Rows are matched by position. Their labels show where that is not what was meant."""

from collections.abc import Iterator, Mapping
from typing import Any

from lineal._errors import InputError
from lineal._text import quote


def compare_labels(data: Any, vectors: Mapping[str, Any], is_strict: bool = True) -> Iterator[str]:
    """A note for each of the named vectors, or columns of a dict, that disagrees with the first.

    If it `is_strict`, a frame and a vector that are one set of rows in two orders are refused.
    """
    if is_spark(data):
        return
    named = (
        {quote(k): v for k, v in data.items()} if isinstance(data, dict) else {"the frame": data}
    )
    for name, vector in () if is_dask(data) else (*named.items(), *vectors.items()):
        if is_dask(vector):
            from lineal._sources.memory.alignment import by_chance, shuffles_of

            yield from [by_chance(name)] * bool(shuffles_of(vector))
    labelled = [pair for pair in (*named.items(), *vectors.items()) if hasattr(pair[1], "loc")]
    for name, other in labelled[1:]:
        first_name, first = labelled[0]
        relation = _relation(first, other)
        if relation == "reordered" and is_strict and first is data:
            raise InputError(
                f"The frame and {name} have the same index in different orders. "
                "Reindex one by the other, or pass .to_numpy() to match rows by position."
            )
        if relation != "same":
            yield (
                f"The index of {name} differs from that of {first_name}, and rows were matched by "
                "position. If they are not in one order, join them first; if they are, pass "
                ".to_numpy()."
            )


def _relation(first: Any, other: Any) -> str:
    """One of "same", "reordered" and "different". Other lengths are refused elsewhere."""
    if is_dask(first) or is_dask(other):
        from lineal._sources.memory.alignment import relation

        return relation(first, other)
    left, right = first.index, other.index
    if len(left) != len(right) or left.equals(right):
        return "same"
    return "reordered" if left.is_unique and left.isin(right).all() else "different"


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and hasattr(value, "to_delayed")


def is_spark(value: Any) -> bool:
    """A frame or a column. They make up any attribute that they are asked for."""
    return type(value).__module__.startswith("pyspark.sql")
