"""Cross-validation: each fold scores a solver's path on the other folds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lineal._design.objective import Objective
from lineal._engines.threads import Engine, Threads
from lineal._errors import InputError
from lineal._fitted import Curve
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._rows.total import T
from lineal._solvers.solver import Sample, Solver

# Weak penalties cost the most iterations. So once no column is held flat any more, a default path
# ends after this many scores that are worse than the best, or level.
_PATIENCE = 3


def validate(
    solver: Solver, data: Problem, objective: Objective
) -> tuple[Objective, Curve | None, list[str]]:
    """The objective with its search settled, the curve behind that, and any warnings."""
    if objective.search is None:
        return objective, None, []
    whole = solver.sample(data)
    data.require_row_for_each_fold()
    curve, warnings = curve_of(solver, whole, objective, data.engine)
    return objective.at(curve.best), curve, warnings


def curve_of(
    solver: Solver, whole: Sample, objective: Objective, engine: Engine
) -> tuple[Curve, list[str]]:
    name, folds = "lasso" if objective.searches_lasso else "ridge", whole.by_fold()
    strengths = np.sort(objective.search or solver.default_strengths(whole, objective))[::-1]
    least = 0.0
    if not objective.search and objective.is_smooth:
        variances = whole.variances(objective.standardize)
        least = variances.min(where=variances > 0, initial=np.inf)
    paths = [scored_path(solver, *fold, objective, strengths) for fold in folds]
    weights, errors, converged = [own.weight for _, own in folds], np.empty((len(folds), 0)), True
    with engine.progress._replace(total=len(strengths)).bar() as advance:
        while errors.shape[1] < len(strengths):
            found, are_good = zip(
                *next_of(paths, engine.threads * solver.repays_threads(whole)), strict=True
            )
            errors, converged = np.hstack([errors, found]), converged and all(are_good)
            if (last := strengths[errors.shape[1] - 1]) < least and _is_past_best(errors, weights):
                break
            advance(len(found[0]), f"{name.title()} {last:g}")
    curve = curve_from(objective, strengths[: errors.shape[1]][::-1], errors[:, ::-1], weights)
    warnings = []
    if not converged:
        warnings.append(
            f"{solver.title} did not converge on some folds, so their scores are approximate."
        )
    return curve, warnings + about_curve(curve)


def about_curve(curve: Curve) -> list[str]:
    name, is_at_end = "lasso" if curve.lasso else "ridge", curve.best == curve.strengths[-1]
    return [f"Cross-validation chose the strongest {name} that it tried, {curve.best:g}."] * (
        len(curve.mse) > 1 and is_at_end
    )


def scored_path(
    solver: Solver, training: Sample, held: Sample, objective: Objective, strengths: Floats
) -> Iterator[tuple[Floats, bool]]:
    for points, converged in solver.path(training, objective, strengths):
        yield held.errors(points), converged


def next_of(paths: Sequence[Iterator[T]], threads: int) -> list[T]:
    """On that many threads."""
    if threads < 2:
        return list(map(next, paths))
    return list(Threads(threads).map(map(_Waiting, paths), lambda one: next(one.path)))


class _Waiting(NamedTuple):
    path: Iterator[Any]
    size: int = 1


def _is_past_best(errors: Floats, weights: Sequence[float]) -> bool:
    scores = np.average(errors, axis=0, weights=weights)
    is_level = len(scores) > _PATIENCE and np.ptp(scores[-_PATIENCE - 1 :]) <= 1e-6 * scores[-1]
    return bool(is_level or (scores[-_PATIENCE:] >= scores.min() * 1.001).all())


def curve_from(
    objective: Objective, strengths: Floats, errors: Floats, weights: Sequence[float]
) -> Curve:
    """`errors` has a row for each fold."""
    mse = np.average(errors, axis=0, weights=weights)
    variance = np.average((errors / mse - 1) ** 2, axis=0, weights=weights)
    stderr = np.nan_to_num(mse * np.sqrt(variance / max(len(weights) - 1, 1)))
    if not np.isfinite(mse).all():
        raise InputError("The squared errors lie beyond the range of float64. Rescale the data.")
    lassos, ridges = objective.strengths(strengths)
    lasso = lassos.tolist() if objective.searches_lasso else None
    return Curve(
        ridges.tolist(), mse.tolist(), stderr.tolist(), len(weights), lasso, objective.rule
    )


def estimates_along(
    solver: Solver, sample: Sample, objective: Objective, strengths: Floats
) -> Floats:
    """The intercept and slopes, a column for each strength, for a caller with its own scores."""
    order = np.argsort(-strengths)
    found = [sample.estimates(some) for some, _ in solver.path(sample, objective, strengths[order])]
    return np.hstack(found)[:, np.argsort(order)]
