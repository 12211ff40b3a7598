"""Cross-validating ridge by conjugate gradients, each strength starting where the last ended."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from lineal._descent.conjugate import CG, Problem, solve_by_conjugates
from lineal._descent.moments import Moments
from lineal._descent.rows import Rows
from lineal._descent.state import Epoch
from lineal._native.doubledouble import Floats
from lineal._solvers.folds import Curve, require_folds, strengths_for
from lineal._solvers.system import Penalty

_STRENGTHS = 30
# Weak penalties cost the most iterations. So once no column is held flat any more, the path ends
# after this many scores that are worse than the best, or level.
_PATIENCE = 3
_PATH_TOLERANCE = 1e-7


def validate_by_conjugates(
    solver: CG,
    problem: Problem,
    folds: Sequence[Moments],
    strengths: Sequence[float] | None,
    standardize: bool,
    report: Callable[[Epoch], None],
) -> tuple[Curve, bool]:
    """The curve, and whether every fit behind it converged. `folds` has each one's moments."""
    present = {number: moments for number, moments in enumerate(folds) if moments.rows}
    require_folds(len(present))
    trained, held = [], []
    for number, moments in present.items():
        others = reduce(add, (other for key, other in present.items() if key != number))
        windows = partial(_fold_windows, problem, number)
        trained.append(replace(problem, windows=partial(windows, False), moments=others))
        held.append(replace(problem, windows=partial(windows, True), moments=moments))
    moments, roles = problem.moments, problem.roles
    variance = np.where(
        roles.is_numeric & standardize, moments.variance[:-1] > 0, moments.variance[:-1]
    )
    path = sorted(strengths or strengths_for(variance[roles.is_free], _STRENGTHS), reverse=True)

    least_variance = variance.min(where=roles.is_free & (variance > 0), initial=np.inf)
    solver = replace(solver, tol=max(solver.tol, _PATH_TOLERANCE))
    starts: list[Floats | None] = [None] * len(held)
    weights, errors, converged = [fold.moments.weight for fold in held], [], True
    for strength in path:
        penalty = Penalty(strength, standardize)
        ends = [
            solve_by_conjugates(solver, fold, penalty, report, start)
            for fold, start in zip(trained, starts, strict=True)
        ]
        starts, converged = [end.beta for end in ends], converged and all(e.converged for e in ends)
        errors.append([_error(fold, end.beta) for fold, end in zip(held, ends, strict=True)])
        scores = np.average(errors, axis=1, weights=weights)
        is_past = (scores[-_PATIENCE:] >= scores.min() * 1.001).all() or _is_level(scores)
        if not strengths and strength < least_variance and is_past:
            break
    return Curve.of(path[: len(errors)][::-1], np.array(errors[::-1]).T, weights), converged


def _is_level(scores: Floats) -> bool:
    return len(scores) > _PATIENCE and bool(np.ptp(scores[-_PATIENCE - 1 :]) <= 1e-6 * scores[-1])


def fold_moments(problem: Problem, count: int) -> list[Moments]:
    size, executor = len(problem.roles.is_free), problem.executor
    return [
        reduce(add, (Moments.of(rows, size, executor) for rows in _fold_windows(problem, k, True)))
        for k in range(count)
    ]


def _fold_windows(problem: Problem, fold: int, inside: bool) -> Iterator[Rows]:
    return (rows.of_fold(fold, inside) for rows in problem.windows())


def _error(problem: Problem, beta: Floats) -> float:
    objective = problem.objective(Penalty())
    # A column that is constant in this fold still has a slope.
    coordinates = replace(objective.coordinates, scale=np.ones(len(beta)))
    return 2 * replace(objective, coordinates=coordinates).evaluate(coordinates.to_theta(beta))[0]
