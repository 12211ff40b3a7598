"""All the rows in memory, with those of each group together and in their order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lineal._batched.columns import SharedColumns
from lineal._batched.predictor import without_target
from lineal._design.block import Block
from lineal._errors import InputError
from lineal._machine import usable_memory
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.effects import VECTOR, new_table
from lineal._rows.screen import Piece, any_of, gaps_in
from lineal._rows.total import Total
from lineal._rows.wide import wide_rows
from lineal._sources.batch import Coded, Field
from lineal._sources.levels import united
from lineal._text import in_bytes, quote


class Read(NamedTuple):
    piece: Piece
    complete: Integers
    block: Block | None
    # Incomplete rows that can still be forecast.
    unfitted: Integers
    total: Total[Any]


def read_rows(piece: Piece) -> Read:
    design, batch = piece.design, piece.batch
    complete, dropped = piece.usable()
    if 0 < len(complete) == batch.rows:
        return Read(
            piece, complete, piece.block, complete[:0], piece.remarks() + Total(None, piece.tally())
        )
    others = np.ones(batch.rows, bool) if batch.blank is None else ~batch.blank
    others[complete] = False
    gaps = gaps_in(batch, design.needed(design.predictor_fields), design.derived, others)
    unfitted = np.flatnonzero(others & ~any_of(gaps.values(), batch.rows))
    block = piece.take(complete).block if len(complete) else None
    return Read(
        piece,
        complete,
        block,
        unfitted,
        piece.remarks() + Total(None, dropped + piece.tally(complete)),
    )


class OrderedRows:
    """A blank line, or a row without a key, is in no group."""

    def __init__(self, reads: Sequence[Read], on: Field | None) -> None:
        self._reads, self.on, self.design = reads, on, reads[0].piece.design
        self.batches = batches = [own.piece.batch for own in reads]
        self._firsts = np.cumsum([0, *(batch.rows for batch in batches)])
        self.count = int(self._firsts[-1])
        # The rows as they were given, group after group; None for all of them in their order.
        self.order: Integers | None = None
        self.edges = np.array([0, self.count])
        self.keys = [_end_to_end([batch[field] for batch in batches]) for field in self.design.by]
        blanks = [np.zeros(b.rows, bool) if b.blank is None else b.blank for b in batches]
        is_lost = any_of((own.codes < 0 for own in self.keys), self.count) | np.concatenate(blanks)
        if self.keys or is_lost.any():
            kept = np.flatnonzero(~is_lost)
            codes = [
                own.codes[kept].astype(np.min_scalar_type(len(own.levels))) for own in self.keys
            ]
            order = np.lexsort(codes) if codes else np.arange(len(kept))
            changes = any_of((np.diff(own[order]) != 0 for own in codes), len(kept) - 1)
            self.order, self.edges = kept[order], np.r_[0, np.flatnonzero(changes) + 1, len(kept)]
            self._places: Integers = np.full(self.count, -1)
            self._places[self.order] = np.arange(len(kept))
        self.moments = None if on is None else np.concatenate([batch[on] for batch in batches])

    def _placed(self, piece: int, rows: Integers) -> Integers:
        rows = rows + self._firsts[piece]
        return np.asarray(rows if self.order is None else self._places[rows])

    def in_order(self, values: Any) -> Any:
        return values if self.order is None else values[self.order]

    def as_given(self, values: Any) -> Any:
        if self.order is None:
            return values
        return np.append(values, np.nan if values.dtype.kind == "f" else 0)[self._places]

    def checked_moments(self) -> Floats | None:
        if self.on is None:
            return None
        moments, name = self.in_order(self.moments), quote(self.on.name)
        falls = np.append(False, moments[1:] < moments[:-1])
        falls[self.edges[:-1]] = False
        within = " of its group" * bool(self.keys)
        for is_wrong, cause in (
            (
                ~np.isfinite(moments),
                "is missing, so the row has no place in a window. Fill the cell",
            ),
            (falls, f"is out of order: less than in the previous row{within}. Sort the rows by it"),
        ):
            if is_wrong.any():
                row = int(self.in_order(np.arange(self.count))[is_wrong].min())
                at = int(np.searchsorted(self._firsts, row, "right")) - 1
                raise InputError(
                    f"{self.batches[at].place(row - int(self._firsts[at]))}: {name} {cause}."
                )
        return np.asarray(moments)

    def filled(self, layout: SharedColumns) -> tuple[Floats, Floats | None, Mask]:
        """The table, any weights, and which rows are complete."""
        count, width = int(self.edges[-1]), layout.dense + len(layout.keys)
        if (needed := 8 * count * (5 * width + 10)) > usable_memory():
            raise InputError(
                f"Windows over {count:,} rows of {width - 2:,} terms and levels need "
                f"{in_bytes(needed)} of memory, and there is {in_bytes(usable_memory())}."
            )
        table, is_complete = new_table(-(-count // VECTOR) * VECTOR, width), np.zeros(count, bool)
        weights = np.zeros(count) if self.design.weights else None
        for at, own in enumerate(self._reads):
            if own.block is None:
                continue
            if self.order is None and own.block.rows == own.piece.batch.rows:
                places: Any = slice(*self._firsts[at : at + 2])
                wide_rows(layout.keys, own.block, table[places])
            else:
                places = self._placed(at, own.complete)
                table[places, :width] = wide_rows(layout.keys, own.block)
            is_complete[places] = True
            if weights is not None:
                weights[places] = own.block.weights
        return table, weights, is_complete

    def unfitted(self, layout: SharedColumns) -> tuple[Integers, Floats]:
        places, values = [np.empty(0, int)], [np.empty((0, layout.dense + len(layout.keys)))]
        for at, own in enumerate(self._reads):
            if len(own.unfitted):
                places.append(self._placed(at, own.unfitted))
                values.append(
                    wide_rows(
                        layout.keys, without_target(self.design, own.piece.batch.take(own.unfitted))
                    )
                )
        return np.concatenate(places), np.concatenate(values)


def _end_to_end(columns: Sequence[Coded]) -> Coded:
    columns = [own.compacted() for own in columns]
    whole = united([own.levels for own in columns])
    lookups = np.split(whole.codes, np.cumsum([len(own.levels) for own in columns[:-1]]))
    pairs = zip(lookups, columns, strict=True)
    return Coded(
        np.concatenate([np.append(lookup, -1)[own.codes] for lookup, own in pairs]), whole.levels
    )
