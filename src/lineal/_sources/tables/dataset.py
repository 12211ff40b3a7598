"""A PyArrow dataset, of which only the needed columns are read."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow.dataset as ds

from lineal._sources.arrow import refusing
from lineal._sources.batch import Field, Part
from lineal._sources.memory.frames import Frame, frames_of
from lineal._sources.names import Names
from lineal._sources.profile import Profile
from lineal._sources.source import HEAD_ROWS, Source
from lineal._sources.streams import Stream


class Dataset(Source):
    name, is_recomputed = "The dataset", True

    def __init__(self, dataset: ds.Dataset) -> None:
        self._dataset, self.names = dataset, dataset.schema.names
        self._head = Frame(dataset.head(HEAD_ROWS), self.name)

    def profile(self, name: str) -> Profile:
        return self._head.profile(name)

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        positions = Names(self.names, self.name).sorted_positions(field.name for field in fields)
        frames = partial(self._frames, [self.names[at] for at in positions])
        return Stream(self.name, frames, repeatable=True).parts(fields, threads)

    def _frames(self, columns: list[str]) -> Iterator[Source]:
        with refusing(f"{self.name} cannot be read"):
            # By default Arrow reads far ahead, and memory grows with the files.
            batches = self._dataset.to_batches(
                columns=columns, batch_readahead=2, fragment_readahead=1
            )
            yield from frames_of(batches, self.name)
