"""Sources that give each row a fold: at random, or in order along a column such as time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lineal._design.design import Factor
from lineal._errors import InputError
from lineal._native.doubledouble import Floats, Integers
from lineal._rows.ranks import CLOSER_CELLS, FIRST_CELLS, Counts, ValueRange, at_ranks
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece
from lineal._rows.total import added_in_pairs
from lineal._sources.batch import Batch, Coded, Field, Part
from lineal._sources.source import Source
from lineal._sources.wrapped import Wrapped
from lineal._text import quote

FOLD = Field("(fold)", "code")


class Folded(Wrapped):
    """A source with seeded folds. A row's fold follows from its position alone."""

    def __init__(self, source: Source, folds: int, seed: int) -> None:
        super().__init__(source)
        source.count_rows()
        key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._deal = partial(_dealt, folds, key)

    def whole(self, fields: Sequence[Field]) -> Batch | None:
        batch = self._source.whole([field for field in fields if field != FOLD])
        return batch and next(self._deal(Part(lambda: iter([batch]), batch.rows), 0))

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        start = 0
        for part in self._source.parts([field for field in fields if field != FOLD], threads):
            yield replace(part, batches=partial(self._deal, part, start))
            start += part.filled_rows()


def _dealt(folds: int, key: Integers, part: Part, start: int) -> Iterator[Batch]:
    """Deal the rows to folds like cards. A hash of its number picks where a round begins."""
    for batch in part.batches():
        first, offset = divmod(start, folds)
        mixed = np.arange(first, first + batch.rows // folds + 2, dtype=np.uint64) + key
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed *= np.uint64(factor)
            mixed ^= mixed >> np.uint64(31)
        turns = (mixed % np.uint64(folds)).astype(np.int16)
        codes = np.ravel(np.add.outer(turns, np.arange(folds, dtype=np.int16)) % folds)
        codes, filled = codes[offset : offset + batch.rows], batch.rows
        if batch.blank is not None:
            places = np.cumsum(~batch.blank)
            codes, filled = codes[np.maximum(places - 1, 0)], int(places[-1])
        yield batch.with_columns({FOLD: Coded(codes, range(folds))})
        start += filled


def in_order(rows: Rows, column: Field, folds: int) -> Rows:
    """Return the rows in folds along that column. They are even, but equal values stay together."""
    source, design = rows.source, rows.design
    # As one more offset, it is read and screened with the rest.
    offsets = (*design.offsets, Factor(column.name, column))
    passes = rows.under(replace(design, offsets=offsets))

    def count(spans: Sequence[ValueRange], cells: int = CLOSER_CELLS) -> list[Counts]:
        return passes.reduce(partial(_counts, column, spans, cells), added_in_pairs) or []

    counts = count([ValueRange(-np.inf, np.inf)], FIRST_CELLS)
    if not counts or len(counts[0].cells) < 2:
        raise InputError(f"{quote(column.name)} needs two different values to order the folds by.")
    ends = np.cumsum(counts[0].counts)
    ranks = ends[:-1] if len(ends) <= folds else np.arange(1, folds) * ends[-1] // folds
    edges = np.unique(list(at_ranks(counts[0], ranks.tolist(), count).values()))
    field = Field(f"{column.name} (order)", "code")
    design = replace(design, folds=field, orders_folds=True)
    return Rows(_Ordered(source, column, field, edges), design, rows.engine)


def _counts(column: Field, spans: Sequence[ValueRange], cells: int, piece: Piece) -> list[Counts]:
    if piece.design.targets[1:]:
        # They share their folds, whichever rows each of them lacks.
        piece = Piece(replace(piece.design, targets=()), piece.batch)
    values = np.asarray(piece.screened()[0].batch[column], np.float64)
    return [Counts.of(span.of(values), cells) for span in spans]


class _Ordered(Wrapped):
    def __init__(self, source: Source, column: Field, field: Field, edges: Floats) -> None:
        super().__init__(source)
        self._column, self._field, self._edges = column, field, edges

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        read = dict.fromkeys(self._column if field == self._field else field for field in fields)
        for part in self._source.parts(list(read), threads):
            cut = partial(_with_folds, self._column, self._field, self._edges, part)
            yield replace(part, batches=cut) if self._field in fields else part


def _with_folds(column: Field, field: Field, edges: Floats, part: Part) -> Iterator[Batch]:
    for batch in part.batches():
        values = batch[column]
        codes = np.where(values == values, np.searchsorted(edges, values, "right"), -1)
        yield batch.with_columns({field: Coded(codes, list(range(len(edges) + 1)))})
