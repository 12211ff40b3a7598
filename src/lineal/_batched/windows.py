"""A fit for each row, on the window that ends with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal._batched.columns import SharedColumns
from lineal._cached import cached_property
from lineal._design.design import Factor
from lineal._design.objective import Objective
from lineal._engines.threads import side_by_side
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.stacks import Solutions, solve_windows
from lineal._solvers.ladder import WANTED_SUMMARY_DIGITS
from lineal._text import counted, quote

_TILE_ROWS = 4096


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
    def _coefficients(self) -> Any:
        slopes = (
            len(self.layout.columns)
            if self._allowed is None
            else self._allowed[:, 1:-1].sum(axis=1)
        )
        return slopes + self.layout.coding.design.intercept

    @cached_property
    def solved(self) -> Solutions:
        equations, sharing = self.layout.equations(self.objective), (self.threads, side_by_side)
        return solve_windows(
            equations, self.table, self.weights, self.starts, self.rows, self._allowed, sharing
        )

    @cached_property
    def is_fitted(self) -> Mask:
        found = self.rows >= (self.min_rows or self._coefficients + 1)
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

    def errors(self, term: int) -> Floats:
        variances = np.where(self.solved.variances[term] > 0, self.solved.variances[term], np.nan)
        return np.asarray(np.sqrt(variances * self.solved.residual_squares / self.degrees_left))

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

    def warnings(self) -> Iterator[str]:
        solved, is_fitted = self.solved, self.is_fitted
        is_aliased = is_fitted & (solved.rank < self._coefficients)
        found = {
            "with aliased terms, which are null": is_aliased,
            f"whose slopes are known to fewer than {WANTED_SUMMARY_DIGITS} digits": (
                is_fitted & (solved.error > 10**-WANTED_SUMMARY_DIGITS) & (solved.error < np.inf)
            ),
            "whose squares lie beyond float64: left null": np.isnan(solved.residual_squares)
            & (self.rows > 0),
        }
        for factor, present in self._present.items():
            text = f"without the first level of {quote(factor.name)}, and so with another baseline"
            found[text] = is_fitted & ~present[:, 0]
        for text, windows in found.items():
            if count := int(np.count_nonzero(windows)):
                yield f"{counted(count, 'window')} {text}."
        if is_aliased.any():
            is_blind = self._is_forecast & (abs(self._by_earlier(solved.blind)) > 1)
            if count := int(np.count_nonzero(is_blind)):
                yield f"{counted(count, 'forecast')} made as if an aliased term had no effect."
        if not (self.rows >= (self.min_rows or self._coefficients + 1)).any():
            yield "No window has enough complete rows, so all results are null. See --min-rows."
