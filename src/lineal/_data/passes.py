"""One pass over the usable rows of a source."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np

from lineal._data.screen import complete_rows, looks_complete, tally_used
from lineal._design.block import Block, batches_of, block_of, numeric_product, with_derived
from lineal._design.coding import terms_so_far
from lineal._design.design import Design
from lineal._design.tally import Tally, count_by_column
from lineal._engines.threads import Executor, reduce_pairwise
from lineal._errors import InputError, TooWideError
from lineal._sources.batch import Batch, Part, batch_rows, joined_notes
from lineal._sources.source import Source
from lineal._sources.text.totals import Ending
from lineal._text import counted, quote

T = TypeVar("T")


@dataclass(frozen=True)
class Total(Generic[T]):
    """What some rows add up to. `value` is None while no row was usable."""

    value: T | None = None
    tally: Tally = field(default_factory=Tally)
    notes: tuple[str, ...] = ()
    endings: Mapping[str, Ending] = field(default_factory=dict)

    def __add__(self, later: Total[T]) -> Total[T]:
        values: list[Any] = [value for value in (self.value, later.value) if value is not None]
        endings = {**self.endings, **later.endings}
        for file in self.endings.keys() & later.endings.keys():
            endings[file] = self.endings[file] + later.endings[file]
        notes = joined_notes(self.notes, later.notes)
        return Total(reduce_pairwise(values, add), self.tally + later.tally, notes, endings)

    def judged(self) -> Total[T]:
        """Once every row is in: with a note for each file that may end in totals."""
        findings = (note for file, ending in self.endings.items() for note in ending.judge(file))
        return replace(self, notes=(*self.notes, *findings), endings={})


@dataclass(frozen=True)
class Reducer(Generic[T]):
    """Functions from a block to something that adds up. They give None on NaN or infinity."""

    # For blocks of a few megabytes, which it may copy.
    on_small: Callable[[Block], T | None]
    # Tried first, on a batch of any size: clean data is then read once and never copied.
    in_place: Callable[[Block], T | None] | None = None
    # Whether `in_place` makes nothing as long as its block, which may then be a whole part.
    copies_nothing: bool = False


@dataclass(frozen=True)
class Passes:
    source: Source
    design: Design
    executor: Executor
    refuse_missing: bool = False
    # A pass ends with a TooWideError as soon as the levels found make more terms than this.
    most_terms: float = math.inf

    def run(self, reducer: Reducer[T]) -> Total[T]:
        parts = self.source.parts(self.design.fields, self.executor.threads)
        work = partial(_reduce_part, self.design, self.refuse_missing, self.most_terms, reducer)
        combine: Callable[[Total[T], Total[T]], Total[T]] = partial(
            _add_within, self.design, self.most_terms
        )
        return combine(self.executor.map_reduce(parts, work, combine) or Total(), Total()).judged()

    def no_rows(self, tally: Tally) -> InputError:
        causes = []
        if tally.missing_rows:
            columns = count_by_column(tally.missing_by_column)
            causes.append(f"{counted(tally.missing_rows, 'row')} with missing values ({columns})")
        if tally.zero_weight_rows:
            causes.append(f"{counted(tally.zero_weight_rows, 'row')} of weight 0")
        only = f", only {' and '.join(causes)}" if causes else ""
        return InputError(f"{self.source.name} has no rows to fit{only}.")

    def run_again(self, reducer: Reducer[T], first: Tally) -> T:
        total = self.run(reducer)
        if total.value is None or total.tally.rows != first.rows:
            raise InputError(f"{self.source.name} changed between two readings of it.")
        return total.value


def _add_within(design: Design, most_terms: float, first: Total[T], later: Total[T]) -> Total[T]:
    total = first + later
    _require_within(design, most_terms, total.tally)
    return total


def _require_within(design: Design, most_terms: float, tally: Tally) -> None:
    if design.categories and (terms := terms_so_far(design, tally)) > most_terms:
        raise TooWideError(terms)


def _reduce_part(
    design: Design, refuse_missing: bool, most_terms: float, reducer: Reducer[T], part: Part
) -> Total[T]:
    def totals() -> Iterator[Total[T]]:
        for batch in batches_of(design, part, reducer.copies_nothing):
            if batch.sheet or batch.notes:
                yield remarks_on(design, batch)
            batch = with_derived([design.target, *design.derived], batch)
            if any(len(batch[factor.field].levels) > most_terms for factor in design.categories):
                complete = complete_rows(design, batch, refuse_missing)[0]
                _require_within(design, most_terms, tally_used(design, complete))
            if batch.rows and (whole := _attempt(design, batch, reducer.in_place)):
                yield whole
                continue
            for piece in batch.split(batch_rows(design.width) // 2):
                yield _reduce_piece(design, refuse_missing, reducer, piece)

    return reduce_pairwise(totals(), add) or Total()


def remarks_on(design: Design, batch: Batch) -> Total[Any]:
    """What a file's batch says besides its rows."""
    summed = list(dict.fromkeys([*design.target.columns, *design.predictor_fields]))
    ending = Ending.of(batch, summed) if batch.sheet else None
    return Total(notes=batch.notes, endings={batch.sheet: ending} if batch.sheet and ending else {})


def _reduce_piece(
    design: Design, refuse_missing: bool, reducer: Reducer[T], piece: Batch
) -> Total[T]:
    if reducer.in_place is None and (whole := _attempt(design, piece, reducer.on_small)):
        return whole
    complete, dropped = complete_rows(design, piece, refuse_missing)
    if not complete.rows:
        return Total(tally=dropped)
    for function in (reducer.in_place, reducer.on_small):
        if total := _attempt(design, complete, function):
            return total + Total(tally=dropped)
    raise _overflow(design, complete)


def _attempt(
    design: Design, batch: Batch, function: Callable[[Block], T | None] | None
) -> Total[T] | None:
    if function is None or not looks_complete(design, batch):
        return None
    value = function(block_of(design, batch))
    return None if value is None else Total(value, tally_used(design, batch))


def _overflow(design: Design, batch: Batch) -> InputError:
    for term in design.products:
        values = None if design.whole_width else numeric_product(term, batch)
        if values is not None and not np.isfinite(values).all():
            name = quote(":".join(factor.name for factor in term))
            place = batch.place(int(np.isfinite(values).argmin()))
            return InputError(f"{place}: the term {name} is too large for float64. Rescale it.")
    return InputError(f"{batch.place(0)}: the values from here on exceed float64. Rescale them.")
