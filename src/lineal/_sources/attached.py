"""A source with vectors beside it: a target, weights or clusters that are not among its columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import lru_cache, partial
from itertools import filterfalse
from typing import TYPE_CHECKING

import numpy as np

from lineal._cached import cached_property
from lineal._errors import InputError
from lineal._sources.batch import Batch, Field, Numbers, Part
from lineal._sources.profile import Profile, profile_of_numbers
from lineal._sources.source import HEAD_ROWS, Source
from lineal._sources.wrapped import Wrapped
from lineal._text import counted, quote

if TYPE_CHECKING:
    from lineal._sources.arrow import Arrow


class Attached(Wrapped):
    def __init__(self, source: Source, vectors: Mapping[str, Numbers | Arrow]) -> None:
        super().__init__(source)
        self._vectors = vectors
        del self.names

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return [*filterfalse(self._vectors.__contains__, self._source.names), *self._vectors]

    def profile(self, name: str) -> Profile:
        if name not in self._vectors:
            return self._source.profile(name)
        vector = self._vectors[name]
        if not isinstance(vector, np.ndarray):
            from lineal._sources.columns import profile_column

            return profile_column(vector[:HEAD_ROWS])
        return profile_of_numbers(len(vector), vector.dtype, vector[:HEAD_ROWS])

    def is_plain_number(self, name: str) -> bool:
        return name not in self._vectors and self._source.is_plain_number(name)

    def whole(self, fields: Sequence[Field]) -> Batch | None:
        batch = self._source.whole([field for field in fields if field.name not in self._vectors])
        if batch is None:
            return None
        require_lengths(self.name, batch.rows, self._vectors)
        attached = [field for field in fields if field.name in self._vectors]
        return self._beside(batch, attached, 0)

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        attached = [field for field in fields if field.name in self._vectors]
        rest = [field for field in fields if field.name not in self._vectors]
        shortest = min(map(len, self._vectors.values()))
        start = 0
        for part in self._source.parts(rest, threads):
            rows = sum(batch.rows for batch in part.batches()) if part.rows is None else part.rows
            # Once a vector has run out, only count the rows, for the message.
            if start + rows <= shortest:
                yield replace(part, batches=partial(self._read, part, attached, start))
            start += rows
        require_lengths(self.name, start, self._vectors)

    def _read(self, part: Part, fields: Sequence[Field], start: int) -> Iterator[Batch]:
        for batch in part.batches():
            yield self._beside(batch, fields, start)
            start += batch.rows

    def _beside(self, batch: Batch, fields: Sequence[Field], start: int) -> Batch:
        extra = {f: self._vectors[f.name][start : start + batch.rows] for f in fields}
        for field, values in extra.items():
            if field.kind != "number" or not isinstance(values, np.ndarray):
                from lineal._sources.columns import read_column

                extra[field] = read_column(values, field, batch.place)
        return batch.with_columns(extra)


class WithTargets(Attached):
    """A matrix beside a matrix of targets, which stays whole when the first one does."""

    def __init__(
        self,
        source: Source,
        names: tuple[str, ...],
        targets: Numbers,
        others: Mapping[str, Numbers | Arrow],
    ) -> None:
        super().__init__(source, {**dict(zip(names, targets.T, strict=True)), **others})
        self._targets, self._columns = targets, _positions(names)

    def _beside(self, batch: Batch, fields: Sequence[Field], start: int) -> Batch:
        count = len(self._columns)
        if batch.matrix is not None or count == 1 or list(self._columns) != fields[:count]:
            return super()._beside(batch, fields, start)
        rows = slice(start, start + batch.rows)
        batch = super()._beside(batch, fields[count:], start)
        return Batch(batch.rows, batch.columns, batch.place, self._targets[rows], self._columns)


@lru_cache(maxsize=8)
def _positions(names: tuple[str, ...]) -> dict[Field, int]:
    return {Field(name, "number"): at for at, name in enumerate(names)}


def require_lengths(source: str, rows: int, vectors: Mapping[str, Sized]) -> None:
    for name, vector in vectors.items():
        if len(vector) != rows:
            raise InputError(
                f"The lengths differ: {source} has {counted(rows, 'row')}, "
                f"but {quote(name)} has {counted(len(vector), 'value')}."
            )
