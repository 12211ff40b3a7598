"""From data and options to the results of a moving window."""

import math
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lineal._batched.by_group import prepare_small
from lineal._batched.columns import SharedColumns, with_main_effects
from lineal._batched.ordered_rows import Lined, read_rows
from lineal._batched.results import key_column
from lineal._batched.spans import Window, microseconds_of
from lineal._batched.windows import Windows
from lineal._design.block import offset_of
from lineal._design.coding import Coding
from lineal._errors import InputError, OptionError
from lineal._inference.cautions import about_data, about_order
from lineal._rows.total import Total
from lineal._rows.wide import keys_of
from lineal._spec.spec import FitOptions, refuse
from lineal._text import quote

_RESULTS = ("n", "r2", "forecast")


class Rolled(NamedTuple):
    # For a `Table`, with a value for each row as it was given.
    columns: dict[str, Any]
    # Those of them that hold the keys, and `on`.
    by: list[str]
    on: str | None
    warnings: list[str]


def roll(
    data: Any, target: Any, options: FitOptions, window: Any, min_rows: Any, stderr: bool
) -> Rolled:
    span, objective = Window.of(window), options.objective
    refused = {
        objective.penalty_name: not objective.is_smooth,
        "--cluster": options.cluster is not None,
        f"--se {options.se}": options.robust_kind,
    }
    refuse(refused, "rolling windows")
    refuse({"--stderr": stderr and objective.ridge}, "ridge, whose slopes are biased")
    _require_min_rows(min_rows, span)
    if span.microseconds and options.on is None:
        raise OptionError("A span of time needs --on to name the column of the rows' dates.")
    given = replace(options, by=() if options.by is None else options.by)
    rows, remarks = prepare_small(data, target, given, "rolling windows")
    if span.microseconds and remarks.order and remarks.order.kind == "number":
        raise InputError(f"{quote(remarks.order.name)} holds no dates, so give the window in rows.")
    design, rows.design = rows.design, with_main_effects(rows.design)
    fields = dict.fromkeys([*design.fields, *filter(None, [remarks.order])])
    with np.errstate(all="ignore"):
        reads = [own for own in rows.mapped(read_rows, list(fields)) if own.piece.batch.rows]
        total = sum((own.total for own in reads), Total[Any]()).judged()
        if not total.tally.rows:
            raise rows.no_rows(total.tally)
        keys = dict.fromkeys(chain.from_iterable(keys_of(own.block) for own in reads if own.block))
        layout, lined = (
            SharedColumns(Coding(design, total.tally), tuple(keys)),
            Lined(reads, remarks.order),
        )
        places = (
            span.starts(lined.edges, lined.checked_moments()),
            lined.edges,
            lined.unfitted(layout),
        )
        windows = Windows(
            layout,
            objective,
            *lined.filled(layout),
            *places,
            min_rows or span.rows,
            rows.engine.threads,
        )
        notes = [*remarks.notes, *total.notes, *about_data(layout.coding), *windows.warnings()]
        return _tabled(
            windows, lined, stderr, [*notes, *about_order(layout.coding, remarks.unfollowed)]
        )


def _require_min_rows(min_rows: Any, span: Window) -> None:
    if min_rows is not None and (not isinstance(min_rows, Integral) or int(min_rows) < 1):
        raise OptionError(f"--min-rows must be a whole number from 1 up, not {min_rows!r}.")
    if int(min_rows or 0) > (span.rows or math.inf):
        raise OptionError(f"--min-rows {min_rows} is more than the window's {span.rows:,} rows.")


def _tabled(windows: Windows, lined: Lined, stderr: bool, warnings: list[str]) -> Rolled:
    design, names = lined.design, list(enumerate(windows.layout.names))
    terms = {
        name + " (term)" * (name in _RESULTS): at for at, name in names[not design.intercept :]
    }
    work: dict[str, Any] = {
        **{name: partial(windows.estimates, at) for name, at in terms.items()},
        **{f"stderr({name})": partial(windows.errors, at) for name, at in terms.items() if stderr},
        "r2": windows.r2,
        "forecast": windows.forecast,
    }

    def made(name: str) -> Any:
        with np.errstate(all="ignore"):
            return lined.as_given(work[name]())

    found = {"n": lined.as_given(windows.n), **{name: made(name) for name in work}}
    if design.offsets:
        found["forecast"] += np.concatenate([offset_of(design, batch) for batch in lined.batches])
    leading: dict[str, Any] = {
        field.name + " (key)" * (field.name in found): partial(
            key_column, coded.levels, coded.codes
        )
        for field, coded in zip(design.by, lined.keys, strict=True)
    }
    by, on = list(leading), None
    if lined.on:
        on = lined.on.name + " (key)" * (lined.on.name in found | leading)
        leading[on] = (
            partial(_as_dates, lined.moments) if lined.on.kind == "date" else lined.moments
        )
    return Rolled(leading | found, by, on, warnings)


def _as_dates(days: Any) -> Any:
    ticks = microseconds_of(np.nan_to_num(days)).astype(np.int64).view("M8[us]")
    return np.where(np.isnan(days), np.datetime64("NaT", "us"), ticks)
