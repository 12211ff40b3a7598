"""From data and options to a fitted model, by the solver that the planner picks."""

from dataclasses import replace
from typing import Any

import numpy as np

from lineal._data.data import Data
from lineal._data.levels import require_few_levels
from lineal._design.choose import Chooser
from lineal._design.design import MAX_NAMED_TERMS, require_few_enough
from lineal._design.objective import Objective
from lineal._engines.threads import blas_threads_for
from lineal._errors import InputError, TooWideError
from lineal._fit.options import FitOptions
from lineal._fit.plan import shape_of
from lineal._fit.planner import able_solvers, affordable_passes, choose, most_terms
from lineal._fit.prepare import prepare
from lineal._fitted import Fitted
from lineal._inference.cautions import about_data
from lineal._inference.robust import with_errors
from lineal._machine import usable_memory
from lineal._solvers.solver import Shape, Solver


def fit_model(data: Any, target: Any, options: FitOptions) -> Fitted:
    return fit_prepared(*prepare(data, [target], options), options)


def fit_prepared(data: Data, chooser: Chooser, options: FitOptions) -> Fitted:
    require_few_levels(data)
    # Overflow is judged from the results.
    with np.errstate(all="ignore"):
        fitted = _solve(data, options.solver, options.objective, shape_of(data, options))
        if kind := options.robust_kind:
            with blas_threads_for(len(fitted.estimates), data.engine.threads):
                fitted = with_errors(fitted, kind, data)
    if options.se == "none":
        fitted = replace(fitted, covariance=None)
    seen, notes = (
        data.source.fingerprints(),
        (*chooser.notes, *data.reading.notes, *about_data(fitted)),
    )
    if not (seen or notes):
        return fitted
    return replace(
        fitted, seen=seen, left_out=tuple(chooser.left_out), warnings=notes + fitted.warnings
    )


def _solve(data: Data, asked: str | Solver, objective: Objective, shape: Shape) -> Fitted:
    """The plan is made again if the levels outgrow it, or if a cheaper solver falls short."""
    memory, source = usable_memory(), data.source
    solver, data.most_terms = choose(asked, objective, shape, memory).solver, MAX_NAMED_TERMS
    if solver.summarises and data.design.categories:
        data.most_terms = most_terms(
            solver, asked if source.repeatable else None, objective, shape, memory
        )
    elif asked == "auto" and source.repeatable and not solver.summarises:
        preferred = able_solvers(asked, objective, shape)[0]
        passes = solver != preferred and affordable_passes(solver, objective, shape, memory)
        if passes and (hurried := solver.within(passes)):
            fitted = hurried.solve(data, objective)
            wider = shape._replace(terms=len(fitted.slopes))
            if fitted.evidence.converged or not affordable_passes(solver, objective, wider, memory):
                return fitted
            data.forget()
            return _solve(data, preferred.name, objective, wider)
    try:
        return solver.solve(data, objective)
    except TooWideError as error:
        (terms,) = error.args
    require_few_enough(terms)
    if not source.repeatable:
        raise InputError(
            f"{source.name} has at least {terms:,} terms, one for each level of its categories: "
            "too many for the exact solver's memory. It is a pipe or an iterator, which cannot be "
            "read again, so run this again with --solver cg."
        )
    return _solve(data, asked, objective, shape._replace(terms=terms))
