"""A whole fit for each window, for all that the compiled loop does not do."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lineal._batched.flags import Flags, gist
from lineal._batched.members import excerpt, fit_member
from lineal._batched.ordered_rows import OrderedRows, Read, read_rows
from lineal._batched.spans import Window
from lineal._batched.windows import LEANING_FORECAST
from lineal._design.coding import Coding
from lineal._diagnosis import Code, Diagnosis
from lineal._engines.progress import Progress
from lineal._errors import InputError, OptionError
from lineal._fitted import INTERCEPT_NAME, Fit
from lineal._flow.prepare import Opened
from lineal._flow.solve import NO_REMARKS
from lineal._inference.statistics import r_squared
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._prediction.predictor import Predictor
from lineal._rows.rows import piece_of
from lineal._rows.total import NOTHING, Total
from lineal._sources.batch import Batch
from lineal._sources.streams import joined
from lineal._spec.spec import Spec


class WindowResults(NamedTuple):
    """Arrays run over the rows, group after group."""

    ordered: OrderedRows
    reading: Total[None]
    n: Floats | Integers
    # By term, what makes its column.
    estimates: dict[str, Callable[[], Floats]]
    errors: dict[str, Callable[[], Floats]]
    r2: Floats
    forecast: Floats
    flags: Flags
    has_enough_rows: bool


def in_groups(opened: Opened, reads: Iterable[Read]) -> tuple[OrderedRows, list[Read], Total[None]]:
    reads = [read for read in reads if read.piece.batch.rows]
    reading = sum((read.total for read in reads), NOTHING).judged()
    if not reading.tally.rows:
        raise opened.rows.no_rows(reading.tally)
    return OrderedRows(reads, opened.on), reads, reading


def fit_each_window(
    opened: Opened, spec: Spec, span: Window, min_rows: int | None
) -> WindowResults:
    rows, design, batches = opened.rows, opened.rows.design, list(opened.rows.raw(*opened.fields))
    ordered, _, reading = in_groups(opened, (read_rows(piece_of(design, b)) for b in batches))
    whole = replace(next(joined([batch for batch in batches if batch.rows])), notes=())
    whole = whole if ordered.order is None else whole.take(ordered.order)
    starts = span.starts(ordered.edges, ordered.checked_moments())
    usable = np.arange(whole.rows)[piece_of(design, whole).usable()[0]]
    complete = usable.searchsorted(np.arange(whole.rows), "right") - usable.searchsorted(starts)
    model = Coding(design.without_instruments, reading.tally)
    results = _Collected(model, complete)
    least = min_rows or model.design.width + design.intercept + 1
    chosen = np.flatnonzero(complete >= least).tolist()
    with Progress("Fitting windows", len(chosen), spec.execution.progress).bar() as advance:
        for at in chosen:
            advance(1)
            window = whole.take(slice(starts[at], at + 1))
            its_rows = excerpt(rows, partial(list, [window]), window.rows)
            try:
                fitted = fit_member(opened._replace(rows=its_rows, remarks=NO_REMARKS), spec)
            except OptionError:
                raise
            except InputError as error:
                results.refuse(at, error)
                continue
            if min_rows or complete[at] > len(fitted.estimates):
                is_last = at + 1 in ordered.edges
                results.add(at, fitted, None if is_last else whole.take(slice(at + 1, at + 2)))
    return results.finished(ordered, reading)


class _Collected:
    """The columns of results, filled in window by window."""

    def __init__(self, model: Coding, complete_rows: Integers) -> None:
        count = len(complete_rows)

        def blank() -> Floats:
            return np.full(count, np.nan)

        names = [INTERCEPT_NAME] * model.design.intercept + [c.name for c in model.columns]
        self.estimates = defaultdict(blank, {name: blank() for name in names})
        self.errors = defaultdict(blank, {name: blank() for name in names})
        self.flags = defaultdict[Diagnosis, Mask](lambda: np.zeros(count, bool))
        self.n, self.r2, self.forecast = complete_rows.astype(float), blank(), blank()
        self.has_enough_rows = False

    def refuse(self, at: int, error: InputError) -> None:
        causes = (one for one in self.flags if one.code is Code.NO_MODEL)
        self.flags[next(causes, Code.NO_MODEL.saying(error.message))][at] = True
        self.has_enough_rows = True

    def add(self, at: int, fitted: Fit, following: Batch | None) -> None:
        is_aliased = fitted.solution.aliased if fitted.solution else False
        estimates = np.where(is_aliased, np.nan, fitted.estimates)
        errors = fitted.covariance.errors if fitted.covariance else estimates * np.nan
        for name, estimate, error in zip(fitted.coefficient_names, estimates, errors, strict=True):
            self.estimates[name][at], self.errors[name][at] = estimate, error
        self.n[at], self.r2[at], self.has_enough_rows = fitted.n, r_squared(fitted), True
        for diagnosis in fitted.diagnoses:
            self.flags[gist(diagnosis.code)][at] = True
        if following:
            batch = piece_of(fitted.design, following).batch
            (self.forecast[at + 1],), gaps = Predictor(fitted, "blank")(batch)
            self.flags[LEANING_FORECAST][at + 1] = gaps.blind_rows or gaps.empty_cell_rows

    def finished(self, ordered: OrderedRows, reading: Total[None]) -> WindowResults:
        return WindowResults(
            ordered,
            reading,
            self.n if (self.n % 1).any() else self.n.astype(int),
            {name: values.view for name, values in self.estimates.items()},
            {name: values.view for name, values in self.errors.items()},
            self.r2,
            self.forecast,
            self.flags,
            self.has_enough_rows,
        )
