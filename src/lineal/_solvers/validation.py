"""Cross-validation: each fold scores a solver's path on the other folds."""

from collections.abc import Sequence

import numpy as np

from lineal._data.data import Data
from lineal._design.objective import Objective
from lineal._errors import InputError
from lineal._fitted import Curve
from lineal._native.doubledouble import Floats
from lineal._solvers.solver import Solver

# Weak penalties cost the most iterations. So once no column is held flat any more, a default path
# ends after this many scores that are worse than the best, or level.
_PATIENCE = 3


def validate(
    solver: Solver, data: Data, objective: Objective
) -> tuple[Objective, Curve | None, list[str]]:
    """The objective with its search settled, the curve behind that, and any warnings."""
    if objective.search is None:
        return objective, None, []
    whole = solver.sample(data)
    variances, folds = whole.variances(objective.standardize), whole.by_fold()
    strengths = np.sort(objective.search or _strengths_for(variances, solver.path_length))[::-1]
    least = 0.0 if objective.search else variances.min(where=variances > 0, initial=np.inf)
    paths = [solver.path(others, objective, strengths) for others, _ in folds]
    weights, errors, converged = [own.weight for _, own in folds], np.empty((len(folds), 0)), True
    with data.engine.progress._replace(total=len(strengths)).bar() as advance:
        for stretches in zip(*paths, strict=True):
            found = [
                own.errors(points) for (_, own), (points, _) in zip(folds, stretches, strict=True)
            ]
            errors = np.hstack([errors, found])
            converged = converged and all(is_good for _, is_good in stretches)
            last = strengths[errors.shape[1] - 1]
            if errors.shape[1] == len(strengths) or (
                last < least and _is_past_best(errors, weights)
            ):
                break
            advance(len(found[0]), f"Ridge {last:g}")
    curve = _curve(strengths[: errors.shape[1]][::-1], errors[:, ::-1], weights)
    warnings = []
    if not converged:
        warnings.append(
            f"{solver.title} did not converge on some folds, so their scores are approximate."
        )
    if len(curve.ridge) > 1 and curve.best == curve.ridge[-1]:
        warnings.append(
            f"Cross-validation chose the strongest ridge that it tried, {curve.best:g}."
        )
    return objective.at(curve.best), curve, warnings


def _strengths_for(variances: Floats, count: int) -> list[float]:
    """From too weak to move any slope to strong enough to flatten them all."""
    varying = variances[variances > 0] if variances.any() else np.ones(1)
    low, high = np.clip([varying.min() * 1e-8, varying.sum() * 1e2], 1e-300, 1e300)
    return [float(f"{value:.3g}") for value in np.geomspace(low, high, count)]


def _is_past_best(errors: Floats, weights: Sequence[float]) -> bool:
    scores = np.average(errors, axis=0, weights=weights)
    is_level = len(scores) > _PATIENCE and np.ptp(scores[-_PATIENCE - 1 :]) <= 1e-6 * scores[-1]
    return bool(is_level or (scores[-_PATIENCE:] >= scores.min() * 1.001).all())


def _curve(strengths: Floats, errors: Floats, weights: Sequence[float]) -> Curve:
    """`errors` has a row for each fold."""
    mse = np.average(errors, axis=0, weights=weights)
    variance = np.average((errors / mse - 1) ** 2, axis=0, weights=weights)
    stderr = np.nan_to_num(mse * np.sqrt(variance / (len(weights) - 1)))
    if not np.isfinite(mse).all():
        raise InputError("The squared errors lie beyond the range of float64. Rescale the data.")
    return Curve(strengths.tolist(), mse.tolist(), stderr.tolist(), len(weights))


def estimates_along(solver: Solver, data: Data, strengths: Floats) -> Floats:
    """The intercept and slopes, a column for each strength, for a caller with its own scores."""
    sample, order = solver.sample(data), np.argsort(-strengths)
    points = np.hstack([some for some, _ in solver.path(sample, Objective(), strengths[order])])
    return sample.estimates(points)[:, np.argsort(order)]
