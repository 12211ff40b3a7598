"""Each row's error under the ridge fit of all the other rows, without refitting."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lineal._errors import InputError
from lineal._machine import usable_memory
from lineal._native.doubledouble import Floats
from lineal._solvers.folds import ridge_inverses
from lineal._sources.base import row_ranges
from lineal.sklearn._sample import Sample, require_finite

_TILE_VALUES = 2**21


def left_out_errors(sample: Sample, alphas: Floats, intercept: bool) -> Iterator[Floats]:
    """y − ŷ for successive rows, by target and by alpha. The weights must be positive."""
    rows, columns = sample.X.shape
    if 64 * min(rows, columns) ** 2 > usable_memory():
        raise InputError("X is too large for leave-one-out in this memory. Give cv=5.")
    if rows < 2:
        raise InputError("Leave-one-out needs two rows, and n_samples=1.")
    centred = _Centred(sample, intercept)
    return (_by_rows if rows <= columns + intercept else _by_columns)(centred, alphas)


class _Centred:
    """Z = √w·(X − mean), and the same of Y."""

    def __init__(self, sample: Sample, intercept: bool) -> None:
        self.X, self.intercept = sample.X, intercept
        weights = np.ones(len(sample.Y)) if sample.weights is None else sample.weights
        self.roots, self.shares = np.sqrt(weights)[:, None], weights / weights.sum()
        self.mean: Any = np.zeros(self.X.shape[1])
        if intercept:
            self.mean = sum(self.shares[rows] @ self._dense(self.X[rows]) for rows in self.tiles(0))
        self.targets = (sample.Y - self.shares @ sample.Y * intercept) * self.roots

    def tiles(self, axis: int, width: int = 0) -> list[slice]:
        longest = max(_TILE_VALUES // max(self.X.shape[1 - axis], width), 64)
        ranges = row_ranges(self.X.shape[axis], longest, longest, 1)
        return [slice(part.start, part.stop) for part in ranges]

    def part(self, rows: slice = slice(None), columns: slice = slice(None)) -> Floats:
        values: Floats = self._dense(self.X[rows, columns]) - self.mean[columns]
        values *= self.roots[rows]
        return values

    def require_finite(self, products: Floats) -> None:
        if not np.isfinite(products).all():
            require_finite(self.X)
            raise InputError("The squares of X lie beyond float64. Rescale it.")

    @staticmethod
    def _dense(values: Any) -> Any:
        return values.toarray() if hasattr(values, "toarray") else values


def _by_columns(data: _Centred, alphas: Floats) -> Iterator[Floats]:
    """The error is the residual over 1 − leverage."""
    width, targets = data.X.shape[1], data.targets.shape[1]
    gram, moments = np.zeros((width, width)), np.zeros((width, targets))
    for rows in data.tiles(0):
        tile = data.part(rows)
        gram += tile.T @ tile
        moments += tile.T @ data.targets[rows]
    data.require_finite(gram)
    inverses = list(ridge_inverses(gram, np.ones(width), alphas))
    for rows in data.tiles(0, targets * len(alphas)):
        tile = data.part(rows)
        errors = np.empty((len(tile), targets, len(alphas)))
        for served, basis, divisors in inverses:
            positions = tile @ basis
            leverage = positions**2 @ (1 / divisors) + data.shares[rows, None] * data.intercept
            slopes = (basis.T @ moments)[:, :, None] / divisors[:, None]
            residuals = data.targets[rows, :, None] - np.tensordot(positions, slopes, 1)
            errors[:, :, served] = residuals / (1 - leverage[:, None])
        yield errors / data.roots[rows, None]


def _by_rows(data: _Centred, alphas: Floats) -> Iterator[Floats]:
    """With G = (ZZᵀ + alpha)⁻¹, the error is Gy over diag G. Here 1 − leverage would cancel."""
    kernel: Any = sum(tile @ tile.T for tile in (data.part(columns=c) for c in data.tiles(1)))
    data.require_finite(kernel)
    # Centring makes √w a null vector, which the intercept fits with no penalty. Lifting it above
    # all the other eigenvalues sets it apart, to be dropped.
    lift = 2 * np.trace(kernel) or 1.0
    values, vectors = np.linalg.eigh(
        kernel + data.intercept * lift * np.sqrt(np.outer(data.shares, data.shares))
    )
    kept = slice(len(values) - data.intercept)
    vectors, inverses = vectors[:, kept], 1 / (values[kept, None].clip(0) + alphas)
    duals = np.tensordot(vectors, (vectors.T @ data.targets)[:, :, None] * inverses[:, None], 1)
    yield duals / (vectors**2 @ inverses)[:, None] / data.roots[:, None]
