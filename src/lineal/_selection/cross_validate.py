"""How well a fit predicts rows that it has not seen, from one pass over the data."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lineal._design.objective import Objective
from lineal._errors import InputError, OptionError
from lineal._flow.plan import planned
from lineal._flow.prepare import prepare_one
from lineal._inference.cautions import about_data
from lineal._inference.robust import FULL_LEVERAGE
from lineal._native.doubledouble import Floats
from lineal._prediction.measures import ErrorMeasures
from lineal._problem.geometry import Geometry
from lineal._problem.problem import Problem
from lineal._rows.screen import Piece
from lineal._solvers.validation import curve_of, next_of, scored_path
from lineal._sources.batch import level_name
from lineal._spec.spec import FitOptions
from lineal._summary.cholesky import Cholesky
from lineal._summary.folds import MAX_FOLDS
from lineal._summary.system import Selection, system_of
from lineal._table import Table, table_of_rows
from lineal._text import counted, quote

_Row = tuple[str, ErrorMeasures]


def cross_validate(data: Any, target: Any, given: dict[str, Any]) -> tuple[Table, list[str]]:
    """`given` are the options of a fit, whose folds may be "loo"."""
    is_by_row = isinstance(given.get("folds"), str) and given["folds"].lower() == "loo"
    given = {**given, "folds": MAX_FOLDS} if is_by_row else given
    options = FitOptions(**given, validates=True)
    if options.cluster is not None or options.se not in ("auto", "none"):
        raise OptionError(
            "Cross-validation has no standard errors. To keep groups whole, see cv_by."
        )
    if is_by_row and (options.cv_order is not None or options.objective.search is not None):
        raise OptionError('folds="loo" takes fixed penalties, and no cv_order.')
    if uses_leverage := is_by_row and _has_short_cut(options):
        options = replace(options, folds=FitOptions.folds, validates=False, keeps_rows=True)
    rows, remarks = prepare_one(data, target, replace(options, se="none"), "cross-validation")
    if structure := rows.design.structure_name:
        raise OptionError(f"cross-validation does not go with {structure}.")
    warnings: list[str] = []
    with np.errstate(all="ignore"):
        if uses_leverage:
            found, whole = _by_leverage(rows, options.objective, warnings)
        else:
            found = list(_by_folds(rows, options, is_by_row, warnings))
            whole = sum((scores for _, scores in found), ErrorMeasures())
    coding, is_counted = rows.coding(rows.reading.tally), options.weight_kind == "frequency"
    keys = ("n", "mse", "rmse", "r2")
    listed = [
        [name, *map(own.as_dict(is_counted).get, keys)] for name, own in [*found, ("all", whole)]
    ]
    said = [*remarks.notes, *rows.reading.notes, *about_data(coding), *dict.fromkeys(warnings)]
    caption = f"Held-out errors in {quote(coding.design.target.name)}"
    return table_of_rows(("fold", *keys), listed, [caption]), said


def _has_short_cut(options: FitOptions) -> bool:
    """Leverage gives each row's refit, unless leaving it out would change a penalty or a mean."""
    objective = options.objective
    is_fixed = not objective.ridge or (options.weights is None and not objective.standardize)
    return objective.is_smooth and is_fixed and options.missing != "impute"


def _by_folds(
    data: Problem, options: FitOptions, is_by_row: bool, warnings: list[str]
) -> Iterator[_Row]:
    solver, objective = planned(data, replace(options, se="none")), options.objective
    if is_by_row and (data.source.rows or 0) > 2 * MAX_FOLDS:
        raise _too_many_rows()
    whole = solver.sample(data)
    if is_by_row and data.reading.tally.rows + data.reading.tally.missing_rows > MAX_FOLDS:
        raise _too_many_rows()
    if not is_by_row:
        data.require_row_for_each_fold()
    # A penalty is chosen within the training folds, which must be two.
    folds = whole.by_fold()[objective.search is not None and data.design.orders_folds :]
    if objective.search is not None and len(folds) < 3 - 2 * data.design.orders_folds:
        raise InputError("Choosing a penalty within the training folds needs three folds or more.")
    paths = []
    for training, held in folds:
        strength = objective.ridge
        if objective.search is not None:
            strength = curve_of(solver, training, objective, data.engine)[0].best
        paths.append(scored_path(solver, training, held, objective, np.array([strength])))
    for number, ((_, held), ((mse,), converged)) in enumerate(
        zip(folds, next_of(paths, 1), strict=True), start=1
    ):
        if not converged:
            warnings.append(f"{solver.title} did not converge on some folds.")
        name = (
            level_name(held.fold)
            if options.cv_by is not None
            else str(number if is_by_row else int(held.fold) + 1)
        )
        (mean, variance), weight = held.target_moments, held.weight
        weight = held.rows if options.weight_kind == "frequency" else weight
        yield (
            name,
            ErrorMeasures(
                round(held.rows) or 1, weight, math.sqrt(mse), math.nan, mean, math.sqrt(variance)
            ),
        )


def _too_many_rows() -> InputError:
    return InputError(
        f'With these options, folds="loo" refits each row, and takes up to {MAX_FOLDS:,} rows. '
        "Give a number of folds."
    )


def _by_leverage(
    data: Problem, objective: Objective, warnings: list[str]
) -> tuple[list[_Row], ErrorMeasures]:
    """A row's error without it is its residual over 1 − its leverage."""
    summary, coding = data.summary(precise=True)
    count = coding.tally.rows
    if not data.source.repeatable:
        raise InputError(f'{data.source.name} is too long to read twice, as folds="loo" must.')
    system = system_of(
        summary, Selection.of(summary, coding), objective.at(objective.ridge * (count - 1) / count)
    )
    work = partial(_left_out, Geometry(Cholesky(system, system.size <= 600)))
    rows, whole = list[_Row](), ErrorMeasures()
    for actual, predicted, weights in data.mapped(work):
        whole += ErrorMeasures.of(actual, predicted, weights)
        for at in range(len(actual) if count <= MAX_FOLDS else 0):
            own = slice(at, at + 1)
            rows.append(
                (str(len(rows) + 1), ErrorMeasures.of(actual[own], predicted[own], weights[own]))
            )
    if whole.rows < count:
        warnings.append(
            f"Not scored: {counted(count - whole.rows, 'row')} that the others cannot predict, "
            "such as one that is alone in its level."
        )
    if not whole.rows:
        raise InputError("The terms fit every row, so none can be predicted from the others.")
    return rows, whole


def _left_out(geometry: Geometry, piece: Piece) -> tuple[Floats, ...]:
    if not (complete := piece.screened()[0]).batch.rows:
        return (np.empty(0),) * 3
    block = complete.block
    weights = np.ones(block.rows) if block.weights is None else block.weights
    leverage, actual = weights * geometry.variances(block), np.asarray(block.targets[0], float)
    predicted = actual - geometry.residuals(block) / (1 - leverage)
    return tuple(own[leverage < FULL_LEVERAGE] for own in (actual, predicted, weights))
