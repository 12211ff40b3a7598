"""A fitted model as plain, immutable data."""

from dataclasses import dataclass
from functools import cached_property

from lineal._design.coding import Column, Levels, columns_of, sorted_levels
from lineal._design.design import Design
from lineal._design.screen import Tally
from lineal._kernels.doubledouble import Floats
from lineal._solvers.factor import Factorisation
from lineal._solvers.solution import Solution
from lineal._solvers.system import Penalty, system_of
from lineal._summary.summary import Summary

INTERCEPT_NAME = "(Intercept)"


@dataclass(frozen=True, eq=False)
class Robust:
    """The covariance is σ²·GᵀCG, where GᵀG = (XᵀWX)⁻¹ and C is `meat`."""

    # None where a row of leverage 1 leaves it undefined.
    meat: Floats | None
    clusters: int | None


@dataclass(frozen=True, eq=False)
class Fitted:
    design: Design
    tally: Tally
    summary: Summary
    penalty: Penalty
    solution: Solution
    # "classical", "hc0" to "hc3", "cluster" or "none"
    se: str
    left_out: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    robust: Robust | None = None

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
        return self.solution.estimates[int(self.design.intercept) :]

    @property
    def intercept(self) -> float:
        return float(self.solution.estimates[0]) if self.design.intercept else 0.0

    @property
    def n(self) -> int | float:
        """The number of observations: rows, or the sum of their frequencies."""
        if self.design.weights is None or self.design.weight_kind == "precision":
            return self.tally.rows
        return int(self.tally.weight) if self.tally.weight.is_integer() else self.tally.weight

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
