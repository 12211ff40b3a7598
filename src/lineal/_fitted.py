"""A fitted model as plain, immutable data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lineal._descent.dataset import parameter_positions
from lineal._descent.state import Conjugate, Descent
from lineal._design.coding import Column, Levels, columns_of, sorted_levels
from lineal._design.design import Design
from lineal._design.screen import Tally
from lineal._errors import LinealError
from lineal._native.doubledouble import Floats, Integers
from lineal._solvers.exact import Exact
from lineal._solvers.factor import Factorisation
from lineal._solvers.folds import Curve
from lineal._solvers.solution import Solution
from lineal._solvers.system import Penalty, system_of
from lineal._sources.base import Fingerprint
from lineal._summary.summary import LevelKey, Summary

INTERCEPT_NAME = "(Intercept)"


@dataclass(frozen=True, eq=False)
class Fitted:
    """What the models of every solver have."""

    design: Design
    tally: Tally
    penalty: Penalty
    left_out: tuple[str, ...] = field(default=(), kw_only=True)
    warnings: tuple[str, ...] = field(default=(), kw_only=True)
    # The files that the rows came from.
    seen: tuple[Fingerprint, ...] = field(default=(), kw_only=True)
    curve: Curve | None = field(default=None, kw_only=True)
    # The search that chose SGD's settings, from the best trial to the worst.
    trials: tuple[dict[str, Any], ...] = field(default=(), kw_only=True)

    @property
    def method(self) -> str:
        return "the exact solver"

    @property
    def estimates(self) -> Floats:
        """The intercept if there is one, and the slopes."""
        raise NotImplementedError

    @property
    def keys(self) -> tuple[LevelKey, ...]:
        """The combinations of levels that the rows had."""
        raise NotImplementedError

    @cached_property
    def levels(self) -> Levels:
        return sorted_levels(self.design, self.tally)

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that have a slope."""
        return columns_of(self.design, self.levels)

    @property
    def coefficient_names(self) -> list[str]:
        return [INTERCEPT_NAME] * self.design.intercept + [column.name for column in self.columns]

    @property
    def slopes(self) -> Floats:
        return self.estimates[int(self.design.intercept) :]

    @property
    def intercept(self) -> float:
        return float(self.estimates[0]) if self.design.intercept else 0.0

    @property
    def n(self) -> int | float:
        """The number of observations: rows, or the sum of their frequencies."""
        if self.design.weight_kind == "precision":
            return self.tally.rows
        return int(self.tally.weight) if self.tally.weight.is_integer() else self.tally.weight

    def require_exact(self, wanted: str) -> "ExactFit":
        if not isinstance(self, ExactFit):
            raise LinealError(
                f"A model fitted by {self.method} has no {wanted}. "
                "That takes the normal equations: see --solver exact."
            )
        return self


@dataclass(frozen=True, eq=False)
class Robust:
    """The covariance is σ²·GᵀCG, where GᵀG = (XᵀWX)⁻¹ and C is `meat`."""

    # None where a row of leverage 1 leaves it undefined.
    meat: Floats | None
    clusters: int | None


@dataclass(frozen=True, eq=False)
class ExactFit(Fitted):
    summary: Summary
    solution: Solution
    # "classical", "hc0" to "hc3", "cluster" or "none"
    se: str
    robust: Robust | None = None
    solver: Exact = field(default_factory=Exact)

    @property
    def estimates(self) -> Floats:
        return self.solution.estimates

    @property
    def keys(self) -> tuple[LevelKey, ...]:
        return self.summary.keys

    @property
    def rank(self) -> int:
        return int((~self.solution.aliased).sum())

    @property
    def df_resid(self) -> int | float:
        return max(self.n - self.rank, 0)

    @property
    def df_tests(self) -> int | float:
        """The degrees of freedom of t tests and intervals."""
        return self.robust.clusters - 1 if self.robust and self.robust.clusters else self.df_resid

    def factorise(self) -> Factorisation:
        """The factors are as large as the summary and follow from it, so they are not stored."""
        system = system_of(self.summary, self.design, self.columns, self.penalty)
        return Factorisation(system, self.solution.precise)


@dataclass(frozen=True, eq=False)
class IterativeFit(Fitted):
    """A fit from passes over the rows, with a parameter for each column that they had."""

    @property
    def end(self) -> Descent | Conjugate:
        raise NotImplementedError

    @property
    def spread(self) -> Floats:
        """The standard deviation of each parameter's column, and of the target."""
        raise NotImplementedError

    @cached_property
    def positions(self) -> Integers:
        if self.design.whole_width:
            return np.arange(1, self.design.whole_width + 1)
        return parameter_positions(self.design, self.columns, self.keys)

    @cached_property
    def estimates(self) -> Floats:
        beta = np.append(self.end.beta, 0.0)
        return np.concatenate([beta[: int(self.design.intercept)], beta[self.positions]])

    @property
    def keys(self) -> tuple[LevelKey, ...]:
        return self.end.keys


@dataclass(frozen=True, eq=False)
class DescentFit(IterativeFit):
    descent: Descent

    @property
    def method(self) -> str:
        return "SGD"

    @property
    def end(self) -> Descent:
        return self.descent

    @property
    def spread(self) -> Floats:
        return np.sqrt(self.descent.moments.variance)


@dataclass(frozen=True, eq=False)
class ConjugateFit(IterativeFit):
    conjugate: Conjugate

    @property
    def method(self) -> str:
        return "the dual system" if self.conjugate.is_dual else "CG"

    @property
    def end(self) -> Conjugate:
        return self.conjugate

    @property
    def spread(self) -> Floats:
        return self.conjugate.spread
