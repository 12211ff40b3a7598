"""A fit for each row, on the window that ends with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal._batched.columns import SharedColumns
from lineal._batched.flags import (
    Flags,
    gist,
    of_levels,
    of_solutions,
)
from lineal._cached import cached_property
from lineal._design.design import Factor
from lineal._design.objective import Objective
from lineal._diagnosis import Code
from lineal._engines.threads import side_by_side
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.stacks import Solutions, solve_windows

_TILE_ROWS = 4096
LEANING_FORECAST = Code.NOT_ESTIMABLE.saying(
    "The forecast is made as if an aliased term had no effect."
)


@dataclass(frozen=True, eq=False)
class Windows:
    """Its arrays run over the rows, group after group."""

    layout: SharedColumns
    objective: Objective
    # As `wide_rows` has them, with spare rows. An incomplete row is all zeros.
    table: Floats
    weights: Floats | None
    is_complete: Mask
    starts: Integers
    # Where each group begins.
    edges: Integers
    # The incomplete rows that have all their predictors, and their rows of the table.
    unfitted: tuple[Integers, Floats]
    min_rows: int | None
    threads: int
    wants_root: bool

    def _within(self, has: Mask) -> Integers:
        """How many of those rows each window has."""
        if has.all():
            return np.arange(1, len(has) + 1) - self.starts
        sums = np.append(0, has.cumsum())
        return np.asarray(sums[1:] - sums[self.starts])

    @cached_property
    def rows(self) -> Integers:
        return self._within(self.is_complete)

    @cached_property
    def _present(self) -> dict[Factor, Mask]:
        rows = self.table[: len(self.starts)]
        return {
            factor: np.column_stack([self._within(rows[:, at - 1] > 0) > 0 for at in columns])
            for factor, columns in self.layout.level_columns.items()
        }

    @cached_property
    def _allowed(self) -> Mask | None:
        return self.layout.allowed(self._present, len(self.starts)) if self.layout.keys else None

    @cached_property
    def _coefficients(self) -> Integers:
        return self.layout.coefficient_counts(self._present, len(self.starts))

    def _solve(self, *, wants_root: bool) -> Solutions:
        rows = self.table, self.weights, self.starts, self.rows, self._allowed
        equations = self.layout.equations(self.objective)
        return solve_windows(equations, *rows, wants_root, (self.threads, side_by_side))

    @cached_property
    def solved(self) -> Solutions:
        return self._solve(wants_root=self.wants_root)

    @property
    def names(self) -> list[str]:
        return self.layout.names

    @cached_property
    def has_enough_rows(self) -> Mask:
        return np.asarray(self.rows >= (self.min_rows or self._coefficients + 1))

    @cached_property
    def is_fitted(self) -> Mask:
        found = self.has_enough_rows.copy()
        for factor in (factor for factor in self._present if factor.baseline is not None):
            found &= self._present[factor][:, 0]
        return np.asarray(found & np.isfinite(self.solved.residual_squares))

    @cached_property
    def n(self) -> Any:
        if self.layout.coding.design.weight_kind == "precision":
            return self.rows
        return (
            self.solved.weight if (self.solved.weight % 1).any() else self.solved.weight.astype(int)
        )

    def estimates(self, term: int) -> Floats:
        found: Floats = self.solved.estimates[term]
        return np.where(self.is_fitted & (self.solved.variances[term] > 0), found, np.nan)

    @cached_property
    def degrees_left(self) -> Floats:
        left = self.n - self.solved.rank
        return np.where(self.is_fitted & (left > 0), left, np.nan)

    @cached_property
    def sigma(self) -> Floats:
        return np.asarray(np.sqrt(self.solved.residual_squares / self.degrees_left))

    def errors(self, term: int, variances: Floats | None = None) -> Floats:
        """`variances` are robust ones, over σ²."""
        classical = self.solved.variances[term]
        roots = np.sqrt(classical if variances is None else variances[term])
        return np.where(classical > 0, roots * self.sigma, np.nan)

    def r2(self) -> Floats:
        total = np.where(
            self.is_fitted & (self.solved.total_squares > 0), self.solved.total_squares, np.nan
        )
        return np.asarray(1 - self.solved.residual_squares / total)

    def _by_earlier(self, factors: Floats) -> Floats:
        """Each row but the first, times the column of the row before it."""
        equations, (rows, values) = self.layout.equations(self.objective), self.unfitted
        columns, found = (equations.columns[:-1] - 1) % equations.width, np.zeros(len(self.starts))
        for start in range(1, len(found), _TILE_ROWS):
            stop = min(start + _TILE_ROWS, len(found))
            own = self.table[start:stop].T[columns]
            np.einsum("jr,jr->r", own, factors[:, start - 1 : stop - 1], out=found[start:stop])
        found[~self.is_complete] = np.nan
        found[rows] = np.einsum("rj,jr->r", values[:, columns], factors[:, rows - 1])
        return found

    @cached_property
    def _is_forecast(self) -> Mask:
        found, (rows, values) = np.roll(self.is_fitted, 1), self.unfitted
        found[self.edges[:-1]] = False
        for factor, columns in self.layout.level_columns.items():
            own = self.table[: len(found), np.subtract(columns, 1)] > 0
            own[rows] = values[:, np.subtract(columns, 1)] > 0
            found &= (own & np.roll(self._present[factor], 1, axis=0)).any(axis=1)
        return found

    def forecast(self) -> Floats:
        found = self._by_earlier(self.solved.estimates)
        found[~self._is_forecast] = np.nan
        return found

    def flags(self) -> Flags:
        """Return what the rules find in the windows that have enough rows."""

        def with_roots(chosen: Mask) -> Solutions:
            solved = self.solved if self.solved.root.size else self._solve(wants_root=True)
            return Solutions._make(values[..., chosen] for values in solved)

        solved, sizes = self.solved, (self.n, self._coefficients)
        flags = of_levels(self.layout, self._present)
        flags |= of_solutions(self.layout, self.objective, solved, sizes, with_roots)
        flags = {diagnosis: windows & self.is_fitted for diagnosis, windows in flags.items()}
        beyond = Code.NO_MODEL.saying("Their squares lie beyond float64.")
        flags[beyond] = np.isnan(solved.residual_squares) & (self.rows > 0)
        if flags[gist(Code.ALIASED)].any():
            flags[LEANING_FORECAST] = self._is_forecast & (abs(self._by_earlier(solved.blind)) > 1)
        return flags
