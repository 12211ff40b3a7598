"""From data and options to a fitted model, by the solver that the planner picks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lineal._design.coding import Coding
from lineal._design.design import MAX_NAMED_TERMS, require_few_enough
from lineal._design.objective import Objective
from lineal._engines.threads import blas_threads_for
from lineal._errors import InputError, TooWideError
from lineal._fitted import Fit
from lineal._flow.plan import shape_of
from lineal._flow.prepare import Remarks, prepare_one
from lineal._inference.cautions import about_data, about_order
from lineal._inference.robust import with_errors
from lineal._machine import usable_memory
from lineal._problem.problem import Problem
from lineal._rows.levels import require_few_levels
from lineal._solvers.draft import Draft
from lineal._solvers.exact import Exact
from lineal._solvers.planner import able_solvers, affordable_passes, choose, most_terms
from lineal._solvers.solver import Shape, Solver
from lineal._spec.spec import FitOptions


def fit_model(data: Any, target: Any, options: FitOptions) -> Fit:
    return fit_prepared(*prepare_one(data, target, options, "--check"), options).finish(0)


def fit_prepared(
    data: Problem, remarks: Remarks, options: FitOptions, objective: Objective | None = None
) -> Draft:
    """`objective` stands in for that of the options."""
    require_few_levels(data)
    # Overflow is judged from the results.
    with np.errstate(all="ignore"):
        draft = _drafted(data, options, objective or options.objective)
    notes = (
        *remarks.notes,
        *data.reading.notes,
        *about_data(draft.coding),
        *about_order(draft.coding, remarks.unfollowed),
    )
    seen, has_errors = data.source.fingerprints(), options.se != "none"
    completed = partial(_completed, notes, seen, tuple(remarks.left_out), has_errors)
    return draft._replace(warnings=notes + draft.warnings).then(completed)


def _completed(
    notes: tuple[str, ...], seen: Any, left_out: tuple[str, ...], has_errors: bool, fitted: Fit
) -> Fit:
    return replace(
        _named(fitted),
        covariance=fitted.covariance if has_errors else None,
        seen=seen,
        left_out=left_out,
        warnings=notes + fitted.warnings,
    )


def _drafted(data: Problem, options: FitOptions, objective: Objective) -> Draft:
    kind = options.robust_kind
    if data.design.structure_name:
        from lineal._flow.structured import fit_structured

        solver = options.solver if isinstance(options.solver, Exact) else Exact()
        return Draft.of([fit_structured(data, solver, kind, options.lags)])
    draft = _solve(data, options.solver, objective, shape_of(data, options))
    if not kind:
        return draft
    data.name_columns()
    with blas_threads_for(draft.estimates.shape[1], data.engine.threads):
        fitted = _named(draft.finish(0))
        if len(data.design.clusters) > 1:
            from lineal._flow.structured import with_many_way_errors

            return Draft.of([with_many_way_errors(fitted, data)])
        return Draft.of([with_errors(fitted, kind, data, options.lags)])


def _named(fitted: Fit) -> Fit:
    if fitted.design.deferred is None:
        return fitted
    return replace(fitted, coding=Coding(fitted.design.named, fitted.tally))


def _solve(data: Problem, asked: str | Solver, objective: Objective, shape: Shape) -> Draft:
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
            draft = hurried.draft(data, objective)
            fits = list(map(draft.finish, range(len(draft.estimates))))
            wider = shape._replace(terms=len(fits[0].slopes))
            converged = all(fitted.evidence.converged for fitted in fits)
            if converged or not affordable_passes(solver, objective, wider, memory):
                return draft
            data.forget()
            return _solve(data, preferred.name, objective, wider)
    try:
        return solver.draft(data, objective)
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
