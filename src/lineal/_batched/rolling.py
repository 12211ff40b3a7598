"""From data and a spec to the results of a moving window."""

import math
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lineal._batched.by_group import is_stackable
from lineal._batched.columns import SharedColumns, with_main_effects
from lineal._batched.flags import FLOAT32_INFLATION, once_each, summarised
from lineal._batched.keys import key_column
from lineal._batched.ordered_rows import read_rows
from lineal._batched.separate_windows import WindowResults, fit_each_window, in_groups
from lineal._batched.spans import Window, microseconds_of
from lineal._batched.window_scores import robust_errors
from lineal._batched.windows import Windows
from lineal._covariance.covariance import NoErrors
from lineal._design.block import offset_of
from lineal._design.coding import Coding
from lineal._diagnosis import Code, Diagnosis
from lineal._diagnostics.rules import diagnose_rows, level_order
from lineal._errors import InputError, OptionError
from lineal._flow.prepare import Batching, Opened, open_rows
from lineal._message import option
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._refusals import Feature, require_compatible
from lineal._rows.wide import keys_of
from lineal._solvers.lasso.scaled import require_bounded_terms
from lineal._spec.spec import Spec
from lineal._text import quote

_RESULTS = ("n", "r2", "forecast")
_TOO_SHORT = Code.NO_MODEL.saying(
    "No window has enough complete rows, so all results are null. See " + option("min_rows") + "."
)


class Rolling(NamedTuple):
    """The options of `rolling` that are none of a fit."""

    window: object
    min_rows: object = None
    stderr: bool = False


class Rolled(NamedTuple):
    # For a `Table`, with a value for each row as it was given, target after target.
    columns: dict[str, Any]
    # Those of them that hold the keys, and `on`.
    by: list[str]
    on: str | None
    diagnoses: list[Diagnosis]


def roll(data: object, target: object, spec: Spec, batching: Batching, rolling: Rolling) -> Rolled:
    span, objective, min_rows = Window.of(rolling.window), spec.objective, rolling.min_rows
    penalty = not objective.is_unpenalised and objective.penalty_name
    require_compatible(
        {Feature.ERRORS: rolling.stderr and option("stderr"), Feature.PENALTY: penalty}
    )
    if min_rows is not None and (not isinstance(min_rows, Integral) or int(min_rows) < 1):
        raise OptionError(
            option("min_rows") + f" must be a whole number from 1 up, not {min_rows!r}."
        )
    if (least := int(min_rows) if isinstance(min_rows, Integral) else 0) > (span.rows or math.inf):
        raise OptionError(
            option("min_rows", least) + f" is more than the window's {span.rows:,} rows."
        )
    if span.microseconds and batching.on is None:
        raise OptionError(
            "A span of time needs " + option("on") + " to name the column of the rows' dates."
        )
    opened = open_rows(data, target, spec, batching)
    if span.microseconds and opened.on and opened.on.kind == "number":
        raise InputError(f"{quote(opened.on.name)} holds no dates, so give the window in rows.")
    has_errors = spec.covariance.needs_rows or (
        rolling.stderr and not isinstance(spec.covariance, NoErrors)
    )
    if len(targets := opened.rows.design.targets) == 1:
        return _roll_one(opened, spec, span, least or span.rows, has_errors)
    opened = opened.stored()
    each = [
        _roll_one(opened.of_targets([one]), spec, span, least or span.rows, has_errors)
        for one in targets
    ]
    return _stacked([one.name for one in targets], each)


def _roll_one(
    opened: Opened, spec: Spec, span: Window, min_rows: int | None, has_errors: bool
) -> Rolled:
    design, results = opened.rows.design, None
    with np.errstate(all="ignore"):
        if is_stackable(design, spec) and spec.objective.is_smooth and not design.clusters:
            results = _compiled(opened, spec, span, min_rows)
        results = results or fit_each_window(opened, spec, span, min_rows)
        coding = Coding(design, results.reading.tally)
        require_bounded_terms(spec.objective, coding)
        diagnoses = [*opened.remarks.notes, *results.reading.notes, *diagnose_rows(coding)]
        said = {diagnosis.code for diagnosis in diagnoses} - {Code.ONE_LEVEL}
        flags = {one: windows for one, windows in results.flags.items() if one.code not in said}
        diagnoses += [
            *summarised(flags, "window", lambda _: ""),
            *[_TOO_SHORT] * (not results.has_enough_rows),
        ]
        diagnoses += level_order(coding, opened.remarks.unfollowed)
        return _tabled(results, has_errors, diagnoses)


