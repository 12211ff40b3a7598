"""The pass that checks a model's assumptions."""

import math

import numpy as np

from lineal._checks.checker import Checker
from lineal._errors import InputError
from lineal._fitted import Fit
from lineal._inference.wald import Coefficients
from lineal._problem.problem import Problem
from lineal._rows.inputs import NewData, open_for
from lineal._rows.rows import Rows
from lineal._rows.total import Reducer
from lineal._steps.absorbed import Absorbed
from lineal._table import Table


def check_rows(model: Coefficients, new: NewData, *, is_shell: bool = False) -> Table:
    checker, fitted = Checker(model), model.fitted
    rows = open_for(fitted.design, fitted.levels, new, "Checking")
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


def _other_rows(fitted: Fit, rows: Rows, count: int) -> InputError:
    cause = "has other values"
    if fitted.design.weights and not rows.design.weights:
        cause = "lacks the weights"
    elif count != fitted.tally.rows:
        cause = f"has {count:,} usable rows, and the model {fitted.tally.rows:,}"
    return InputError(f"{rows.source.name} {cause}. Checks need the rows that were fitted.")
