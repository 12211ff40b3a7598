"""Conjugate gradients on the normal equations, which are never formed."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lineal._design.objective import Objective
from lineal._fitted import Epoch
from lineal._native.doubledouble import Floats
from lineal._rows.resident import Resident
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.epochs import Point
from lineal._solvers.descent.gap import GapBound
from lineal._solvers.descent.krylov import Centred
from lineal._solvers.descent.loss import Loss
from lineal._solvers.descent.offline import TOLERANCE
from lineal._solvers.descent.state import Conjugate

# Up to this width, the gap to the best loss is cheap to bound from the cross-products.
_CHECKED_COLUMNS = 256
USUAL_TOLERANCE = 1e-10


def solve_by_conjugates(
    problem: Resident,
    objective: Objective,
    tolerance: float,
    max_steps: int,
    report: Callable[[Epoch], None],
    start: Floats | None,
    is_dual: bool,
) -> Conjugate:
    """Minimise the loss. From zero, it ends at the slopes of least standardised norm.

    `is_dual` says that `start` solves the dual system, and so is right where the rows are flat.
    """
    centred, moments = Centred(problem, objective, max_steps), problem.moments
    coordinates = centred.coordinates
    theta = np.zeros(len(coordinates.scale)) if start is None else coordinates.to_theta(start)
    history: list[Epoch] = []
    tol, previous = tolerance, math.inf
    while True:
        # Updated along lines, the loss and gradient drift. Only measured ones can end the descent.
        loss, gradient = centred.evaluate(theta)
        beta = coordinates.to_beta(centred.with_intercept(theta))
        square = float(gradient @ gradient)
        history[-1:] = [epoch._replace(loss=loss) for epoch in history[-1:]]
        is_reached = centred.is_small(theta, gradient, loss, tolerance)
        allowed = min(math.sqrt(max(tolerance, USUAL_TOLERANCE)), TOLERANCE) * loss
        converged = is_reached and (is_dual or _flat_gap(coordinates, theta, gradient) <= allowed)
        if converged and len(beta) <= _CHECKED_COLUMNS:
            converged = _is_near_best(problem, objective, beta)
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
        spread=np.sqrt(moments.variance),
        history=tuple(history),
        converged=converged,
        tol=tolerance,
        loss=loss,
        squared_error=max(2 * loss - float(coordinates.penalty @ theta**2), 0.0),
        total_square=centred.total_square,
        keys=problem.keys,
        is_dual=is_dual,
    )


def _flat_gap(coordinates: Coordinates, theta: Floats, gradient: Floats) -> float:
    """Bound what may still be gained where only the penalty curves, as with few rows.

    A weak penalty makes the gradient small there, however far the slopes are from the best.
    """
    penalty, is_held = coordinates.penalty, coordinates.penalty > 0
    by_gradient = float(np.sum(gradient[is_held] ** 2 / penalty[is_held]))
    return min(float(penalty @ theta**2), by_gradient) / 2


def _is_near_best(problem: Resident, objective: Objective, beta: Floats) -> bool:
    """Check the gap to the best loss, which a small gradient hides if columns are collinear."""
    roles = replace(problem.roles, dense=problem.dense)
    coordinates = Coordinates.standard(problem.moments, roles, objective)
    surface = Loss.on(problem, coordinates)
    theta = coordinates.to_theta(beta)
    point = Point(theta, beta, *surface.evaluate(theta))
    allowed = TOLERANCE * max(point.loss, 1e-12 * problem.moments.variance[-1])
    return GapBound(surface, (problem, objective), all_rows=True).is_within(point, allowed)
