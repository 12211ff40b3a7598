"""A source with a seeded fold for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lineal._sources.batch import Batch, Coded, Field, Part
from lineal._sources.source import Source
from lineal._sources.wrapped import Wrapped

FOLD = Field("(fold)", "code")


class Folded(Wrapped):
    """A row's fold follows from its position, however the rows are cut into parts."""

    def __init__(self, source: Source, folds: int, seed: int) -> None:
        super().__init__(source)
        source.count_rows()
        self._deal = partial(
            _dealt, folds, np.random.SeedSequence(seed).generate_state(1, np.uint64)
        )

    def whole(self, fields: Sequence[Field]) -> Batch | None:
        batch = self._source.whole([field for field in fields if field != FOLD])
        return batch and next(self._deal(Part(lambda: iter([batch]), batch.rows), 0))

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        start = 0
        for part in self._source.parts([field for field in fields if field != FOLD], threads):
            yield replace(part, batches=partial(self._deal, part, start))
            start += part.filled_rows()


def _dealt(folds: int, key: Any, part: Part, start: int) -> Iterator[Batch]:
    """Rows are dealt like cards. Each round begins at a fold that a hash of its number picks."""
    for batch in part.batches():
        first, offset = divmod(start, folds)
        mixed = np.arange(first, first + batch.rows // folds + 2, dtype=np.uint64) + key
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed *= np.uint64(factor)
            mixed ^= mixed >> np.uint64(31)
        turns = (mixed % np.uint64(folds)).astype(np.int16)
        codes: Any = (turns[:, None] + np.arange(folds, dtype=np.int16)).ravel() % folds
        codes, filled = codes[offset : offset + batch.rows], batch.rows
        if batch.blank is not None:
            places = np.cumsum(~batch.blank)
            codes, filled = codes[np.maximum(places - 1, 0)], int(places[-1])
        yield batch.with_columns({FOLD: Coded(codes, range(folds))})
        start += filled
