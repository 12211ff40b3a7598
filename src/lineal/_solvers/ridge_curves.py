"""Cross-validating a ridge for many targets, which share each fold's eigendecomposition."""

import numpy as np

from lineal._native.doubledouble import Floats, rounded
from lineal._solvers.products import Products, ridge_inverses


def ridge_errors(
    training: Products, held: Products, strengths: Floats, standardize: bool
) -> Floats:
    """Return the held rows' mean squared errors, by strength and by target."""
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
