"""Ridge's strength by cross-validation, from one summary for each fold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from lineal._design.coding import Column
from lineal._design.design import Design
from lineal._errors import InputError
from lineal._native.doubledouble import DD, UNIT, Floats, Mask, Reals, exponent_of, rounded
from lineal._solvers.system import summary_columns
from lineal._summary.summary import Summary

_STRENGTHS = 100
# One eigendecomposition serves strengths within the root of this factor of its own.
_SPAN = 1e8
_PRECISE_COLUMNS = 600


@dataclass(frozen=True)
class Search:
    """The strengths to try; None for a range that suits the data."""

    strengths: tuple[float, ...] | None


@dataclass(frozen=True)
class Curve:
    """Rising strengths, with the held-out mean squared error and its standard error over folds."""

    ridge: list[float]
    mse: list[float]
    stderr: list[float]
    folds: int

    @staticmethod
    def of(strengths: Sequence[float], errors: Floats, weights: Sequence[float]) -> Curve:
        """`errors` has a row for each fold."""
        mse = np.average(errors, axis=0, weights=weights)
        variance = np.average((errors / mse - 1) ** 2, axis=0, weights=weights)
        stderr = np.nan_to_num(mse * np.sqrt(variance / (len(weights) - 1)))
        if not np.isfinite(mse).all():
            raise InputError(
                "The squared errors lie beyond the range of float64. Rescale the data."
            )
        return Curve(list(map(float, strengths)), mse.tolist(), stderr.tolist(), len(weights))

    @property
    def best(self) -> float:
        return self.ridge[int(np.argmin(self.mse))]


def require_folds(count: int) -> None:
    if count < 2:
        raise InputError("The rows used all lie in one fold, and cross-validation needs two.")


def strengths_for(variances: Floats, count: int) -> list[float]:
    """From too weak to move any slope to strong enough to flatten them all."""
    varying = variances[variances > 0] if variances.any() else np.ones(1)
    low, high = np.clip([varying.min() * 1e-8, varying.sum() * 1e2], 1e-300, 1e300)
    return [float(f"{value:.3g}") for value in np.geomspace(low, high, count)]


def validate(
    folds: Sequence[Summary],
    design: Design,
    columns: Sequence[Column],
    strengths: Sequence[float] | None,
    standardize: bool,
) -> Curve:
    require_folds(len(folds))
    total = reduce(add, folds)
    if not design.intercept:
        total = total.shifted(np.zeros(total.dense))
    total = total.normalised()
    indices, is_numeric = summary_columns(total, design, columns)
    present = (indices >= 0) & (total.diagonal[indices] > 0)
    indices = np.array([0, *indices[present], total.target])
    # A slope's penalty is W·ridge·(β·unit)², or else it goes by the column's variance.
    units = np.ldexp(1.0, total.exponent[0] - total.exponent[indices[1:-1]])
    by_variance = is_numeric[present] & standardize
    is_precise = len(indices) <= _PRECISE_COLUMNS
    matrices = [fold.aligned(total).matrix(indices, indices, is_precise) for fold in folds]

    if strengths is None:
        whole = rounded(reduce(add, matrices))
        variance = _centred(whole).diagonal()[:-1] / whole[0, 0]
        strengths = strengths_for(
            np.where(by_variance, variance > 0, variance / units**2), _STRENGTHS
        )
    path = np.array(sorted(strengths), dtype=float)
    errors = []
    for held, others in zip(matrices, _sums_of_others(matrices), strict=True):
        slopes = _slopes(others, design.intercept, units, by_variance, path)
        vectors = np.vstack([-slopes, np.ones(len(path))])
        means = rounded(others)[0, 1:] / rounded(others)[0, 0]
        vectors = np.vstack([-means @ vectors * design.intercept, vectors])
        squares = (DD.of(held @ vectors) * vectors).sum().hi.clip(0) / rounded(held)[0, 0]
        errors.append(np.ldexp(squares, 2 * int(total.exponent[total.target] - total.exponent[0])))
    return Curve.of(path.tolist(), np.array(errors), [rounded(m)[0, 0] for m in matrices])


def _sums_of_others(matrices: Sequence[Reals]) -> Iterator[Reals]:
    """By adding only: a difference would cancel where one fold outweighs the rest."""
    later = list(accumulate(matrices[:0:-1], add))
    earlier = None
    for matrix in matrices:
        parts = [part for part in (earlier, later.pop() if later else None) if part is not None]
        yield reduce(add, parts)
        earlier = matrix if earlier is None else earlier + matrix


def _centred(matrix: Reals) -> Floats:
    """The cross-products about the means, without the column of ones."""
    means = matrix[:1, 1:] / matrix[:1, :1]
    centred = rounded(matrix[1:, 1:] - matrix[1:, :1] * means)
    # A column that is constant on these rows leaves only rounding.
    noise = 1e-28 if isinstance(matrix, DD) else 1e-14
    varies = centred.diagonal() > noise * rounded(matrix).diagonal()[1:]
    return np.asarray(centred * varies * varies[:, None])


def _slopes(
    matrix: Reals, intercept: bool, units: Floats, by_variance: Mask, path: Floats
) -> Floats:
    """A column for each strength."""
    centred = _centred(matrix)
    products = centred if intercept else rounded(matrix)[1:, 1:]
    amounts = np.where(by_variance, centred.diagonal()[:-1], rounded(matrix)[0, 0] * units**2)
    slopes = np.zeros((len(units), len(path)))
    for served, basis, divisors in ridge_inverses(products[:-1, :-1], amounts, path):
        slopes[:, served] = basis @ ((products[-1, :-1] @ basis)[:, None] / divisors)
    return slopes


def ridge_inverses(
    products: Floats, amounts: Floats, path: Floats
) -> Iterator[tuple[Mask, Floats, Floats]]:
    """(A + λP)⁻¹ = B·D⁻¹·Bᵀ: some of the strengths λ, their B, and a column of D for each.

    With A + λ₀P = LLᵀ and L⁻¹λ₀P·L⁻ᵀ = QΜQᵀ, B is L⁻ᵀQ and D is I + (λ/λ₀ − 1)·Μ. The
    eigenvalues of A itself would lose the small columns beside the large ones.
    """
    groups = np.floor(np.log(path / path.min()) / math.log(_SPAN))
    for group in np.unique(groups) if len(amounts) else ():
        strengths = path[groups == group]
        middle = math.sqrt(strengths.min()) * math.sqrt(strengths.max())
        scale = np.ldexp(1.0, -exponent_of(products.diagonal() + middle * amounts) // 2)
        penalty = middle * amounts * scale**2
        inverse = np.linalg.inv(_cholesky(products * scale * scale[:, None] + np.diag(penalty)))
        root = inverse * np.sqrt(penalty)
        shares, vectors = np.linalg.eigh(root @ root.T)
        divisors = 1 + shares.clip(0, 1)[:, None] * (strengths / middle - 1)
        yield groups == group, inverse.T @ vectors * scale[:, None], divisors


def _cholesky(matrix: Floats) -> Floats:
    """Dependent columns under a weak penalty get the least more of it that rounding needs."""
    jitter = 8 * UNIT
    while True:
        try:
            return np.asarray(np.linalg.cholesky(matrix + jitter * np.eye(len(matrix))), float)
        except np.linalg.LinAlgError:
            if jitter > 1:
                raise InputError(
                    "The squares of the data lie beyond float64. Rescale it."
                ) from None
            jitter *= 16
