"""Fitting by the normal equations."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._data.passes import Passes
from lineal._design.design import plain_design
from lineal._design.tally import Tally
from lineal._engines.threads import blas_threads_for
from lineal._errors import InputError
from lineal._fit.options import FitOptions
from lineal._fitted import ExactFit
from lineal._inference.cautions import about_data, about_exact
from lineal._inference.robust import with_robust_errors
from lineal._solvers.ladder import Attempt, Exact, is_small, solve_exactly
from lineal._solvers.quick import solve_directly
from lineal._summary.solution import solution_of
from lineal._summary.system import Penalty
from lineal._text import quoted_listing


def fit_exactly(options: FitOptions, passes: Passes, float32: Collection[str]) -> ExactFit:
    attempt = solve_exactly(options.exact, passes, options.penalty, options.search)
    fitted = model_of(attempt, options.exact, options.standard_errors)
    if options.is_robust:
        with blas_threads_for(attempt.factors.system.size, passes.executor.threads):
            fitted = with_robust_errors(fitted, attempt.factors, passes)
    found = about_exact(fitted, attempt, float32)
    return replace(fitted, warnings=(*attempt.total.notes, *about_data(fitted), *found))


def fit_directly(data: Any, target: Any, options: FitOptions) -> ExactFit | None:
    """None unless this is `fit(X, y)` on a small matrix that has nothing to warn of."""
    if type(data) is not np.ndarray or type(target) is not np.ndarray or not options.are_plain:
        return None
    if (
        data.ndim != 2
        or target.shape != data.shape[:1]
        or {data.dtype.kind, target.dtype.kind} - {*"fiu"}
    ):
        return None
    rows, width = data.shape
    if not 0 < width < rows - 1 or not is_small(rows, width + 2):
        return None
    with np.errstate(all="ignore"):
        found = solve_directly(data, target)
    tally = Tally(rows, weight=float(rows))
    return found and ExactFit(plain_design(width), tally, Penalty(), *found, "classical")


def model_of(attempt: Attempt, solver: Exact, se: str) -> ExactFit:
    solution = solution_of(attempt.factors, attempt.accuracy)
    shared = attempt.design, attempt.total.tally, attempt.penalty
    fitted = ExactFit(*shared, attempt.summary, solution, se, solver=solver, curve=attempt.curve)
    _require_representable(fitted)
    return fitted


def _require_representable(fitted: ExactFit) -> None:
    solution = fitted.solution
    if math.isinf(fitted.tally.weight):
        raise InputError("The sum of the weights lies beyond the range of float64. Rescale them.")
    sizes = [solution.residual_norm, solution.explained_norm]
    names = np.array(fitted.coefficient_names, dtype=object)
    beyond = list(names[~np.isfinite(solution.estimates + solution.unit_errors)])
    if beyond or not np.isfinite(sizes).all():
        raise InputError(
            f"The results for {quoted_listing(beyond or [fitted.design.target.name])} lie beyond "
            "the range of float64. Rescale the data."
        )
