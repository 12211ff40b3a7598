"""Columns such as "state^year", whose levels are the combinations of those of others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from lineal._design.choose import Chooser, crossed_names
from lineal._sources.batch import Batch, Coded, Field, Part, level_name
from lineal._sources.read_options import ReadOptions
from lineal._sources.source import Source
from lineal._sources.wrapped import Wrapped

# No level holds it, so two combinations never read alike.
_BETWEEN = "\x1f"


def with_crossings(source: Source, fields: Iterable[Field]) -> Source:
    """Return a source that also gives those of the fields that cross its columns."""
    names = {field: crossed_names(field.name, source) for field in fields if "^" in field.name}
    parts = {f: Chooser(source, ()).groupings(some) for f, some in names.items() if some[1:]}
    return _Crossed(source, parts) if parts else source


class _Crossed(Wrapped):
    def __init__(self, source: Source, parts: Mapping[Field, Sequence[Field]]) -> None:
        super().__init__(source)
        self._parts, self.pairs = parts, source.pairs

    def _read(self, fields: Sequence[Field]) -> list[Field]:
        return [*dict.fromkeys(one for field in fields for one in self._parts.get(field, [field]))]

    def read_options(self, fields: Sequence[Field]) -> ReadOptions:
        return self._source.read_options(self._read(fields))

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        made = {field: self._parts[field] for field in fields if field in self._parts}
        for part in self._source.parts(self._read(fields), threads):
            yield replace(part, batches=partial(_with_crossed, made, part))


def _with_crossed(made: Mapping[Field, Sequence[Field]], part: Part) -> Iterator[Batch]:
    for batch in part.batches():
        columns = {f: reduce(_crossed, map(batch.__getitem__, some)) for f, some in made.items()}
        yield batch.with_columns(columns)


def _crossed(first: Coded, second: Coded) -> Coded:
    from lineal._sources.levels import taken

    is_known, size = (first.codes >= 0) & (second.codes >= 0), max(len(second.levels), 1)
    pairs = first.codes[is_known].astype(np.int64) * size + second.codes[is_known]
    codes = np.full(len(is_known), -1, np.int32)
    pairs, codes[is_known] = np.unique(pairs, return_inverse=True)
    names = (
        map(level_name, taken(coded.levels, places))
        for coded, places in zip((first, second), np.divmod(pairs, size), strict=True)
    )
    return Coded(codes, tuple(map(_BETWEEN.join, zip(*names, strict=True)))).compacted()
