"""What a fit minimises: half the mean squared error and penalties, within bounds."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from lineal._design.design import Design
from lineal._native.doubledouble import Floats

_Strength = TypeVar("_Strength", float, Floats)


class Bound(NamedTuple):
    # A coefficient or a term; None for every slope.
    name: str | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Objective:
    ridge: float = 0.0
    # Whether a numeric slope is penalised times its column's standard deviation.
    standardize: bool = False
    # The strengths that cross-validation is still to choose from; () for a range that suits the
    # data. They are the ridge's, unless it `searches_lasso`.
    search: tuple[float, ...] | None = None
    lasso: float = 0.0
    bounds: tuple[Bound, ...] = ()
    searches_lasso: bool = False
    # Ties the ridge to a lasso that is searched.
    l1_ratio: float | None = None
    # "min" or "1se"
    rule: str = "min"
    # Whether `standardize` was left to the data: a table is standardised, and a matrix is not.
    scales_tables: bool = False
    # A model of format 1 or 2 keeps its baselines and its units, whatever is later done with it.
    has_old_defaults: bool = False
    # The name of a coefficient or a term, and the factor on its ridge and its lasso.
    factors: tuple[tuple[str, float], ...] = ()

    @property
    def is_smooth(self) -> bool:
        """Whether it is at most a plain ridge. All else is left to coordinate descent."""
        return not (self.lasso or self.bounds or self.searches_lasso or self.factors)

    @property
    def is_unpenalised(self) -> bool:
        return self.is_smooth and not self.ridge and self.search is None

    @property
    def shrinks(self) -> bool:
        """Whether it has a ridge or a lasso, rather than bounds alone or nothing."""
        return bool(self.ridge or self.lasso) or self.search is not None

    @property
    def skips_zeros(self) -> bool:
        """Whether a term that a lasso or bounds leave with no slope has no part in predictions."""
        return not (self.is_smooth or self.has_old_defaults)

    def standardizes(self, design: Design) -> bool:
        """Return whether a penalty, or the least norm, weighs slopes by their columns' sds."""
        return design.matrix_width is None if self.scales_tables else self.standardize

    def for_design(self, design: Design) -> "Objective":
        """Return the objective with `standardize` settled, if it has a penalty to apply to."""
        if not self.shrinks or self.standardize == self.standardizes(design):
            return self
        return replace(self, standardize=not self.standardize)

    @property
    def penalty_name(self) -> str:
        """The name of what keeps it from being least squares."""
        if self.lasso or self.searches_lasso:
            return "lasso"
        return "bounds" if self.bounds else "penalty factors" if self.factors else "ridge"

    def strengths(self, searched: _Strength) -> tuple[_Strength, _Strength]:
        """Return the lasso and the ridge at a strength of the search, or at an array of them."""
        if not self.searches_lasso:
            return 0 * searched + self.lasso, searched
        if self.l1_ratio is None:
            return searched, 0 * searched + self.ridge
        return searched, searched * ((1 - self.l1_ratio) / self.l1_ratio)

    def at(self, searched: float) -> "Objective":
        lasso, ridge = self.strengths(searched)
        fixed = ridge, self.standardize, None, lasso, self.bounds
        return Objective(*fixed, scales_tables=self.scales_tables, factors=self.factors)
