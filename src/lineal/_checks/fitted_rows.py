"""The pass that checks a model's assumptions."""

import math
from dataclasses import replace

import numpy as np

from lineal._checks.checker import Checker
from lineal._errors import InputError
from lineal._fitted import Fit
from lineal._flow.errors import open_fitted, other_rows
from lineal._flow.update import error_spec
from lineal._inference.wald import Coefficients
from lineal._problem.problem import Problem
from lineal._refusals import Feature, require_suitable
from lineal._rows.inputs import NewData
from lineal._rows.rows import Rows
from lineal._rows.total import Reducer
from lineal._sources.names import Names
from lineal._steps.absorbed import Absorbed
from lineal._table import Table


def check_rows(model: Coefficients, new: NewData, *, is_shell: bool = False) -> Table:
    fitted = model.fitted
    require_suitable(Feature.RESIDUAL_CHECKS, fitted)
    rows = open_as_fitted(fitted, new)
    checker = Checker(model, rows.design)
    if fitted.design.absorbed:
        from lineal._checks.absorbed import AbsorbedChecker

        with np.errstate(all="ignore"):
            absorbed = AbsorbedChecker(Absorbed(Problem(rows, is_streamed=True)), fitted)
            noises = (f.require_solution("checks").residual_norm for f in (fitted, absorbed.refit))
            if absorbed.refit.n != fitted.n or not math.isclose(*noises, rel_tol=1e-6):
                raise _other_rows(fitted, rows, absorbed.refit.tally.rows)
            return absorbed.checks(is_shell=is_shell)
    total = rows.add_up(Reducer(checker))
    if total.value is None or not checker.is_of_fitted_rows(total.value.powers):
        raise _other_rows(fitted, rows, total.tally.rows)
    return checker.table(total.value, is_shell=is_shell)


def open_as_fitted(fitted: Fit, new: NewData) -> Rows:
    """Open rows that gaps cost what they cost the fit, with its unit and time if they have them."""
    fitted.require_predictions()
    design = fitted.design
    instruments = (
        factor for term in fitted.read.design.terms[len(design.terms) :] for factor in term
    )
    screens = *fitted.provenance.screens, *instruments
    rows = open_fitted(
        fitted.coding, screens, new, error_spec({"se": "none"}, design.depending_like(None))
    )
    is_there = Names(rows.source.names, "").matches
    if all(is_there(field.name) for field in (design.unit, design.time) if field):
        return rows.under(replace(rows.design, unit=design.unit, time=design.time))
    return rows


def _other_rows(fitted: Fit, rows: Rows, count: int) -> InputError:
    return other_rows(rows, fitted.tally.rows, count, lacks_weights=bool(fitted.design.weights))
