"""From data and options to a fitted model, by the solver that the planner picks."""

from dataclasses import replace
from typing import Any

import numpy as np

from lineal._data.passes import Passes
from lineal._design.choose import Chooser
from lineal._errors import InputError, TooWideError
from lineal._fit.conjugate import fit_by_conjugates
from lineal._fit.descent import fit_by_descent
from lineal._fit.exact import fit_directly, fit_exactly
from lineal._fit.options import FitOptions
from lineal._fit.plan import shape_of
from lineal._fit.planner import affordable_passes, choose, most_primal_terms
from lineal._fit.prepare import prepare
from lineal._fitted import Fitted
from lineal._inference.cautions import about_curve
from lineal._machine import usable_memory
from lineal._planner.costs import Shape
from lineal._solvers.cg import CG

# If CG fails, an exact fit follows, unless that costs more than this many of CG's longest runs.
_PATIENCE = 10


def fit_model(data: Any, target: Any, options: FitOptions) -> Fitted:
    if direct := fit_directly(data, target, options):
        return direct
    passes, chooser = prepare(data, target, options)
    # Overflow is judged from the results.
    with np.errstate(all="ignore"):
        fitted = _fit(options, passes, chooser, shape_of(passes, options))
    return replace(
        fitted,
        design=replace(fitted.design, cluster=None) if options.search else fitted.design,
        seen=passes.source.fingerprints(),
        left_out=tuple(chooser.left_out),
        warnings=(*chooser.notes, *fitted.warnings, *about_curve(fitted)),
    )


def _fit(options: FitOptions, passes: Passes, chooser: Chooser, shape: Shape) -> Fitted:
    memory, source, asked = usable_memory(), passes.source, options.solver_name
    solver = choose(shape, memory, asked, options.errors_wish).solver
    if descent := options.descent:
        return fit_by_descent(
            descent,
            passes,
            options.penalty,
            int(options.seed),
            options.validation,
            options.progress,
        )
    if solver == "cg":
        settings = options.solver if isinstance(options.solver, CG) else CG()
        budget = affordable_passes(shape, memory) if asked == "auto" and source.repeatable else None
        if budget is None or budget > _PATIENCE * settings.max_iterations:
            return fit_by_conjugates(settings, options, passes)
        settings = CG(max_iterations=min(budget, settings.max_iterations))
        fitted = fit_by_conjugates(settings, options, passes)
        wider = replace(shape, terms=len(fitted.slopes))
        if fitted.conjugate.converged or affordable_passes(wider, memory) is None:
            return fitted
        return _fit(replace(options, solver="exact"), passes, chooser, wider)
    if shape.suits_dual:
        return fit_by_conjugates(CG(), options, passes, is_dual=True)

    if passes.design.categories:
        # A pipe cannot be planned again, so it stays with this solver while memory lasts.
        bound = asked if source.repeatable else "pipe"
        most = most_primal_terms(shape, memory, bound, options.errors_wish)
        passes = replace(passes, most_terms=most)
    try:
        return fit_exactly(options, passes, chooser.float32(passes.design.factors))
    except TooWideError as error:
        (terms,) = error.args
    if not source.repeatable:
        raise InputError(
            f"{source.name} has at least {terms:,} terms, one for each level of its categories: "
            "too many for the exact solver's memory. It is a pipe or an iterator, which cannot be "
            "read again, so run this again with --solver cg."
        )
    return _fit(options, passes, chooser, replace(shape, terms=terms))
