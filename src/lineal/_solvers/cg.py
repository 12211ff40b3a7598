"""Conjugate gradients, which reach the best loss in O(m) memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from numbers import Integral, Real
from typing import Self

import numpy as np

from lineal._cached import cached_property
from lineal._design.coding import Coding, coefficient_count
from lineal._design.objective import Objective
from lineal._design.recoding import Average, EveryLevel, averages_for
from lineal._diagnosis import Code, Diagnosis
from lineal._engines.threads import blas_threads
from lineal._errors import OptionError
from lineal._fitted import Epoch, Evidence, Fit
from lineal._message import Message, option, solver_option
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._rows.resident import Resident, Roles
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.epochs import Point
from lineal._solvers.descent.gap import GapBound
from lineal._solvers.descent.krylov import FEW_ENTRIES, Centred
from lineal._solvers.descent.loss import Loss
from lineal._solvers.descent.offline import TOLERANCE
from lineal._solvers.descent.state import Conjugate, in_model_order, loss_measures, reporting
from lineal._solvers.findings import not_unique
from lineal._solvers.least_norm import excess_terms
from lineal._solvers.solver import Cost, Shape, Solver, loading_work, pass_work, resident_memory
from lineal._sources.batch import Level
from lineal._text import counted

_PATH_TOLERANCE = 1e-7
# Giving up early pays only if the alternative costs less than this many of the longest runs.
_PATIENCE = 10
_CLASSICAL = option("se", "classical")
_REMARKS = (
    "CG gives no standard errors. They take the exact solver: see " + _CLASSICAL + ".",
    Message.of("If terms are dependent, these slopes have the least norm on standardised columns."),
)
# Up to this width, the gap to the best loss is cheap to bound from the cross-products.
_CHECKED_COLUMNS = 256
_USUAL_TOLERANCE = 1e-10


@dataclass(frozen=True)
class CG(Solver):
    """Conjugate gradients: O(nonzeros) time for an iteration, and O(m) memory.

    Args:
        tol: Stop when the gradient on standardised columns is this small beside the residuals.
        max_iterations: The most passes to make.
    """

    tol: float = _USUAL_TOLERANCE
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
        """Estimate the cost for unrelated columns, whose spectrum follows from n and m alone."""
        ratio = min(shape.rows, shape.terms) / max(shape.rows, shape.terms)
        passes = round(min(46 / max(-math.log(ratio), 1e-9) + 4, 1000)) if ratio else 1
        # With more terms than rows, the penalty adds a second cluster of eigenvalues.
        if shape.terms > shape.rows and not objective.is_unpenalised:
            passes = round(passes * 2.5)
        passes *= 1 + 4 * shape.folds
        is_few = 0 < shape.rows * shape.entries <= FEW_ENTRIES
        python_share = 0.05 if is_few and objective.ridge and not shape.is_table else 1
        each = pass_work(shape, 1.6, 0.7 + min(shape.terms / 1e5, 1) / 2, python_share)
        operations, once = 4 * passes * shape.nonzeros, loading_work(shape) + each.times(6)
        return Cost("O(k · nonzeros)", operations, resident_memory(shape), once, each, passes)

    def solve(self, problem: Problem, objective: Objective) -> Fit:
        return self._from(problem, objective, None)

    def _from(self, problem: Problem, objective: Objective, dual: Floats | None) -> Fit:
        """Descend from zero, or from the solution of the dual system."""
        sample = self.sample(problem)
        with reporting(problem.engine.progress, self.step) as report:
            end = self._descend(sample, objective, dual, report, is_dual=dual is not None)
        terms = objective.is_unpenalised * sample.excess_terms
        if terms and (every := sample.every_level).keys:
            added = np.zeros(len(every.keys) - len(end.keys))
            beta, sds = every.change(np.append(end.beta, added)), np.insert(end.sds, -1, added)
            means = None if end.means is None else np.insert(end.means, -1, added)
            end = replace(end, beta=beta, sds=sds, keys=every.keys, means=means)
        fitted = self.model_of(sample.coding, objective, end)
        notes = [not_unique(sample.coding, terms)] if terms else []
        return fitted.with_findings(notes=(*self._about(fitted, end), *notes))

    def model_of(self, coding: Coding, objective: Objective, end: Conjugate) -> Fit:
        iterations = len(end.history)
        verdict = "converged" if end.converged else "not converged"
        outcome = f"CG, {verdict} to {end.tol:g} in {counted(iterations, 'iteration')}"
        in_order = partial(in_model_order, coding, end.keys, end.beta)
        estimates, sds = in_order(end.sds)
        measures = loss_measures(coding, end.loss, end.squared_error, end.total_square)
        evidence = Evidence(
            "exact solver (dual system)" if end.is_dual and end.converged else outcome,
            _REMARKS[: 2 - bool(excess_terms(coding, end.keys))]
            if objective.is_unpenalised
            else (),
            end.converged,
            measures | {"iterations": iterations},
            end.history,
            sds=sds,
            means=None if end.means is None else in_order(end.means)[1][:-1],
        )
        most = CG.max_iterations if end.converged else max(iterations, 1)
        again = type(self)() if end.is_dual else CG(end.tol, most)
        return Fit(coding, objective, again, estimates, evidence, end.keys, state=end)

    def within(self, passes: int) -> Self | None:
        if passes > _PATIENCE * self.max_iterations:
            return None
        return replace(self, max_iterations=min(passes, self.max_iterations))

    def sample(self, problem: Problem) -> _Sample:
        resident = problem.resident()
        return _Sample(resident, problem.coding(problem.reading.tally), problem.design.orders_folds)

    def path(
        self, sample: _Sample, objective: Objective, strengths: Floats
    ) -> Iterator[tuple[Floats, bool]]:
        """Yield one fit at a time, each starting where the last one ended."""
        looser, start = replace(self, tol=max(self.tol, _PATH_TOLERANCE)), None
        for strength in strengths.tolist():
            with blas_threads(1):
                end = looser._descend(sample, objective.at(strength), start)
            start = end.beta
            yield start[:, None], end.converged

    def _descend(
        self,
        sample: _Sample,
        objective: Objective,
        start: Floats | None,
        report: Callable[[Epoch], None] = lambda _: None,
        *,
        is_dual: bool = False,
    ) -> Conjugate:
        """Minimise the loss. From zero, it ends at the slopes of least norm in its coordinates.

        `is_dual` says that `start` solves the dual system, and so is right where the rows are flat.
        """
        tolerance, max_steps = float(self.tol), self.max_iterations
        rows, coordinates = sample.scaled(objective)
        centred, moments = Centred(rows, coordinates, max_steps), rows.moments
        theta = np.zeros(len(coordinates.scale)) if start is None else coordinates.to_theta(start)
        history: list[Epoch] = []
        tol, previous = tolerance, math.inf
        while True:
            # Updated along lines, the loss and gradient drift. Only measured ones can end it.
            loss, gradient = centred.evaluate(theta)
            beta = coordinates.to_beta(centred.with_intercept(theta))
            square = float(gradient @ gradient)
            history[-1:] = [epoch._replace(loss=loss) for epoch in history[-1:]]
            is_reached = centred.is_small(theta, gradient, loss, tolerance)
            allowed = min(math.sqrt(max(tolerance, _USUAL_TOLERANCE)), TOLERANCE) * loss
            converged = is_reached
            if converged and not is_dual:
                converged = _flat_gap(coordinates, theta, gradient) <= allowed
            if converged and len(beta) <= _CHECKED_COLUMNS:
                converged = _is_near_best(rows, objective, beta)
            elif converged and not is_dual:
                excess = TOLERANCE * max(loss, 1e-12 * moments.variance[-1])
                converged = centred.gains_at_most(excess, loss, gradient)
            if converged or len(history) >= max_steps or not 0 < square < previous / 4:
                break
            previous, tol = square, tol * (1e-3 if is_reached else 1)
            for reached in centred.descend(theta, gradient, loss, tol, max_steps - len(history)):
                history.append(Epoch(len(history) + 1, max(reached, 0.0), None))
                report(history[-1])
        return Conjugate(
            beta=beta,
            sds=np.sqrt(moments.variance),
            history=tuple(history),
            converged=converged,
            tol=tolerance,
            loss=loss,
            squared_error=max(2 * loss - float(coordinates.penalty @ theta**2), 0.0),
            total_square=centred.total_square,
            keys=rows.keys,
            is_dual=is_dual,
            means=moments.mean,
        )

    def _about(self, fitted: Fit, end: Conjugate) -> Iterator[Diagnosis]:
        length = counted(len(end.history), "iteration")
        if not end.converged:
            yield Code.NOT_CONVERGED.saying(
                f"CG has not converged to {end.tol:g} after {length}: "
                "the loss may be well above the best. Use the exact solver or a stronger "
                + option("ridge")
                + ", centre the columns or drop those that repeat others. If it ended at "
                + solver_option("CG", "max_iterations")
                + ", raise that."
            )


@dataclass(frozen=True)
class _Sample:
    """A `Sample` of rows in memory. Its points are parameters in the data's units."""

    resident: Resident
    coding: Coding
    is_ordered: bool
    # For held rows, the effects of the levels that their training rows lack.
    averages: Sequence[Average] = ()

    @property
    def weight(self) -> float:
        return self.resident.moments.weight

    @property
    def rows(self) -> float:
        is_counted = self.coding.design.weight_kind == "frequency"
        return self.weight if is_counted else self.resident.moments.rows

    @property
    def excess_terms(self) -> int:
        """The coefficients if they outnumber these rows, or else 0."""
        keys = list(compress(self.resident.keys, self.resident.moments.peak[self._coded] > 0))
        terms = coefficient_count(self.coding.design, keys)
        return terms * (terms > max(self.rows, self.resident.moments.rows))

    @cached_property
    def every_level(self) -> EveryLevel:
        return EveryLevel.of(self.coding.design, self.coding.levels, self.resident.keys)

    @property
    def _coded(self) -> slice:
        return slice(-1 - len(self.resident.keys), -1)

    def scaled(self, objective: Objective) -> tuple[Resident, Coordinates]:
        """Return the rows with the parameters that may move, and the coordinates to descend in."""
        rows, (design, levels) = self.resident, (self.coding.design, self.coding.levels)
        if not (objective.is_unpenalised and self.excess_terms):
            return rows, Coordinates.unit_diagonal(rows, objective)
        rows = replace(rows, roles=Roles.of(self.every_level.design, levels, rows.keys))
        return rows, Coordinates.least_norm(rows, objective.standardizes(design))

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
        pairs = []
        for training, held in self.resident.by_fold(self.is_ordered):
            sums, peaks = training.moments.mean[self._coded], training.moments.peak[self._coded]
            averages = list(averages_for(self.coding, held.keys, sums, peaks > 0))
            tested = replace(self, resident=held, averages=averages)
            pairs.append((replace(self, resident=training), tested))
        return pairs

    def errors(self, points: Floats) -> Floats:
        points = points.copy()
        effects = points[len(points) - len(self.resident.keys) :]
        for new, known, shares in self.averages:
            effects[new] = shares @ effects[known]
        # A column that is constant in these rows still has a slope.
        coordinates = Coordinates.unit_diagonal(self.resident, Objective())
        coordinates = replace(coordinates, scale=np.ones(len(points)))
        loss = Loss.on(self.resident, coordinates)
        return np.array([2 * loss.evaluate(coordinates.to_theta(beta))[0] for beta in points.T])

    def estimates(self, points: Floats) -> Floats:
        places = np.append(0, self.coding.positions(self.resident.keys))
        return np.asarray(points[places] * (places >= 0)[:, None])


def _flat_gap(coordinates: Coordinates, theta: Floats, gradient: Floats) -> float:
    """Bound what may still be gained where only the penalty curves, as with few rows.

    A weak penalty makes the gradient small there, however far the slopes are from the best.
    """
    penalty, is_held = coordinates.penalty, coordinates.penalty > 0
    by_gradient = float(np.sum(gradient[is_held] ** 2 / penalty[is_held]))
    return min(float(penalty @ theta**2), by_gradient) / 2


def _is_near_best(rows: Resident, objective: Objective, beta: Floats) -> bool:
    """Check the gap to the best loss, which a small gradient hides if columns are collinear."""
    roles = replace(rows.roles, dense=rows.dense)
    coordinates = Coordinates.standard(rows.moments, roles, objective)
    surface = Loss.on(rows, coordinates)
    theta = coordinates.to_theta(beta)
    point = Point(theta, beta, *surface.evaluate(theta))
    allowed = TOLERANCE * max(point.loss, 1e-12 * rows.moments.variance[-1])
    return GapBound(surface, (rows, objective), all_rows=True).is_within(point, allowed)
