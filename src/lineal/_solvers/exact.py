"""The normal equations, climbing to more precision only as far as the data demands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile
from typing import Literal

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._engines.threads import blas_threads_for
from lineal._errors import InputError, require_choice
from lineal._fitted import Evidence, Fit
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._solvers.cautions import about_solution
from lineal._solvers.draft import Draft, Estimated, with_estimates
from lineal._solvers.from_rows import estimate_from_rows
from lineal._solvers.ladder import climb
from lineal._solvers.products import Products
from lineal._solvers.quick import solve_quickly
from lineal._solvers.sketch import estimate
from lineal._solvers.solver import Cost, Shape, Solver
from lineal._solvers.validation import validate
from lineal._solvers.work import Work
from lineal._summary.solution import Solution, solution_of
from lineal._summary.summary import Summary
from lineal._summary.system import Selection, system_of
from lineal._summary.vcov import Vcov
from lineal._text import quoted_listing

_EVIDENCE = Evidence("exact solver")


@dataclass(frozen=True)
class Exact(Solver):
    """The exact solver: the normal equations, in O(nm² + m³) time and O(m²) memory.

    Args:
        precision: "auto" works in float64 where that gives at least 10 digits. "high" always
            accumulates in double-double.
    """

    precision: Literal["auto", "high"] = "auto"

    name = "exact"
    title = "the exact solver"
    summarises = updates = True
    path_length = 100

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, ("auto", "high"))

    def cost(self, objective: Objective, shape: Shape) -> Cost:
        n, m, dense, entries = shape.rows, float(shape.terms), shape.dense + 2.0, shape.entries
        pairs = n * entries * (entries / 2 + (dense if shape.is_coded else 2.5))
        sums = Work(
            0.9 * n * dense**2, 8 * n * dense * 1.6, 12 * pairs if shape.is_coded else 2 * pairs
        )
        if entries and not shape.is_coded:
            as_dense = Work(n * m**2, 8 * n * m * 12)
            sums = (
                as_dense
                if 100 * entries**2 > m * (m + 100)
                else sums + Work(0, 900 * m**2, pairs * min(m / 1500, 2))
            )
        factoring = Work(2.4 * m**3, 900 * m**2 + 1900 * dense**2, 1.5e6 + 1e4 * m)
        if not (shape.is_table or shape.folds or shape.is_precise or objective.is_unpenalised):
            # A matrix's ridge is seldom asked for more than its estimates.
            factoring = Work(0.6 * m**3, 400 * m**2, 3e5)
        work = shape.reading + sums.times(10 if shape.is_precise else 1) + factoring
        work += Work(16 * m**3, 400 * m**2).times(shape.folds)
        memory = 8 * m**2 * (8 + 4 * shape.folds)
        return Cost("O(nm² + m³)", n * dense**2 + 2 * pairs + m**3 / 3, memory, work)

    def solve(self, data: Problem, objective: Objective) -> Fit:
        return self.draft(data, objective).finish(0)

    def draft(self, data: Problem, objective: Objective) -> Draft:
        if self.precision == "high" or data.earlier:
            return self._climbed(data, objective, is_hurried=False)
        if found := estimate_from_rows(data, objective):
            return self._deferred(data.kept_rows(), objective, found)
        return self._climbed(data, objective, is_hurried=True)

    def _climbed(self, data: Problem, objective: Objective, is_hurried: bool) -> Draft:
        suits_float64 = data.suits_float64 and self.precision == "auto"
        draft = self._from_sums(data, objective, False, is_hurried) if suits_float64 else None
        draft = draft or self._from_sums(data, objective, True, is_hurried)
        assert draft is not None
        return draft

    def _from_sums(
        self, data: Problem, objective: Objective, precise: bool, is_hurried: bool
    ) -> Draft | None:
        """From sums in double-double; or from sums in float64, and then None if they fall short."""
        summary, coding = data.summary(precise)
        found = (
            solve_quickly(data, summary, coding, objective) if self.precision == "auto" else None
        )
        if isinstance(found, Solution):
            return Draft.of([self.model_of(coding, objective, summary, found)])
        with blas_threads_for(summary.size, data.engine.threads):
            objective, curve, warnings = validate(self, data, objective)
            found = (found or estimate(data, summary, coding, objective)) if is_hurried else None
        if found:
            draft = self._deferred(data.kept_sums(found.probes), objective, found)
        else:
            data.name_columns()
            fits = (self._climb(one, objective, precise) for one in data.by_target())
            if len(good := list(takewhile(bool, fits))) < len(coding.design.targets):
                return None
            draft = Draft.of(list(filter(None, good)), data)
        return draft.validated(curve, warnings)

    def _deferred(self, kept: Problem, objective: Objective, found: Estimated) -> Draft:
        """The ladder will finish each target, from the data that was `kept` for it."""
        said, rank = (
            tuple(dict.fromkeys(chain(*found.warnings))),
            found.rank or found.estimates.shape[1],
        )
        finish = partial(self._finished, kept, objective, found)
        return Draft(kept.coding(kept.reading.tally), found.estimates, said, rank, finish)

    def _finished(self, kept: Problem, objective: Objective, found: Estimated, at: int) -> Fit:
        with np.errstate(all="ignore"):
            fitted = self._climbed(kept.of_target(at), objective, is_hurried=False).finish(0)
            fitted = with_estimates(fitted, found.estimates[at], found.digits)
        return replace(fitted, warnings=found.warnings[at])

    def _climb(self, data: Problem, objective: Objective, precise: bool) -> Fit | None:
        is_high, (summary, coding) = self.precision == "high", data.summary(precise)
        system = system_of(summary, Selection.of(summary, coding), objective)
        attempt = climb(data, system, precise, is_high)
        if not (attempt.is_good or precise):
            return None
        summary = replace(summary, probes=attempt.cholesky.system.summary.probes)
        solution = solution_of(attempt.cholesky, attempt.accuracy)
        fitted = self.model_of(coding, objective, summary, solution)
        _require_representable(fitted, solution)
        warnings = tuple(about_solution(fitted, attempt, data))
        if data.earlier and attempt.cholesky.doubtful:
            unsure = replace(solution, digits=0.0, summary_digits=0.0)
            fitted = self.model_of(coding, objective, summary, unsure)
        return replace(fitted, warnings=warnings)

    def model_of(
        self, coding: Coding, objective: Objective, summary: Summary, solution: Solution
    ) -> Fit:
        """With classical errors, unless a penalty biases the slopes."""
        covariance = None
        if objective.is_unpenalised:
            covariance = Vcov("classical", solution, coding.observations)
        shared = coding, objective, self, solution.estimates, _EVIDENCE, summary.keys
        return Fit(*shared, summary, solution, covariance)

    def sample(self, data: Problem) -> Products:
        sums = data.summary(precise=self.precision == "high" or not data.suits_float64)
        return Products.of(*sums, data.folds, data.design.orders_folds)

    def path(
        self, sample: Products, objective: Objective, strengths: Floats
    ) -> Iterator[tuple[Floats, bool]]:
        if objective.is_unpenalised and not strengths.any():
            yield sample.least_squares(), True
            return
        yield sample.points(strengths.clip(1e-300), objective.standardize), True


def _require_representable(fitted: Fit, solution: Solution) -> None:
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
