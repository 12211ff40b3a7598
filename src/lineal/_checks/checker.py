"""Tests of the assumptions, from one pass over the fitted rows.

Two are regressions on the model's terms, so the pass makes one more summary, with more targets.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import add

import numpy as np

from lineal._checks.durbin_watson import differences_of, durbin_watson
from lineal._design.block import Block
from lineal._design.design import numerics_of
from lineal._design.objective import Objective
from lineal._engines.threads import reduce_pairwise
from lineal._errors import LinealError
from lineal._inference.distributions import f_tail
from lineal._inference.neighbours import Banded
from lineal._inference.wald import Coefficients
from lineal._message import Message, option
from lineal._native.doubledouble import Floats, Integers, rounded
from lineal._problem.geometry import Geometry
from lineal._refusals import Feature, require_suitable
from lineal._summary.blocks import summarise_fast, summarise_high
from lineal._summary.cholesky import Cholesky
from lineal._summary.summary import Summary
from lineal._summary.system import Selection, system_of, target_moments
from lineal._table import Table, table_of_rows

_FOR_SORTED_ROWS = ", and for rows sorted by group, " + option("cluster") + "."
# For each check: what is said if it passes, what if it fails, and the remedy.
_ADVICE: dict[str, tuple[str, str, str | Message]] = {
    "breusch_pagan": (
        "No sign that the noise's variance changes with the terms.",
        "The noise's variance changes with the terms",
        ", so classical errors mislead: use " + option("se", "hc3") + ".",
    ),
    "reset": (
        "No sign of a curve that the model misses.",
        "The model misses a curve or an interaction",
        ": try a log, a spline or a product.",
    ),
    "durbin_watson": (
        "No sign that neighbouring rows have alike residuals.",
        "Neighbouring rows have alike residuals",
        ": for a time series use " + option("se", "hac") + _FOR_SORTED_ROWS,
    ),
    "jarque_bera": (
        "No sign that the residuals are not normal.",
        "The residuals are skewed or heavy-tailed",
        ". That matters for few rows, and for prediction intervals: look for outliers.",
    ),
}
# A power of the fitted values that the terms explain this well is their rounding.
_NEW_DIRECTION = 1e-7


@dataclass(frozen=True)
class Checked:
    """The sums over some rows from which the checks follow."""

    # The targets are the fitted value's square and cube, the residual, and its weighted square.
    weighted: Summary
    # The same without precision weights, if there are any.
    plain: Summary | None
    # Of the weighted residual, from the zeroth.
    powers: Floats
    differences: Banded

    def __add__(self, later: Checked) -> Checked:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return Checked(*(None if a is None else a + b for a, b in pairs))  # type: ignore[arg-type]


class Checker:
    def __init__(self, model: Coefficients, is_rough: bool = False) -> None:
        """With `is_rough`, Durbin and Watson's p ignores the terms, as it may with many rows."""
        self._fitted = fitted = model.fitted
        require_suitable(Feature.RESIDUAL_CHECKS, fitted.design, fitted.objective)
        self._solution = solution = fitted.require_solution("checks")
        assert fitted.summary is not None
        self._noise, self._is_rough = solution.sigma(fitted.n), is_rough
        if not self._noise > 1e-13 * solution.explained_norm / math.sqrt(fitted.n):
            raise LinealError("The fit is perfect, so it has no residuals to check.")
        self._geometry = Geometry(model.cholesky, is_flat=bool(fitted.design.absorbed))
        self._is_precise, (mean, sd) = solution.precise, target_moments(fitted.summary)
        has_constant = fitted.design.intercept or not all(map(numerics_of, fitted.design.terms))
        self._centre = mean * has_constant
        self._unit = math.hypot(sd, mean - self._centre)

    def _targets(self, block: Block, actual: Floats) -> tuple[list[Floats], Floats, Floats]:
        """Return the targets and `powers` of `Checked.weighted`, and the precisions' roots."""
        residuals = self._geometry.residuals(block)
        fitted = (np.subtract(actual, self._centre, dtype=float) - residuals) / self._unit
        is_counted = self._fitted.design.weight_kind == "frequency"
        counts, weights = (block.weights, None) if is_counted else (None, block.weights)
        roots = np.ones(block.rows) if weights is None else np.sqrt(weights)
        scaled = residuals * (roots / self._noise)
        squares, bends = scaled * scaled, fitted * fitted
        powers = (np.ones(block.rows), scaled, squares, squares * scaled, squares * squares)
        sums = np.array([power.sum() if counts is None else power @ counts for power in powers])
        return [bends, bends * fitted, residuals / self._noise, squares], sums, roots

    @property
    def _has_precisions(self) -> bool:
        return bool(self._fitted.design.weights) and self._fitted.design.weight_kind == "precision"

    def __call__(self, block: Block) -> Checked | None:
        targets, sums, roots = self._targets(block, block.targets[0])
        if not math.isfinite(sums[2]):
            return None
        more = replace(block, targets=targets)
        weighted = (None if self._is_precise else summarise_fast(more)) or summarise_high(more)
        plain = summarise_high(replace(more, weights=None)) if self._has_precisions else None
        runs = self._runs(block, roots, targets[2] * roots)
        differences = reduce_pairwise(map(differences_of, runs), add)
        return Checked(weighted, plain, sums, differences) if weighted and differences else None

    def _runs(self, block: Block, roots: Floats, scaled: Floats) -> Iterator[Floats]:
        if self._is_rough:
            yield scaled[:, None]
            return
        for rows, positions in self._geometry.positions(block):
            yield np.column_stack([positions * roots[rows, None], scaled[rows]])

    def is_of_fitted_rows(self, powers: Floats) -> bool:
        count, _, squares = powers[:3]
        df = self._solution.df_resid(self._fitted.n)
        return math.isclose(count, self._fitted.n) and math.isclose(squares, df, rel_tol=1e-6)

    def table(self, checked: Checked, *, is_shell: bool) -> Table:
        with np.errstate(all="ignore"):
            variance = self._regressed(checked.plain or checked.weighted, [3], intercept=True)
            explained = np.sum(variance.target_projections[1:] ** 2)
            share = explained / (explained + max(variance.target.residual_squares, 0))
            intercept = self._fitted.design.intercept
            curve = self._regressed(checked.weighted, [0, 1, 2], intercept=intercept)
            tests = self._breusch_pagan(share, int(variance.kept.sum()) - 1), self._reset(curve)
            more = self._durbin_watson(checked), jarque_bera(checked.powers)
            return self._table(*tests, *more, is_shell=is_shell)

    def _table(self, *tests: tuple[float, int | None, float], is_shell: bool) -> Table:
        rows = [
            (name, *test, Message.of(self._advice(name, test[-1])).spelled(is_shell=is_shell))
            for name, test in zip(_ADVICE, tests, strict=True)
        ]
        return table_of_rows(("check", "statistic", "df", "p", "advice"), rows)

    def _advice(self, check: str, p: float) -> str | Message:
        (passed, failed, remedy), covariance = _ADVICE[check], self._fitted.covariance
        if not p < 0.05:
            return "It cannot be worked out for this model." if math.isnan(p) else passed
        is_robust = check == "breusch_pagan" and self._fitted.se not in ("classical", "none")
        if is_robust or (check == "durbin_watson" and covariance and covariance.lags):
            return failed + ", which the model's errors allow for."
        return failed + remedy

    def _slope_columns(self, summary: Summary) -> Integers:
        return self._fitted.coding.positions(summary.keys, 4)

    def _regressed(self, summary: Summary, targets: list[int], *, intercept: bool) -> Cholesky:
        """Return the regression of the last of those targets on the terms and the others."""
        summary = summary.normalised()
        *more, response = summary.dense - 4 + np.array(targets)
        slopes = np.array([*self._slope_columns(summary), *more], np.intp)
        selection = Selection(intercept, slopes, np.ones(len(slopes), bool), np.array([response]))
        return Cholesky(system_of(summary, selection, Objective()), self._is_precise)

    def _breusch_pagan(self, r2: float, df: int) -> tuple[float, int, float]:
        statistic = float(self._fitted.n * r2) if df else math.nan
        return statistic, df, f_tail(statistic / max(df, 1), df, math.inf)

    def _reset(self, curve: Cholesky) -> tuple[float, int, float]:
        is_new = (
            rounded(curve.root).diagonal()[-2:] > _NEW_DIRECTION * curve.system.centred_norm[-3:-1]
        )
        df = int(is_new.sum())
        free = self._solution.df_resid(self._fitted.n) - df
        gain = np.sum(curve.target_projections[-2:][is_new] ** 2)
        f = float(gain / df / curve.target.residual_squares * free) if df and free > 0 else math.nan
        return f, df, f_tail(f, df, free)

    def _durbin_watson(self, checked: Checked) -> tuple[float, None, float]:
        if self._fitted.design.weight_kind == "frequency":
            return math.nan, None, math.nan
        sizes = self._fitted.tally.rows, self._solution.rank
        statistic, p = durbin_watson(checked.differences, checked.powers[2], *sizes)
        return statistic, None, p


def jarque_bera(powers: Floats) -> tuple[float, int, float]:
    mean, second, third, fourth = powers[1:] / powers[0]
    variance = second - mean**2
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    statistic = float(powers[0] * (skew**2 / 6 + (kurtosis - 3) ** 2 / 24))
    return statistic, 2, math.exp(-statistic / 2)
