"""Tests of the assumptions, from one pass over the fitted rows.

Two are regressions on the model's own terms, so the pass makes one more summary, with more targets.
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
from lineal._inference.anova import target_moments
from lineal._inference.distributions import f_tail
from lineal._inference.neighbours import Banded
from lineal._inference.wald import Coefficients
from lineal._native.doubledouble import Floats, rounded
from lineal._problem.geometry import Geometry
from lineal._summary.cholesky import Cholesky
from lineal._summary.fast import summarise_fast
from lineal._summary.high import summarise_high
from lineal._summary.summary import Summary
from lineal._summary.system import Selection, system_of
from lineal._table import Table, table_of_rows
from lineal._wording import in_callers_words

_ADVICE = {
    "breusch_pagan": (
        "No sign that the noise's variance changes with the terms.",
        "The noise's variance changes with the terms, so classical errors mislead: use --se hc3.",
    ),
    "reset": (
        "No sign of a curve that the model misses.",
        "The model misses a curve or an interaction: try a log, a spline or a product.",
    ),
    "durbin_watson": (
        "No sign that neighbouring rows have alike residuals.",
        "Neighbouring rows have alike residuals: for a time series use --se hac, and for rows "
        "sorted by group, --cluster.",
    ),
    "jarque_bera": (
        "No sign that the residuals are not normal.",
        "The residuals are skewed or heavy-tailed. That matters for few rows, and for prediction "
        "intervals: look for outliers.",
    ),
}
_ANSWERED = {
    "breusch_pagan": ("hc0", "hc1", "hc2", "hc3", "hac", "cluster"),
    "durbin_watson": ("hac",),
}
# A power of the fitted values that the terms explain this well is their rounding.
_NEW_DIRECTION = 1e-7


@dataclass(frozen=True)
class Checked:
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
        """If it `is_rough`, Durbin and Watson's p ignores the terms, as it may with many rows."""
        self._fitted = fitted = model.fitted
        self._solution = solution = fitted.require_solution("checks")
        fitted.require_plain("checks of its residuals")
        if not fitted.objective.is_unpenalised:
            raise LinealError("A model with ridge has no checks: their tests need least squares.")
        self._noise, self._is_rough = solution.sigma(fitted.n), is_rough
        if not self._noise > 1e-13 * solution.explained_norm / math.sqrt(fitted.n):
            raise LinealError("The fit is perfect, so it has no residuals to check.")
        self._geometry, self._is_precise = Geometry(model.cholesky), solution.precise
        mean, spread = target_moments(fitted)
        self._centre = mean * (
            fitted.design.intercept or not all(map(numerics_of, fitted.design.terms))
        )
        self._unit = math.hypot(spread, mean - self._centre)

    def __call__(self, block: Block) -> Checked | None:
        residuals = self._geometry.residuals(block)
        fitted = (np.subtract(block.targets[0], self._centre, dtype=float) - residuals) / self._unit
        is_counted = self._fitted.design.weight_kind == "frequency"
        counts, weights = (block.weights, None) if is_counted else (None, block.weights)
        roots = np.ones(1) if weights is None else np.sqrt(weights)
        scaled = residuals * (roots / self._noise)
        squares, bends = scaled * scaled, fitted * fitted
        if not math.isfinite(squares.sum()):
            return None
        summarise = summarise_high if self._is_precise else summarise_fast
        more = replace(block, targets=[bends, bends * fitted, residuals / self._noise, squares])
        weighted = summarise(more) or summarise_high(more)
        plain = None if weights is None else summarise_high(replace(more, weights=None))
        powers = (np.ones(block.rows), scaled, squares, squares * scaled, squares * squares)
        sums = np.array([power.sum() if counts is None else power @ counts for power in powers])
        runs = self._runs(block, np.broadcast_to(roots, scaled.shape), scaled)
        differences = reduce_pairwise(map(differences_of, runs), add)
        return Checked(weighted, plain, sums, differences) if weighted and differences else None

    def _runs(self, block: Block, roots: Floats, scaled: Floats) -> Iterator[Floats]:
        if self._is_rough:
            yield scaled[:, None]
            return
        for rows, positions in self._geometry.positions(block):
            yield np.column_stack([positions * roots[rows, None], scaled[rows]])

    def is_of_fitted_rows(self, checked: Checked) -> bool:
        count, _, squares = checked.powers[:3]
        df = self._solution.df_resid(self._fitted.n)
        return math.isclose(count, self._fitted.n) and math.isclose(squares, df, rel_tol=1e-6)

    def table(self, checked: Checked) -> Table:
        with np.errstate(all="ignore"):
            found = {
                "breusch_pagan": self._breusch_pagan(checked),
                "reset": self._reset(checked.weighted),
                "durbin_watson": self._durbin_watson(checked),
                "jarque_bera": _jarque_bera(checked.powers),
            }
        rows = [(name, *values, self._advice(name, values[-1])) for name, values in found.items()]
        return table_of_rows(("check", "statistic", "df", "p", "advice"), rows)

    def _advice(self, check: str, p: float) -> str:
        if math.isnan(p):
            return "It cannot be worked out for this model."
        said = _ADVICE[check][int(p < 0.05)]
        covariance = self._fitted.covariance
        kind = "hc1" if covariance and covariance.lags == 0 else self._fitted.se
        if p < 0.05 and kind in _ANSWERED.get(check, ()):
            return f"{said.split(':')[0].split(', so')[0]}, which the model's errors allow for."
        return in_callers_words(said)

    def _regressed(self, summary: Summary, intercept: bool, targets: list[int]) -> Cholesky:
        """The last of those targets on the model's terms and the others."""
        summary = summary.normalised()
        *more, response = summary.dense - 4 + np.array(targets)
        slopes = np.array([*self._fitted.coding.positions(summary.keys, 4), *more], np.intp)
        selection = Selection(intercept, slopes, np.ones(len(slopes), bool), np.array([response]))
        return Cholesky(system_of(summary, selection, Objective()), self._is_precise)

    def _breusch_pagan(self, checked: Checked) -> tuple[float, int, float]:
        found = self._regressed(checked.plain or checked.weighted, True, [3])
        explained, df = np.sum(found.target_projections[1:] ** 2), int(found.kept.sum()) - 1
        share = explained / (explained + max(found.target.residual_squares, 0))
        statistic = float(self._fitted.n * share) if df else math.nan
        return statistic, df, f_tail(statistic / max(df, 1), df, math.inf)

    def _reset(self, summary: Summary) -> tuple[float, int, float]:
        found = self._regressed(summary, self._fitted.design.intercept, [0, 1, 2])
        is_new = rounded(found.root).diagonal()[-2:] > _NEW_DIRECTION * found.system.spread[-3:-1]
        df = int(is_new.sum())
        free = self._solution.df_resid(self._fitted.n) - df
        gain = np.sum(found.target_projections[-2:][is_new] ** 2)
        f = float(gain / df / found.target.residual_squares * free) if df and free > 0 else math.nan
        return f, df, f_tail(f, df, free)

    def _durbin_watson(self, checked: Checked) -> tuple[float, None, float]:
        if self._fitted.design.weight_kind == "frequency":
            return math.nan, None, math.nan
        sizes = self._fitted.tally.rows, self._solution.rank
        statistic, p = durbin_watson(checked.differences, checked.powers[2], *sizes)
        return statistic, None, p


def _jarque_bera(powers: Floats) -> tuple[float, int, float]:
    mean, second, third, fourth = powers[1:] / powers[0]
    variance = second - mean**2
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    statistic = float(powers[0] * (skew**2 / 6 + (kurtosis - 3) ** 2 / 24))
    return statistic, 2, math.exp(-statistic / 2)
