"""Cross-validating a ridge for many targets, which share each fold's eigendecomposition."""

from collections.abc import Sequence

import numpy as np

from lineal._design.objective import Objective
from lineal._errors import InputError
from lineal._fitted import Curve
from lineal._native.doubledouble import Floats, rounded
from lineal._solvers.products import Products, ridge_inverses
from lineal._solvers.validation import curve_from


def errors_by_target(whole: Products, objective: Objective) -> tuple[Floats, list[float]]:
    """By target, fold and strength, of which the objective lists all; and the folds' weights."""
    strengths, folds = np.array(objective.search), whole.by_fold()
    errors = np.array([_errors(*fold, strengths, objective.standardize) for fold in folds])
    return errors.transpose(2, 0, 1), [held.weight for _, held in folds]


def pooled_curve(objective: Objective, found: Sequence[tuple[Floats, list[float]]]) -> Curve:
    """Of the mean over all the targets."""
    if len({len(weights) for _, weights in found}) > 1:
        raise InputError("--cv-targets all needs every target to have rows in every fold.")
    errors = np.concatenate([own for own, _ in found]).mean(axis=0)
    shares = sum(len(own) * np.divide(weights, sum(weights)) for own, weights in found)
    return curve_from(objective, np.array(objective.search), errors, list(np.asarray(shares)))


def _errors(training: Products, held: Products, strengths: Floats, standardize: bool) -> Floats:
    slopes, means = int(training.present.sum()), training.means
    products, roots = training.about_intercept()[1], training.penalty_roots(standardize)
    # The held rows' products about the training means.
    gaps = rounded(held.matrix)[0, 1:] / held.weight - means
    tested = held.about_intercept()[0] + held.weight * gaps * gaps[:, None]
    squares = np.tile(tested.diagonal()[slopes:], (len(strengths), 1))
    for served, basis, divisors in ridge_inverses(products[:slopes, :slopes], roots, strengths):
        fitted, actual = (basis.T @ own[:slopes, slopes:] for own in (products, tested))
        spread = basis.T @ tested[:slopes, :slopes] @ basis
        for at, divisor in zip(np.flatnonzero(served), divisors.T, strict=True):
            point = fitted / divisor[:, None]
            squares[at] += np.einsum("jk,jk->k", point, spread @ point - 2 * actual)
    return np.asarray(squares.clip(0) / held.weight / training.units[slopes:] ** 2)
