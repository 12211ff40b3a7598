"""Pickles with gaps, which a cluster's worker fills with the data that lies there."""

import io
import pickle
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def dumps_without(part: object, kind: type[T], base: type[pickle.Pickler]) -> tuple[bytes, list[T]]:
    """Return the part's pickle with a numbered gap for each value of `kind`, and those values."""
    left_out: list[T] = []

    def number(value: object) -> int | None:
        if not isinstance(value, kind):
            return None
        left_out.append(value)
        return len(left_out) - 1

    # Dask and Spark each bring a copy of cloudpickle, so the pickler's class is an argument.
    pickler = base(stream := io.BytesIO())
    pickler.persistent_id = number  # type: ignore[method-assign]
    pickler.dump(part)
    return stream.getvalue(), left_out


class GapFiller(pickle.Unpickler):
    """An unpickler that puts `fill(number)` in each gap."""

    def __init__(self, pickled: bytes, fill: Callable[[int], object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._fill = fill

    def persistent_load(self, number: int) -> object:
        return self._fill(number)
