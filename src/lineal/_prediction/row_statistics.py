"""Intervals and diagnostics for each row of a batch."""

from dataclasses import dataclass, replace

import numpy as np

from lineal._design.block import Block, block_of
from lineal._design.design import Design
from lineal._errors import LinealError, require_choice
from lineal._fitted import Fit
from lineal._inference.distributions import t_beyond
from lineal._inference.robust import FULL_LEVERAGE
from lineal._inference.wald import require_covariance, require_level
from lineal._native.doubledouble import Floats, Integers
from lineal._problem.geometry import Geometry
from lineal._sources.batch import Batch

INTERVAL_NAMES = ("low", "high")
DIAGNOSTIC_NAMES = ("residual", "leverage", "standard_resid", "student_resid", "cooks_distance")


@dataclass(frozen=True)
class Interval:
    level: float
    kind: str

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, ("prediction", "confidence"))
        require_level(self.level)


class RowStatistics:
    """Each method takes the rows that could be predicted, and gives NaN for the others."""

    def __init__(self, fitted: Fit) -> None:
        self._solution = fitted.require_solution("intervals or diagnostics")
        if not fitted.objective.is_unpenalised:
            raise LinealError("A model with ridge has no intervals or diagnostics: it is biased.")
        fitted.require_plain("intervals for rows, or diagnostics")
        self._fitted = fitted
        with np.errstate(all="ignore"):
            self._geometry = Geometry(fitted.factorise())

    def interval(
        self, interval: Interval, design: Design, batch: Batch, values: Floats, rows: Integers
    ) -> list[Floats]:
        covariance = require_covariance(self._fitted)
        margin = np.full(batch.rows, np.nan)
        if len(rows) and covariance.is_defined:
            # No position depends on the target, which new rows need not have.
            columns = {**batch.columns, design.target.field: np.zeros(batch.rows)}
            block = block_of(design, replace(batch, columns=columns).take(rows))
            variance = self._geometry.variances(block, covariance.meat)
            if interval.kind == "prediction":
                variance += 1 / self._own_weights(block)
            quantile = t_beyond(1 - interval.level, float(covariance.df))
            margin[rows] = np.sqrt(variance) * covariance.sigma * quantile
        margin[np.isinf(margin)] = np.nan
        return [values - margin, values + margin]

    def diagnostics(self, design: Design, batch: Batch, rows: Integers) -> list[Floats]:
        """As for rows that were in the fit. With frequencies, for one of a row's copies."""
        found = np.full((len(DIAGNOSTIC_NAMES), batch.rows), np.nan)
        if design.weights:
            rows = rows[batch[design.weights][rows] > 0]
        if len(rows):
            residual, leverage, standard, cooks = self.influence(block_of(design, batch.take(rows)))
            df = self._solution.df_resid(self._fitted.n)
            # Leaving a row out takes standard² · σ² off the residual sum of squares.
            rest = df - standard**2
            # If the other rows fit perfectly, what is left is rounding.
            rest[(rest < 1e-12 * df) | (df <= 1)] = np.nan
            student = standard * np.sqrt((df - 1) / rest)
            found[:, rows] = residual, leverage, standard, student, cooks
        return list(np.where(np.isinf(found), np.nan, found))

    def influence(self, block: Block) -> tuple[Floats, Floats, Floats, Floats]:
        """Each row's residual, leverage, standardised residual and Cook's distance."""
        weights, solution = self._own_weights(block), self._solution
        residual, leverage = self._geometry.residuals(block), self._geometry.variances(block)
        leverage *= weights
        free = 1 - leverage
        free[leverage >= FULL_LEVERAGE] = np.nan
        standard = np.sqrt(weights / free)
        standard *= residual / solution.sigma(self._fitted.n)
        cooks = np.square(standard)
        cooks *= np.divide(leverage, free, out=free)
        cooks /= solution.rank
        return residual, leverage, standard, cooks

    def _own_weights(self, block: Block) -> Floats | float:
        is_precision = self._fitted.design.weight_kind == "precision"
        return block.weights if block.weights is not None and is_precision else 1.0
