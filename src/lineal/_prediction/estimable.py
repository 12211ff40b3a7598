"""The new rows that a fit cannot estimate, and a value for those whose levels are the cause."""

from dataclasses import replace

import numpy as np

from lineal._cached import cached_property
from lineal._fitted import Fit
from lineal._native.doubledouble import Floats, Mask, rounded
from lineal._solvers.dependent_levels import aliased_by_numbers, average_slopes
from lineal._summary.cholesky import RANK_TOLERANCE, Cholesky

# In a direction, for a column that no training row has.
_FAR = 1e100


class Dependencies:
    """A fit's aliased terms. A direction is a fit that predicts beyond ±1 where a row breaks them.

    A row that breaks a dependency of levels is a new cell, and is treated like a new level.
    """

    def __init__(self, fitted: Fit) -> None:
        self._fitted, objective = fitted, fitted.objective
        self._of_levels = self._others = np.zeros(0, bool)
        if not (fitted.solution and fitted.solution.aliased.any()):
            return
        self._cholesky, self._others = fitted.factorise(), fitted.solution.aliased
        if fitted.design.categories and objective.is_unpenalised and not objective.has_old_defaults:
            first = int(fitted.design.intercept)
            self._present = self._cholesky.system.present[first:]
            numeric = aliased_by_numbers(self._cholesky, self._present, fitted.coding)
            self._others = np.pad(numeric, (first, 0))
            self._of_levels = fitted.solution.aliased & ~self._others

    @cached_property
    def of_levels(self) -> Fit | None:
        """The direction of the new cells."""
        if not self._of_levels.any():
            fitted = self._fitted
            return self._with(np.zeros(len(fitted.estimates))) if fitted.design.has_slopes else None
        direction = self._direction(self._of_levels)
        absent = ~self._cholesky.system.present
        direction[absent] = _FAR * np.random.default_rng(0).uniform(1, 2, absent.sum())
        return self._with(direction)

    @cached_property
    def others(self) -> Fit | None:
        """The direction of the rows that are predicted as if an aliased term had no effect."""
        return self._with(self._direction(self._others)) if self._others.any() else None

    def estimated(self, unseen: str) -> Fit:
        """Return the fit to predict by. For "average", it has a vanishing ridge's slopes."""
        fitted = self._fitted
        if unseen != "average" or not self._of_levels.any():
            return replace(fitted, solution=None)
        assert fitted.summary is not None
        cholesky, system = self._cholesky, self._cholesky.system
        inputs = self._present, fitted.coding, fitted.design, fitted.summary, fitted.objective
        with np.errstate(all="ignore"):
            slopes = average_slopes(cholesky, *inputs)
        # Moving along a null vector keeps the digits of the predictions that are estimable.
        change = np.pad(slopes, (int(system.intercept), 0)) * self._of_levels
        powers = system.exponent[:-1] - system.exponent[-1]
        vector = np.ldexp(change[system.present], powers)
        vector -= _projected(cholesky, vector)
        if system.intercept:
            vector[0] -= vector @ system.offset[:-1]
        change[system.present] = np.ldexp(vector, -powers)
        return self._with(fitted.estimates + change)

    def _direction(self, aliased: Mask) -> Floats:
        with np.errstate(all="ignore"):
            return _null_direction(self._fitted, self._cholesky, aliased)

    def _with(self, estimates: Floats) -> Fit:
        return replace(self._fitted, estimates=estimates, solution=None)


def _null_direction(fitted: Fit, cholesky: Cholesky, is_aliased: Mask) -> Floats:
    """Return coefficients that give 0 for a row that keeps those columns' dependencies.

    They are one seeded mixture of the dependencies, scaled so that rounding stays within ±1.
    """
    if fitted.design.absorbed:
        return _beside_effects(fitted, cholesky, is_aliased)
    system = cholesky.system
    norm, centred = system.uncentred_norm[:-1], system.centred_norm[:-1]
    sizes = np.where(centred > 0, centred, np.where(norm > 0, 1e-3 * norm, 1 / _FAR))
    mixture = np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes
    mixture *= ~cholesky.kept[:-1] & is_aliased[system.present]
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


def _beside_effects(fitted: Fit, cholesky: Cholesky, is_aliased: Mask) -> Floats:
    """Take the columns' sizes from the sweep, since the summary has only what effects leave."""
    sums, system = fitted.before_steps, cholesky.system
    assert sums is not None
    swept, columns = sums.swept, sums.slope_columns(fitted.coding)
    sizes = (swept.parts + swept.norms)[columns] / np.sqrt(fitted.tally.weight)
    sizes += 1e-6 * np.abs(swept.shift[columns])
    sizes[(columns < 0) | (sizes == 0)] = 1e-3
    direction = np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes * is_aliased
    mixture = np.ldexp(direction[system.present], system.exponent[:-1])
    direction[system.present] -= np.ldexp(_projected(cholesky, mixture), -system.exponent[:-1])
    return np.asarray(direction / (1e-6 * np.abs(direction) @ sizes))
