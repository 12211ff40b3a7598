"""A PyArrow dataset, of which only the wanted columns are read."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from lineal._errors import InputError
from lineal._sources.batch import Field, Part
from lineal._sources.memory.frames import Frame
from lineal._sources.names import Names
from lineal._sources.profile import Profile
from lineal._sources.source import HEAD_ROWS, Source
from lineal._sources.streams import Stream
from lineal._text import reason


class Dataset(Source):
    name, is_recomputed = "The dataset", True

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.names = dataset, dataset.schema.names
        self._head = Frame(dataset.head(HEAD_ROWS), self.name)

    def profile(self, name: str) -> Profile:
        return self._head.profile(name)

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        found = Names(self.names, self.name).positions(field.name for field in fields)
        columns = [self.names[at] for at in sorted(set(found.values()))]
        return Stream(self.name, lambda: self._frames(columns), True).parts(fields, threads)

    def _frames(self, columns: list[str]) -> Iterator[Source]:
        start = 0
        try:
            # By default Arrow reads far ahead, and memory grows with the files.
            for batch in self._dataset.to_batches(
                columns=columns, batch_readahead=2, fragment_readahead=1
            ):
                yield Frame(batch, self.name, start)
                start += len(batch)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.name} cannot be read: {reason(error)}.") from None
