"""Folds that follow each other along a column, such as time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from lineal._design.design import Factor
from lineal._errors import InputError
from lineal._native.doubledouble import Floats
from lineal._rows.ranks import CLOSER_CELLS, FIRST_CELLS, Counts, ValueRange, at_ranks
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece
from lineal._sources.batch import Batch, Coded, Field, Part
from lineal._sources.source import Source
from lineal._sources.wrapped import Wrapped
from lineal._text import quote


def in_order(rows: Rows, column: Field, folds: int) -> Rows:
    """Return the rows in folds along that column. They are even, but equal values stay together."""
    source, design = rows.source, rows.design
    # As one more offset, it is read and screened with the rest.
    offsets = (*design.offsets, Factor(column.name, column))
    passes = rows.under(replace(design, offsets=offsets))
    counts = passes.reduce(
        partial(_counts, column, [ValueRange(-np.inf, np.inf)], FIRST_CELLS), _added
    )
    if not counts or len(counts[0].cells) < 2:
        raise InputError(f"{quote(column.name)} needs two different values to order the folds by.")
    ends = np.cumsum(counts[0].counts)
    ranks = ends[:-1] if len(ends) <= folds else np.arange(1, folds) * ends[-1] // folds

    def closer(spans: Sequence[ValueRange]) -> Any:
        return passes.reduce(partial(_counts, column, spans, CLOSER_CELLS), _added)

    edges = np.unique(list(at_ranks(counts[0], ranks.tolist(), closer).values()))
    field = Field(f"{column.name} (order)", "code")
    design = replace(design, folds=field, orders_folds=True)
    return Rows(_Ordered(source, column, field, edges), design, rows.engine)


def _counts(column: Field, spans: Sequence[ValueRange], cells: int, piece: Piece) -> list[Counts]:
    if piece.design.targets[1:]:
        # They share their folds, whichever rows each of them lacks.
        piece = Piece(replace(piece.design, targets=()), piece.batch)
    values = np.asarray(piece.screened()[0].batch[column], np.float64)
    return [Counts.of(span.of(values), cells) for span in spans]


def _added(first: list[Counts], later: list[Counts]) -> list[Counts]:
    return list(map(add, first, later))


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
