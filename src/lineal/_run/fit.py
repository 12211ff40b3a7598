"""From data and options to a fitted model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from lineal._descent.settings import SGD
from lineal._design.choose import Chooser
from lineal._design.design import WHOLE_MATRIX_TERM, Design, WeightKind
from lineal._design.formula import Formula
from lineal._errors import InputError, OptionError, require_choice
from lineal._executor import blas_threads_for
from lineal._fitted import ExactFit, Fitted
from lineal._inference.cautions import about_data, about_exact
from lineal._inference.robust import with_robust_errors
from lineal._machine import require_room_for
from lineal._run.descent import fit_by_descent
from lineal._run.inputs import open_inputs
from lineal._run.progress import executor_for
from lineal._solvers.exact import Exact, solve_exactly
from lineal._solvers.solution import solution_of
from lineal._solvers.system import Penalty
from lineal._sources.base import Source
from lineal._sources.inputs import Expected
from lineal._sources.names import spellings
from lineal._summary.passes import Passes
from lineal._text import quoted_listing


@dataclass(frozen=True)
class FitOptions:
    features: Any
    formula: str | None
    categorical: Any
    weights: Any
    weight_kind: WeightKind
    intercept: bool
    ridge: float
    standardize: bool
    solver: str | Exact | SGD
    se: str
    cluster: Any
    seed: int
    validation: Any
    missing: str
    threads: int | None
    progress: bool | None

    def __post_init__(self) -> None:
        require_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        require_choice("se", self.se, ("auto", "classical", "hc0", "hc1", "hc2", "hc3", "none"))
        require_choice("missing", self.missing, ("drop", "error"))
        if not isinstance(self.solver, Exact | SGD):
            require_choice("solver", self.solver, ("auto", "exact", "sgd"))
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise OptionError(f"seed must be a whole number from 0 up, not {self.seed!r}.")
        if self.validation is not None and not self.descent:
            raise OptionError("validation goes with the SGD solver, which stops early on it.")
        if self.descent and self.standard_errors != "none":
            raise OptionError("SGD gives no standard errors: se and cluster need the exact solver.")
        if not isinstance(self.ridge, Real) or not 0 <= float(self.ridge) < math.inf:
            raise OptionError(f"ridge must be a finite number from 0 up, not {self.ridge!r}.")
        if self.cluster is not None and self.se not in ("auto", "hc1"):
            raise OptionError(f"se={self.se!r} does not go with cluster, whose errors are HC1's.")
        if self.ridge and self.standard_errors != "none":
            asked = "cluster" if self.cluster is not None else f"se={self.se!r}"
            raise OptionError(f"{asked} does not go with ridge, whose slopes are biased.")
        if self.weight_kind == "frequency" and self.weights is None:
            raise OptionError("weight_kind is 'frequency', but no weights were given.")

    @property
    def descent(self) -> SGD | None:
        if isinstance(self.solver, SGD):
            return self.solver
        return SGD() if self.solver == "sgd" else None

    @property
    def standard_errors(self) -> str:
        if self.cluster is not None:
            return "cluster"
        return (
            self.se if self.se != "auto" else "none" if self.ridge or self.descent else "classical"
        )

    @property
    def is_robust(self) -> bool:
        return self.standard_errors not in ("classical", "none")


def fit_model(data: Any, target: Any, options: FitOptions) -> Fitted:
    passes, chooser = prepare(data, target, options)
    penalty = Penalty(float(options.ridge), bool(options.standardize))
    # Overflow is judged from the results.
    with np.errstate(all="ignore"):
        if solver := options.descent:
            fitted: Fitted = fit_by_descent(
                solver, passes, penalty, int(options.seed), options.validation, options.progress
            )
        else:
            fitted = _fit_exactly(options, passes, penalty, chooser)
    warnings = (*chooser.notes, *fitted.warnings)
    return replace(fitted, left_out=tuple(chooser.left_out), warnings=warnings)


def _fit_exactly(options: FitOptions, passes: Passes, penalty: Penalty, chooser: Chooser) -> Fitted:
    solver = options.solver if isinstance(options.solver, Exact) else Exact()
    attempt, design = solve_exactly(solver, passes, penalty), passes.design
    solution = solution_of(attempt.factors, attempt.accuracy)
    fitted = ExactFit(
        design, attempt.total.tally, penalty, attempt.summary, solution, options.standard_errors
    )
    _require_representable(fitted)
    if options.is_robust:
        with blas_threads_for(attempt.factors.system.size, passes.executor):
            fitted = with_robust_errors(fitted, attempt.factors, passes)
    found = about_exact(fitted, attempt, chooser.float32(design.factors))
    return replace(fitted, warnings=(*attempt.total.notes, *about_data(fitted), *found))


def prepare(data: Any, target: Any, options: FitOptions) -> tuple[Passes, Chooser]:
    formula = None if options.formula is None else Formula.parse(options.formula)
    if formula and (target is not None or options.features is not None):
        raise OptionError("A formula names the target and the features, so give it alone.")
    features, categorical = _listed(options.features), _listed(options.categorical)
    mentioned = formula.names if formula else spellings(map(str, features + categorical))
    inputs = open_inputs(data, Expected(mentioned), target, options.weights, options.cluster)
    source = inputs.source
    if source.rows == 0:
        raise InputError(f"{source.name} has no rows.")
    if options.is_robust and not source.repeatable:
        raise InputError(
            f"{source.name} is a pipe or an iterator, which can be read only once, and "
            f"{options.standard_errors} errors need a second pass. Give a file, a frame or a list."
        )

    chooser = Chooser(source, _names(categorical, source))
    weights = cluster = None
    if inputs.weights is not None:
        weights = chooser.number(inputs.weights, "weight column").field
    if inputs.cluster is not None:
        cluster = chooser.factor(inputs.cluster, as_category=True).field
    taken = [column.name for column in (weights, cluster) if column] + list(inputs.origins)
    intercept = True
    if formula:
        response, terms, intercept = formula.bind(chooser, taken)
    elif inputs.target is None:
        raise OptionError("No target was given: name a column, pass a vector, or give a formula.")
    else:
        response = chooser.number(inputs.target, "target")
        named = None if options.features is None else _names(features, source)
        if options.descent and source.is_sparse and named is None and not categorical:
            terms = (WHOLE_MATRIX_TERM,)
        else:
            if not options.descent:
                require_room_for(len(source.names if named is None else named) - len(taken) - 1)
            terms = chooser.terms(named, [response.name, *taken])
    design = Design(
        response,
        terms,
        intercept and bool(options.intercept),
        weights,
        options.weight_kind,
        cluster,
        source.matrix_width,
    )
    chooser.note_unused_categories(design)
    if not design.terms and not design.intercept:
        raise OptionError("The model has no features and no intercept.")
    executor = executor_for(source, "Fitting", options.threads, options.progress)
    return Passes(source, design, executor, refuse_missing=options.missing == "error"), chooser


def _listed(columns: Any) -> list[Any]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [] if columns is None else [columns]
    return list(columns)


def _names(columns: list[Any], source: Source) -> list[str]:
    """A matrix's columns may be given by position."""
    prefix = "" if source.matrix_width is None else "x"
    return [column if isinstance(column, str) else f"{prefix}{column}" for column in columns]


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