def _compiled(
    opened: Opened, spec: Spec, span: Window, min_rows: int | None
) -> WindowResults | None:
    """Return None if the rows turn out to need the one way."""
    rows, design, covariance = opened.rows, opened.rows.design, spec.covariance
    ordered, reads, reading = in_groups(
        opened, rows.under(with_main_effects(design)).mapped(read_rows, opened.fields)
    )
    keys = dict.fromkeys(chain.from_iterable(keys_of(read.block) for read in reads if read.block))
    layout = SharedColumns(Coding(design, reading.tally), tuple(keys))
    places = (
        span.starts(ordered.edges, ordered.checked_moments()),
        ordered.edges,
        ordered.unfitted(layout),
    )
    windows = Windows(
        layout,
        spec.objective,
        *ordered.filled(layout),
        *places,
        min_rows,
        rows.engine.threads,
        covariance.needs_rows,
    )
    may_fit_rounding = rows.source.repeatable and Problem(rows).float32_columns
    if (
        may_fit_rounding
        and (windows.is_fitted & (windows.solved.inflation > FLOAT32_INFLATION)).any()
    ):
        return None
    variances, flags = robust_errors(windows, covariance) if covariance.needs_rows else (None, {})
    terms, forecast = list(enumerate(layout.names))[not design.intercept :], windows.forecast()
    if design.offsets:
        forecast += ordered.in_order(
            np.concatenate([offset_of(design, b) for b in ordered.batches])
        )
    return WindowResults(
        ordered,
        reading,
        windows.n,
        {name: partial(windows.estimates, at) for at, name in terms},
        {name: partial(windows.errors, at, variances) for at, name in terms},
        windows.r2(),
        forecast,
        windows.flags() | flags,
        bool(windows.has_enough_rows.any()),
    )


def _tabled(results: WindowResults, has_errors: bool, diagnoses: list[Diagnosis]) -> Rolled:
    ordered = results.ordered
    names = {term: term + " (term)" * (term in _RESULTS) for term in results.estimates}
    columns = {"n": ordered.as_given(results.n)}
    columns |= {name: ordered.as_given(results.estimates[term]()) for term, name in names.items()}
    for term, name in names.items() if has_errors else ():
        columns[f"stderr({name})"] = ordered.as_given(results.errors[term]())
    columns |= {"r2": ordered.as_given(results.r2), "forecast": ordered.as_given(results.forecast)}
    leading: dict[str, Any] = {
        field.name + " (key)" * (field.name in columns): partial(key_column, key.levels, key.codes)
        for field, key in zip(ordered.design.by, ordered.keys, strict=True)
    }
    by, on = list(leading), None
    if ordered.on and ordered.moments is not None:
        on = ordered.on.name + " (key)" * (ordered.on.name in columns | leading)
        is_date = ordered.on.kind == "date"
        leading[on] = partial(_as_dates, ordered.moments) if is_date else ordered.moments
    return Rolled(leading | columns, by, on, diagnoses)


def _stacked(targets: list[str], each: list[Rolled]) -> Rolled:
    """Return the targets' tables one below the other."""
    tables = [{k: v() if callable(v) else v for k, v in one.columns.items()} for one in each]
    count, names = len(tables[0]["n"]), dict.fromkeys(chain.from_iterable(tables))
    columns = {
        name: np.concatenate([t.get(name, np.full(count, np.nan)) for t in tables])
        for name in names
    }
    key = "target" + " (key)" * ("target" in columns)
    diagnoses = once_each({name: one.diagnoses for name, one in zip(targets, each, strict=True)})
    columns = {key: np.repeat(np.array(targets, object), count)} | columns
    return Rolled(columns, [key, *each[0].by], each[0].on, diagnoses)


def _as_dates(days: Floats) -> np.ndarray:
    ticks = microseconds_of(np.nan_to_num(days)).astype(np.int64).view("M8[us]")
    return np.where(np.isnan(days), np.datetime64("NaT", "us"), ticks)
