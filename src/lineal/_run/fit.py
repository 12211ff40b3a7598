"""From data and options to a fitted model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from lineal._design.choose import Chooser
from lineal._design.design import Design, WeightKind
from lineal._errors import InputError, OptionError, require_choice
from lineal._fitted import Fitted
from lineal._inference.cautions import cautions
from lineal._run.inputs import open_inputs
from lineal._run.progress import executor_for
from lineal._solvers.exact import Exact, solve_exactly
from lineal._solvers.solution import solution_of
from lineal._solvers.system import Penalty
from lineal._sources.inputs import Expected
from lineal._sources.names import spellings
from lineal._summary.passes import Passes
from lineal._text import quoted_listing


@dataclass(frozen=True)
class FitOptions:
    features: Any
    categorical: Any
    weights: Any
    weight_kind: WeightKind
    intercept: bool
    ridge: float
    standardize: bool
    solver: str | Exact
    se: str
    missing: str
    threads: int | None
    progress: bool | None

    def __post_init__(self) -> None:
        require_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        require_choice("se", self.se, ("auto", "classical", "none"))
        require_choice("missing", self.missing, ("drop", "error"))
        if not isinstance(self.solver, Exact):
            require_choice("solver", self.solver, ("auto", "exact"))
        if not isinstance(self.ridge, Real) or not 0 <= float(self.ridge) < math.inf:
            raise OptionError(f"ridge must be a finite number from 0 up, not {self.ridge!r}.")
        if self.ridge and self.se not in ("auto", "none"):
            raise OptionError(f"se={self.se!r} does not go with ridge, whose slopes are biased.")
        if self.weight_kind == "frequency" and self.weights is None:
            raise OptionError("weight_kind is 'frequency', but no weights were given.")

    @property
    def standard_errors(self) -> Literal["classical", "none"]:
        return "none" if self.ridge or self.se == "none" else "classical"


def fit_model(data: Any, target: Any, options: FitOptions) -> Fitted:
    features = None if options.features is None else _names(options.features)
    categorical = _names(options.categorical)
    expected = Expected(spellings([*(features or ()), *categorical]))
    inputs = open_inputs(data, target, options.weights, expected)
    source = inputs.source
    if inputs.target is None:
        raise OptionError("No target was given: name a column, or pass a vector.")
    if source.rows == 0:
        raise InputError(f"{source.name} has no rows.")

    chooser = Chooser(source, categorical)
    response = chooser.number(inputs.target, "target")
    weights = (
        None if inputs.weights is None else chooser.number(inputs.weights, "weight column").field
    )
    taken = [response.name, *([weights.name] if weights else [])]
    design = Design(
        response,
        chooser.terms(features, taken),
        bool(options.intercept),
        weights,
        options.weight_kind,
        source.matrix_width,
    )
    if not design.terms and not design.intercept:
        raise OptionError("The model has no features and no intercept.")

    executor = executor_for(source, "Fitting", options.threads, options.progress)
    passes = Passes(source, design, executor, refuse_missing=options.missing == "error")
    solver = options.solver if isinstance(options.solver, Exact) else Exact()
    penalty = Penalty(float(options.ridge), bool(options.standardize))
    # Overflow is judged from the results.
    with np.errstate(all="ignore"):
        attempt = solve_exactly(solver, passes, penalty)
        fitted = Fitted(
            design,
            attempt.total.tally,
            attempt.summary,
            penalty,
            solution_of(attempt.factors, attempt.accuracy),
            options.standard_errors,
            tuple(chooser.left_out),
        )
        _require_representable(fitted)
        found = cautions(fitted, attempt, chooser.float32(design.factors))
        return replace(fitted, warnings=(*attempt.total.notes, *chooser.notes, *found))


def _names(columns: Any) -> list[str]:
    """A matrix's columns may be given by position."""
    single = isinstance(columns, str) or not isinstance(columns, Iterable)
    return [
        column if isinstance(column, str) else f"x{column}"
        for column in ([columns] if single else columns)
    ]


def _require_representable(fitted: Fitted) -> None:
    solution = fitted.solution
    sizes = [solution.residual_norm, solution.explained_norm, fitted.tally.weight]
    names = np.array(fitted.coefficient_names, dtype=object)
    beyond = list(names[~np.isfinite(solution.estimates + solution.unit_errors)])
    if beyond or not np.isfinite(sizes).all():
        raise InputError(
            f"The results for {quoted_listing(beyond or [fitted.design.target.name])} lie beyond "
            "the range of float64. Rescale the data."
        )
