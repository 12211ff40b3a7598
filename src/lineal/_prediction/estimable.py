"""The direction in which a fit with aliased terms knows nothing."""

import numpy as np

from lineal._fitted import Fit
from lineal._native.doubledouble import Floats, rounded
from lineal._summary.cholesky import RANK_TOLERANCE


def blind_direction(fitted: Fit) -> Floats:
    """Coefficients that give 0 for a row that keeps the training rows' dependencies.

    They are one seeded mixture of all the dependencies, scaled so that rounding stays within ±1.
    """
    if fitted.design.absorbed:
        return _beside_effects(fitted)
    cholesky = fitted.factorise()
    system, root = cholesky.system, cholesky.inverse_root
    norm, spread = system.uncentred_norm[:-1], system.spread[:-1]
    sizes = np.where(spread > 0, spread, np.where(norm > 0, 1e-3 * norm, 1e-100))
    mixture = np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes * ~cholesky.kept[:-1]
    products = system.matrix(cholesky.precise)[:-1, :-1] @ mixture[:, None]
    vector = mixture - rounded(root.T @ (root @ products))[:, 0]
    rows = fitted.tally.rows
    tolerance = np.abs(vector) @ (1e-6 * spread + 10 * RANK_TOLERANCE * np.sqrt(rows) * norm)
    if system.intercept:
        vector[0] -= vector @ system.offset[:-1]
    # The system's columns carry √w and a scale, which the column of ones tells.
    unit = np.sqrt(system.summary.diagonal[0]) / max(tolerance, 1e-12)
    direction = np.zeros(len(system.present))
    direction[system.present] = np.ldexp(
        vector * unit, system.summary.exponent[0] - system.exponent[:-1]
    )
    return direction


def _beside_effects(fitted: Fit) -> Floats:
    """The summary has only what the effects leave, so sizes come from the sweep."""
    sums, cholesky = fitted.before_steps, fitted.factorise()
    assert sums is not None
    swept, columns = sums.swept, sums.slope_columns(fitted.coding)
    system, root, is_aliased = (
        cholesky.system,
        cholesky.inverse_root,
        fitted.require_solution("aliased terms").aliased,
    )
    sizes = (swept.parts + swept.norms)[columns] / np.sqrt(fitted.tally.weight)
    sizes += 1e-6 * np.abs(swept.shift[columns])
    sizes[(columns < 0) | (sizes == 0)] = 1e-3
    direction = np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes * is_aliased
    mixture = np.ldexp(direction[system.present], system.exponent[:-1])
    products = system.matrix(cholesky.precise)[:-1, :-1] @ mixture[:, None]
    direction[system.present] -= np.ldexp(
        rounded(root.T @ (root @ products))[:, 0], -system.exponent[:-1]
    )
    return np.asarray(direction / (1e-6 * np.abs(direction) @ sizes))
