"""A null vector of the training rows, which tells the new rows that a fit cannot estimate."""

import numpy as np

from lineal._fitted import Fit
from lineal._native.doubledouble import Floats, rounded
from lineal._summary.cholesky import RANK_TOLERANCE, Cholesky


def null_direction(fitted: Fit) -> Floats:
    """Return coefficients that give 0 for a row that keeps the training rows' dependencies.

    They are one seeded mixture of all the dependencies, scaled so that rounding stays within ±1.
    """
    cholesky = fitted.factorise()
    if fitted.design.absorbed:
        return _beside_effects(fitted, cholesky)
    system = cholesky.system
    norm, centred = system.uncentred_norm[:-1], system.centred_norm[:-1]
    sizes = np.where(centred > 0, centred, np.where(norm > 0, 1e-3 * norm, 1e-100))
    mixture = np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes * ~cholesky.kept[:-1]
    vector, rows = mixture - _projected(cholesky, mixture), fitted.tally.rows
    tolerance = np.abs(vector) @ (1e-6 * centred + 10 * RANK_TOLERANCE * np.sqrt(rows) * norm)
    if system.intercept:
        vector[0] -= vector @ system.offset[:-1]
    # The system's columns carry √w and a scale, which the column of ones tells.
    unit = np.sqrt(system.summary.diagonal[0]) / max(tolerance, 1e-12)
    direction, exponents = np.zeros(len(system.present)), system.exponent[:-1]
    direction[system.present] = np.ldexp(vector * unit, system.summary.exponent[0] - exponents)
    return direction


def _projected(cholesky: Cholesky, vector: Floats) -> Floats:
    """Return the coefficients of the kept columns that best match that combination of columns."""
    products = cholesky.system.matrix(cholesky.precise)[:-1, :-1] @ vector[:, None]
    return rounded(cholesky.inverse_root.T @ (cholesky.inverse_root @ products))[:, 0]


def _beside_effects(fitted: Fit, cholesky: Cholesky) -> Floats:
    """Take the columns' sizes from the sweep, since the summary has only what effects leave."""
    sums, system = fitted.before_steps, cholesky.system
    assert sums is not None
    swept, columns = sums.swept, sums.slope_columns(fitted.coding)
    is_aliased = fitted.require_solution("aliased terms").aliased
    sizes = (swept.parts + swept.norms)[columns] / np.sqrt(fitted.tally.weight)
    sizes += 1e-6 * np.abs(swept.shift[columns])
    sizes[(columns < 0) | (sizes == 0)] = 1e-3
    direction = np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes * is_aliased
    mixture = np.ldexp(direction[system.present], system.exponent[:-1])
    direction[system.present] -= np.ldexp(_projected(cholesky, mixture), -system.exponent[:-1])
    return np.asarray(direction / (1e-6 * np.abs(direction) @ sizes))
