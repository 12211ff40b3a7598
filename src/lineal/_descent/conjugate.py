"""Conjugate gradients on the normal equations, which are never formed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from lineal._descent.epochs import Point
from lineal._descent.evidence import GapBound
from lineal._descent.moments import Coordinates, Moments, Roles
from lineal._descent.objective import Objective
from lineal._descent.rows import Rows
from lineal._descent.solve import TOLERANCE
from lineal._descent.state import Conjugate, Epoch
from lineal._errors import OptionError
from lineal._executor import Executor
from lineal._native.doubledouble import UNIT, Floats
from lineal._solvers.system import Penalty

# Up to this width, the gap to the best loss is cheap to bound, and so it is checked too.
_CHECKED_COLUMNS = 256
_BASIS_VALUES, _LEAST_BASIS = 2**20, 16


@dataclass(frozen=True)
class CG:
    """Conjugate gradients: O(nonzeros) time for an iteration, and O(m) memory.

    Args:
        tol: Stop when the gradient on standardised columns is this small beside the residuals.
        max_iterations: The most passes to make.
    """

    tol: float = 1e-10
    max_iterations: int = 2000

    def __post_init__(self) -> None:
        if not isinstance(self.tol, Real) or not 0 <= float(self.tol) < 1:
            raise OptionError(f"tol must be a number from 0 and below 1, not {self.tol!r}.")
        if not isinstance(self.max_iterations, Integral) or self.max_iterations < 1:
            raise OptionError(
                f"max_iterations must be a whole number from 1 up, not {self.max_iterations!r}."
            )


@dataclass(frozen=True)
class Problem:
    """Rows that can be passed over again and again."""

    windows: Callable[[], Iterable[Rows]]
    moments: Moments
    roles: Roles
    # The columns that are stored densely, and the values in a row.
    dense: int
    entries: float
    executor: Executor

    def objective(self, penalty: Penalty) -> Objective:
        coordinates = Coordinates.unit_diagonal(self.moments, self.roles, penalty, self.dense)
        return Objective(self.windows, self.moments, coordinates, self.executor)


class _Centred:
    """The loss as a function of the slopes alone. It centres sparse columns, which stay sparse."""

    def __init__(self, objective: Objective) -> None:
        self._objective, coordinates = objective, objective.coordinates
        self._means = (objective.moments.mean - coordinates.centre)[:-1] * coordinates.scale
        self._means *= coordinates.scale[0]
        self._means[0] = 0.0

    def with_intercept(self, theta: Floats) -> Floats:
        return np.concatenate([[-self._means @ theta], theta[1:]])

    def evaluate(self, theta: Floats, target_share: float = 1.0) -> tuple[float, Floats]:
        loss, gradient = self._objective.evaluate(self.with_intercept(theta), target_share)
        gradient -= gradient[0] * self._means
        gradient[0] = 0.0
        return loss, gradient


def solve_by_conjugates(
    solver: CG,
    problem: Problem,
    penalty: Penalty,
    report: Callable[[Epoch], None] = lambda epoch: None,
    start: Floats | None = None,
    is_dual: bool = False,
) -> Conjugate:
    """From zero, it ends at the best slopes of least norm on standardised columns.

    `is_dual` says that `start` solves the dual system, and so is right where the rows are flat.
    """
    objective, moments = problem.objective(penalty), problem.moments
    coordinates, centred = objective.coordinates, _Centred(objective)
    theta = np.zeros(len(coordinates.scale)) if start is None else coordinates.to_theta(start)
    total_square = float(moments.variance[-1] + (moments.mean[-1] - coordinates.centre[-1]) ** 2)
    room = max(_BASIS_VALUES, int(problem.entries * moments.rows) // 16) // len(theta)
    room = room if room >= _LEAST_BASIS else 0
    basis = np.empty((min(room, len(theta), solver.max_iterations), len(theta)))
    history: list[Epoch] = []
    tol, top, previous = float(solver.tol), 1.0, math.inf

    def is_small(gradient: Floats, loss: float, tol: float) -> bool:
        rounding = 8 * UNIT * top * (np.linalg.norm(theta) + math.sqrt(total_square))
        return bool(np.linalg.norm(gradient) <= tol * math.sqrt(2 * max(loss, 0)) + rounding)

    while True:
        # Updated along lines, the loss and gradient drift. Only measured ones can end the descent.
        loss, gradient = centred.evaluate(theta)
        beta, square = (
            coordinates.to_beta(centred.with_intercept(theta)),
            float(gradient @ gradient),
        )
        history[-1:] = [epoch._replace(loss=loss) for epoch in history[-1:]]
        is_reached = is_small(gradient, loss, float(solver.tol))
        allowed = min(math.sqrt(max(float(solver.tol), CG.tol)), TOLERANCE) * loss
        converged = (
            is_reached
            and (is_dual or _flat_gap(coordinates, theta, gradient) <= allowed)
            and _is_near_best(problem, penalty, beta)
        )
        if converged or len(history) >= solver.max_iterations or not 0 < square < previous / 4:
            break
        direction, previous, kept, tol = -gradient, square, 0, tol * (1e-3 if is_reached else 1)
        while len(history) < solver.max_iterations:
            if kept < len(basis):
                basis[kept], kept = gradient / math.sqrt(square), kept + 1
            half_curvature, image = centred.evaluate(direction, target_share=0.0)
            curvature = 2 * half_curvature / float(direction @ direction)
            if not curvature > 1e-28:
                break
            top, step = max(top, curvature), square / (2 * half_curvature)
            theta += step * direction
            gradient += step * image
            # Rounding brings back the directions of the largest eigenvalues, which came first.
            gradient -= basis[:kept] @ gradient @ basis[:kept]
            loss -= step * square / 2
            history.append(Epoch(len(history) + 1, max(loss, 0.0), None))
            report(history[-1])
            if is_small(gradient, loss, tol):
                break
            before, square = square, float(gradient @ gradient)
            direction = square / before * direction - gradient
    return Conjugate(
        beta=beta,
        spread=np.sqrt(moments.variance),
        history=tuple(history),
        converged=converged,
        tol=float(solver.tol),
        loss=loss,
        squared_error=max(2 * loss - float(coordinates.penalty @ theta**2), 0.0),
        total_square=total_square,
        is_dual=is_dual,
    )


def _flat_gap(coordinates: Coordinates, theta: Floats, gradient: Floats) -> float:
    """What may still be gained where only the penalty curves, as with more terms than rows.

    A weak penalty makes the gradient small there, however far the slopes are from the best.
    """
    penalty, is_held = coordinates.penalty, coordinates.penalty > 0
    by_gradient = float(np.sum(gradient[is_held] ** 2 / penalty[is_held]))
    return min(float(penalty @ theta**2), by_gradient) / 2


def _is_near_best(problem: Problem, penalty: Penalty, beta: Floats) -> bool:
    """A small gradient can hide a large gap, where columns are very nearly dependent."""
    if len(beta) > _CHECKED_COLUMNS:
        return True
    roles = replace(problem.roles, dense=problem.dense)
    coordinates = Coordinates.standard(problem.moments, roles, penalty)
    objective = Objective(problem.windows, problem.moments, coordinates, problem.executor)
    theta = coordinates.to_theta(beta)
    point = Point(theta, beta, *objective.evaluate(theta))
    allowed = TOLERANCE * max(point.loss, 1e-12 * problem.moments.variance[-1])
    return GapBound(objective, all_rows=True).is_within(point, allowed)
