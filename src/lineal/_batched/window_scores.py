"""The scores of every window, for a covariance to sum."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lineal._batched.flags import Flags, has_lone_terms, of_robust_errors, robust_variances
from lineal._batched.scores import centred_equations, row_factors
from lineal._batched.windows import Windows
from lineal._covariance.covariance import Covariance, Meat, Scores
from lineal._native.doubledouble import Floats
from lineal._sources.batch import Field

_TILE_VALUES = 2**17


def robust_errors(windows: Windows, covariance: Covariance) -> tuple[Floats, Flags]:
    """Return the windows' variances over σ², and what the rules find in them."""
    scores, has_noise = WindowScores(windows), windows.sigma > 0
    meat, solved = covariance.meat(scores), windows.solved
    variances = np.where(has_noise, robust_variances(solved, meat), solved.variances)
    return variances, of_robust_errors(solved, meat, scores.is_lone, has_noise)


class WindowScores(Scores):
    """It takes some windows at a time, each padded to the longest."""

    def __init__(self, windows: Windows) -> None:
        self.design, self.n = windows.layout.coding.design, windows.n
        self.df_resid = self.df_clustered = windows.degrees_left
        self._windows, self.is_lone = windows, np.zeros(len(windows.starts), bool)

    def by_row(self, leverage_power: int = 0) -> Meat:
        windows, intercept = self._windows, self.design.intercept
        roots, vectors = centred_equations(windows.solved, windows.sigma, intercept)
        meats, chosen = np.zeros(roots.shape), np.flatnonzero(windows.sigma > 0)
        columns = windows.layout.equations(windows.objective).columns
        width, is_repeated = (
            windows.layout.dense + len(windows.layout.keys),
            self.design.weight_kind == "frequency",
        )
        table = np.roll(windows.table[: len(meats), :width], 1, axis=1)
        row_weights = windows.is_complete * (1.0 if windows.weights is None else windows.weights)
        longest = int(np.max(chosen - windows.starts[chosen] + 1, initial=1))
        for some in np.array_split(chosen, len(chosen) * longest * width // _TILE_VALUES + 1):
            if not len(some):
                continue
            rows = some[:, None] - np.arange(np.max(some - windows.starts[some]) + 1)
            weights = row_weights[rows.clip(0)] * (rows >= windows.starts[some, None])
            values, shares = (
                table[rows.clip(0)],
                (weights / weights.sum(axis=1, keepdims=True))[:, None],
            )
            values[weights == 0] = 0.0
            # The second round takes up the rounding of the first.
            for _ in range(2 * intercept):
                values[..., 1:] -= shares @ values[..., 1:]
            terms = values[..., columns]
            positions = terms[..., :-1] @ roots[some].mT
            residuals = (terms @ vectors[some, :, None])[..., 0]
            factors = row_factors(residuals, positions, weights, is_repeated, leverage_power)
            scores, weighted = positions * factors[..., None], values * weights[..., None]
            meats[some] = scores.mT @ scores
            squares = np.einsum("wrj,wrj->wj", weighted, values)
            products = np.concatenate([terms[..., :-1].mT @ weighted, squares[:, None]], axis=1)
            self.is_lone[some] = has_lone_terms(windows.layout, roots[some], meats[some], products)
        return Meat(meats)

    def by_cluster(self, columns: Sequence[Field]) -> Meat:
        raise NotImplementedError
