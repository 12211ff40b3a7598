"""The variance of the fitted value, and diagnostics, for each row of a batch."""

from dataclasses import replace

import numpy as np

from lineal._covariance.covariance import FULL_LEVERAGE
from lineal._design.block import Block, block_of
from lineal._design.design import Design
from lineal._fitted import Fit
from lineal._inference.wald import require_covariance
from lineal._native.doubledouble import Floats, Integers
from lineal._problem.geometry import Geometry
from lineal._rows.lookup import positions_among
from lineal._rows.wide import wide_rows
from lineal._sources.batch import Batch

DIAGNOSTIC_NAMES = ("residual", "leverage", "standard_resid", "student_resid", "cooks_distance")


class RowStatistics:
    """Variances and diagnostics of the rows that could be predicted. The others get NaN."""

    def __init__(self, fitted: Fit) -> None:
        self._fitted, self._solution = fitted, fitted.require_solution("intervals or diagnostics")
        sums = fitted.before_steps
        self._sums = sums if sums and sums.swept.effects else None
        with np.errstate(all="ignore"):
            self._geometry = Geometry(fitted.factorise(), is_flat=self._sums is not None)
            from lineal._absorb.leverage import EffectLeverage

            self._effects = self._sums and EffectLeverage(self._sums.swept)

    def _block(self, design: Design, batch: Batch, rows: Integers) -> tuple[Block, Integers]:
        """Return rows as the solver saw them, and those of them whose effects are known."""
        if not self._sums:
            return block_of(design, batch.take(rows)), rows
        swept, (columns, keys) = self._sums.swept, self._sums.columns_of(self._fitted.design)
        codes = [
            positions_among(effect.positions, [batch[factor.field][rows] for factor in term])[0]
            for term, effect in zip(design.absorbed, swept.effects, strict=True)
        ]
        is_known = np.min(codes, axis=0) >= 0
        rows, codes = rows[is_known], [levels[is_known] for levels in codes]
        block = block_of(design, batch.take(rows))
        values = wide_rows(keys, block)[:, :-1] - swept.shift[columns[1:]]
        for effect, levels in zip(swept.effects, codes, strict=True):
            values -= effect.table[np.ix_(levels, columns[1:] - 1)]
        flat = Block(values[:, :-1], [], [values[:, -1]], [], block.weights, None, None, {}, codes)
        return flat, rows

    def _variances(self, block: Block, meat: Floats | None = None) -> Floats:
        """Return each fitted value's variance over σ². The effects' part is always classical."""
        variances = self._geometry.variances(block, meat)
        return variances + self._effects(block) if self._effects else variances

    def of_means(self, design: Design, batch: Batch, rows: Integers) -> tuple[Floats, Integers]:
        """Return the predictions' variances over σ², and those of the rows that have one."""
        # No position depends on the target, which new rows need not have.
        columns = {**batch.columns, design.target.field: np.zeros(batch.rows)}
        block, rows = self._block(design, replace(batch, columns=columns), rows)
        return self._variances(block, require_covariance(self._fitted).meat), rows

    def diagnostics(self, design: Design, batch: Batch, rows: Integers) -> list[Floats]:
        """Return the diagnostics of rows that were fitted; with frequencies, of one copy."""
        columns = np.full((len(DIAGNOSTIC_NAMES), batch.rows), np.nan)
        if design.weights:
            rows = rows[batch[design.weights][rows] > 0]
        if len(rows):
            block, rows = self._block(design, batch, rows)
            residual, leverage, standard, cooks = self.influence(block)
            df = self._solution.df_resid(self._fitted.n)
            # Leaving a row out takes standard² · σ² off the residual sum of squares.
            rest = df - standard**2
            # If the other rows fit perfectly, what is left is rounding.
            rest[(rest < 1e-12 * df) | (df <= 1)] = np.nan
            student = standard * np.sqrt((df - 1) / rest)
            columns[:, rows] = residual, leverage, standard, student, cooks
        return list(np.where(np.isinf(columns), np.nan, columns))

    def influence(self, block: Block) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each row's residual, leverage, standardised residual and Cook's distance."""
        weights, solution = self._precisions(block), self._solution
        residual, leverage = self._geometry.residuals(block), self._variances(block)
        leverage *= weights
        free = 1 - leverage
        free[leverage >= FULL_LEVERAGE] = np.nan
        standard = np.sqrt(weights / free)
        standard *= residual / solution.sigma(self._fitted.n)
        cooks = np.square(standard)
        cooks *= np.divide(leverage, free, out=free)
        cooks /= solution.rank + solution.spent
        return residual, leverage, standard, cooks

    def _precisions(self, block: Block) -> Floats | float:
        is_precision = self._fitted.design.weight_kind != "frequency"
        return block.weights if block.weights is not None and is_precision else 1.0
