"""Conjugate gradients, which reach the best loss in O(m) memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Self

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._diagnosis import Code, Diagnosis
from lineal._engines.threads import blas_threads
from lineal._errors import OptionError
from lineal._fitted import Epoch, Evidence, Fit
from lineal._message import Message, option, solver_option
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._rows.resident import Resident
from lineal._solvers.descent.conjugate import USUAL_TOLERANCE, solve_by_conjugates
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.costs import loading_work, pass_work, resident_memory
from lineal._solvers.descent.krylov import FEW_ENTRIES
from lineal._solvers.descent.loss import Loss
from lineal._solvers.descent.state import Conjugate, in_model_order, loss_measures, reporting
from lineal._solvers.solver import Cost, Shape, Solver
from lineal._sources.batch import Level
from lineal._text import counted

_PATH_TOLERANCE = 1e-7
# Giving up early pays only if the alternative costs less than this many of the longest runs.
_PATIENCE = 10
_REMARKS = (
    "CG gives no standard errors. They take the exact solver: see "
    + option("se", "classical")
    + ".",
    Message.of("If terms are dependent, these slopes have the least norm on standardised columns."),
)


@dataclass(frozen=True)
class CG(Solver):
    """Conjugate gradients: O(nonzeros) time for an iteration, and O(m) memory.

    Args:
        tol: Stop when the gradient on standardised columns is this small beside the residuals.
        max_iterations: The most passes to make.
    """

    tol: float = USUAL_TOLERANCE
    max_iterations: int = 2000

    name = "cg"
    title = "CG"

    def __post_init__(self) -> None:
        if not isinstance(self.tol, Real) or not 0 <= float(self.tol) < 1:
            raise OptionError(f"tol must be a number from 0 and below 1, not {self.tol!r}.")
        if not isinstance(self.max_iterations, Integral) or self.max_iterations < 1:
            raise OptionError(
                f"max_iterations must be a whole number from 1 up, not {self.max_iterations!r}."
            )

    def cost(self, objective: Objective, shape: Shape) -> Cost:
        """The passes are those for unrelated columns, whose spectrum follows from n and m alone."""
        ratio = min(shape.rows, shape.terms) / max(shape.rows, shape.terms)
        passes = round(min(46 / max(-math.log(ratio), 1e-9) + 4, 1000)) if ratio else 1
        # With more terms than rows, the penalty adds a second cluster of eigenvalues.
        passes = round(
            passes * (2.5 if shape.terms > shape.rows and not objective.is_unpenalised else 1)
        )
        passes *= 1 + 4 * shape.folds
        is_compiled = (
            bool(objective.ridge)
            and not shape.is_table
            and 0 < shape.rows * shape.entries <= FEW_ENTRIES
        )
        each = pass_work(
            shape, 1.6, 0.7 + min(shape.terms / 1e5, 1) / 2, 0.05 if is_compiled else 1
        )
        once = loading_work(shape) + each.times(6)
        return Cost(
            "O(k · nonzeros)",
            4 * passes * shape.nonzeros,
            resident_memory(shape),
            once,
            each,
            passes,
        )

    def solve(self, problem: Problem, objective: Objective) -> Fit:
        return self._from(problem, objective, None)

    def _from(self, problem: Problem, objective: Objective, dual: Floats | None) -> Fit:
        """From zero, or from the solution of the dual system."""
        rows = problem.resident()
        with reporting(problem.engine.progress, self.step) as report:
            end = self._descend(rows, objective, dual, report, dual is not None)
        fitted = self.model_of(problem.coding(problem.reading.tally), objective, end)
        return fitted.with_findings(notes=tuple(self._about(fitted, end)))

    def model_of(self, coding: Coding, objective: Objective, end: Conjugate) -> Fit:
        iterations = len(end.history)
        verdict = "converged" if end.converged else "not converged"
        outcome = f"CG, {verdict} to {end.tol:g} in {counted(iterations, 'iteration')}"
        estimates, sds = in_model_order(coding, end.keys, end.beta, end.spread)
        measures = loss_measures(coding, end.loss, end.squared_error, end.total_square)
        evidence = Evidence(
            "exact solver (dual system)" if end.is_dual and end.converged else outcome,
            _REMARKS if objective.is_unpenalised else (),
            end.converged,
            measures | {"iterations": iterations},
            end.history,
            sds=sds,
        )
        most = CG.max_iterations if end.converged else max(iterations, 1)
        again = type(self)() if end.is_dual else CG(end.tol, most)
        return Fit(coding, objective, again, estimates, evidence, end.keys, state=end)

    def within(self, passes: int) -> Self | None:
        if passes > _PATIENCE * self.max_iterations:
            return None
        return replace(self, max_iterations=min(passes, self.max_iterations))

    def sample(self, problem: Problem) -> _Sample:
        return _Sample(
            problem.resident(),
            problem.design.orders_folds,
            problem.design.weight_kind == "frequency",
        )

    def path(
        self, sample: _Sample, objective: Objective, strengths: Floats
    ) -> Iterator[tuple[Floats, bool]]:
        """Each fit starts where the last one ended."""
        looser, start = replace(self, tol=max(self.tol, _PATH_TOLERANCE)), None
        for strength in strengths.tolist():
            with blas_threads(1):
                end = looser._descend(
                    sample.resident, objective.at(strength), start, lambda _: None
                )
            start = end.beta
            yield start[:, None], end.converged

    def _descend(
        self,
        rows: Resident,
        objective: Objective,
        start: Floats | None,
        report: Callable[[Epoch], None],
        is_dual: bool = False,
    ) -> Conjugate:
        limits = float(self.tol), self.max_iterations
        return solve_by_conjugates(rows, objective, *limits, report, start, is_dual)

    def _about(self, fitted: Fit, end: Conjugate) -> Iterator[Diagnosis]:
        terms, length = len(fitted.estimates), counted(len(end.history), "iteration")
        if not end.converged:
            yield Code.NOT_CONVERGED.saying(
                f"CG has not converged to {end.tol:g} after {length}: "
                "the loss may be well above the best. Use the exact solver or a stronger "
                + option("ridge")
                + ", centre the columns or drop those that repeat others. If it ended at "
                + solver_option("CG", "max_iterations")
                + ", raise that."
            )
        if fitted.objective.is_unpenalised and terms > fitted.tally.rows:
            yield Code.NOT_UNIQUE.saying(
                f"With {counted(fitted.tally.rows, 'row')} for {counted(terms, 'term')}, the "
                "solution is not unique. This is the one of least norm on standardised columns. "
                "See " + option("ridge") + "."
            )


@dataclass(frozen=True)
class _Sample:
    """Its points are parameters."""

    resident: Resident
    is_ordered: bool
    has_frequencies: bool

    @property
    def weight(self) -> float:
        return self.resident.moments.weight

    @property
    def rows(self) -> float:
        return self.weight if self.has_frequencies else self.resident.moments.rows

    @property
    def fold(self) -> Level:
        return self.resident.name

    @property
    def target_moments(self) -> tuple[float, float]:
        return float(self.resident.moments.mean[-1]), float(self.resident.moments.variance[-1])

    def variances(self, standardize: bool) -> Floats:
        variance, roles = self.resident.moments.variance[:-1], self.resident.roles
        return np.where(roles.is_numeric & standardize, variance > 0, variance)[roles.is_free]

    def by_fold(self) -> list[tuple[_Sample, _Sample]]:
        pairs = self.resident.by_fold(self.is_ordered)
        return [(replace(self, resident=a), replace(self, resident=b)) for a, b in pairs]

    def errors(self, points: Floats) -> Floats:
        # A column that is constant in these rows still has a slope.
        rows = self.resident
        coordinates = Coordinates.unit_diagonal(rows.moments, rows.roles, Objective(), rows.dense)
        coordinates = replace(coordinates, scale=np.ones(len(points)))
        loss = Loss.on(self.resident, coordinates)
        return np.array([2 * loss.evaluate(coordinates.to_theta(beta))[0] for beta in points.T])

    def estimates(self, points: Floats) -> Floats:
        return points
