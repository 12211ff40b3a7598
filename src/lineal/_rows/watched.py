"""Rows of a table that are watched for far codes: a fit stops at one, and a prediction warns."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from lineal._design.coding import Coding
from lineal._design.design import Design
from lineal._design.impute import as_read
from lineal._diagnosis import Code, Diagnosis
from lineal._rows.extremes import Extremes, about_range, with_codes
from lineal._rows.far_values import about_far_values
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece
from lineal._rows.total import T
from lineal._sources.batch import Batch
from lineal._sources.markers import Watch
from lineal._sources.wrapped import Amended
from lineal._text import quote


def watched(rows: Rows, model: Coding | None = None) -> Rows:
    """Return rows whose pass ends with an error at a far code. They may be more of a model's."""
    if rows.source.matrix_width is not None:
        return rows
    source = Amended(rows.source, partial(Batch.under, watch=_watch_of(rows, model)))
    return Rows(source, rows.design, rows.engine, rows.most_terms)


def compared(
    rows: Rows, model: Coding, function: Callable[[Piece], T], measured: Collection[str] = ()
) -> Callable[[Piece], T]:
    """Return the function, on pieces that note each code far from a model's training rows.

    The function itself notes the columns that are `measured`, by the batch's watch.
    """
    if rows.source.matrix_width is not None or not model.tally.ranges:
        return function
    return partial(_noting, _watch_of(rows, model), function, measured)


def _watch_of(rows: Rows, model: Coding | None) -> Watch:
    if model is None:
        return Watch(rows.source.name, rows.design.read_options.real_codes)
    # The new rows may have the target and the weights under other names.
    ranges, old, new = dict(model.tally.ranges), model.design, rows.design
    pairs = zip((*old.target_fields, old.weights), (*new.target_fields, new.weights), strict=False)
    for before, now in pairs:
        if before and now and before.name in ranges:
            ranges.setdefault(now.name, ranges[before.name])
    not_na = rows.source.read_options([]).real_codes
    return Watch(rows.source.name, not_na, ranges, model.tally.rows)


def _noting(
    watch: Watch, function: Callable[[Piece], T], measured: Collection[str], piece: Piece
) -> T:
    batch, extremes = piece.batch, Extremes(watch, piece.batch.rows, {}, {})
    if measured and batch.matrix is None:
        batch = batch.under(watch)
    else:
        measured = ()
    numbers = (f for f in piece.design.fields if f.kind == "number" and f.name not in measured)
    if vectors := {f.name: as_read(piece.design, batch, f) for f in numbers if batch.has(f)}:
        extremes.scan(vectors)
    if notes := about_extremes(extremes, piece.design):
        batch = replace(batch, notes=batch.notes + notes)
    return function(piece if batch is piece.batch else Piece(piece.design, batch))


def about_extremes(extremes: Extremes, design: Design) -> tuple[Diagnosis, ...]:
    return (*_about_far_codes(extremes), *about_far_values(extremes, design.predictor_names))


def _about_far_codes(extremes: Extremes) -> tuple[Diagnosis, ...]:
    return tuple(
        Code.FAR_CODES.saying(
            f"{quote(name)} holds {code:.15g}, far from its values in training "
            f"({about_range(span)}), and it was taken as a value. If it means missing, empty "
            "those cells, or fit with " + with_codes("na", [code]) + "."
        )
        for name, code, _, span in extremes.beyond_training()
    )
