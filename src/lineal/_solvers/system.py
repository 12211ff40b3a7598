"""The normal equations of one model, picked out of a summary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lineal._design.coding import Column
from lineal._design.design import Design, numerics_of
from lineal._native.doubledouble import DD, Floats, Integers, Mask, Reals, exponent_of, ldexp
from lineal._summary.summary import Summary


@dataclass(frozen=True)
class Penalty:
    ridge: float = 0.0
    standardize: bool = False


@dataclass(frozen=True)
class System:
    """The intercept if any, the slopes, then the target. Columns without rows are left out.

    Column j is column `columns[j]` of the summary, times `2**rescale[j]`.
    """

    summary: Summary
    intercept: bool
    columns: Integers
    # Whether each coefficient of the model has a column here.
    present: Mask
    rescale: Integers
    penalty: DD
    # The root of the bound on each penalty's error.
    penalty_error: Floats
    # The norm of each column about its mean.
    spread: Floats

    @property
    def size(self) -> int:
        return len(self.columns)

    @property
    def exponent(self) -> Integers:
        return self.summary.exponent[self.columns] - self.rescale

    @property
    def error(self) -> Floats:
        return np.hypot(
            np.ldexp(self.summary.error[self.columns], self.rescale), self.penalty_error
        )

    @property
    def diagonal(self) -> Floats:
        return np.ldexp(self.summary.diagonal[self.columns], 2 * self.rescale) + self.penalty.hi

    @property
    def offset(self) -> Floats:
        """Each column's shift, as a multiple of the column of ones."""
        shift = np.concatenate([self.summary.shift, np.zeros(len(self.summary.keys))])
        return np.asarray(np.ldexp(shift[self.columns], self.summary.exponent[0] - self.exponent))

    @property
    def uncentred_norm(self) -> Floats:
        ones = self.summary.panel.hi[:, 0]
        mean = np.ldexp(ones[self.columns], self.rescale) / ones[0] + self.offset
        return np.asarray(np.hypot(self.spread, mean * np.sqrt(ones[0])))

    def matrix(self, precise: bool) -> Reals:
        matrix = self.summary.matrix(self.columns, self.columns, precise)
        if self.rescale.any():
            matrix = ldexp(matrix, self.rescale[:, None] + self.rescale)
        matrix[np.diag_indices(self.size)] += self.penalty if precise else self.penalty.hi
        return matrix


def summary_columns(
    summary: Summary, design: Design, columns: Sequence[Column]
) -> tuple[Integers, Mask]:
    """Each slope's column of the summary, or -1 if no row has it; and whether it is numeric."""
    if design.whole_width:
        return np.arange(1, design.whole_width + 1), np.ones(design.whole_width, bool)
    dense = {term: index for index, term in enumerate(design.dense_terms, start=1)}
    coded = {term: index for index, term in enumerate(design.coded_terms)}
    slopes = [
        dense.get(column.term) or summary.position.get((coded[column.term], column.levels), -1)
        for column in columns
    ]
    return np.array(slopes, np.intp), np.array([bool(numerics_of(c.term)) for c in columns], bool)


def system_of(
    summary: Summary, design: Design, columns: Sequence[Column], penalty: Penalty
) -> System:
    slopes, is_numeric = summary_columns(summary, design, columns)
    wanted = np.array([0] * design.intercept + [*slopes, summary.target])
    is_scaled = [False] * design.intercept + [*is_numeric, False]
    present = wanted >= 0
    indices = wanted[present]
    variation, variation_error = _variation(summary, indices)
    if not design.intercept:
        # The variation is taken first: about zero, it would cancel.
        centred, summary = summary, summary.uncentred()
        change = (centred.exponent - summary.exponent)[indices]
        variation, variation_error = (
            variation.ldexp(2 * change),
            np.ldexp(variation_error, 2 * change),
        )

    # W·ridge·βⱼ² joins the sum of squares, so W·ridge joins the diagonal.
    mantissa, power = np.frexp(penalty.ridge)
    amounts = summary.panel[np.zeros_like(indices), 0]
    errors = np.full(len(indices), summary.error[0] ** 2)
    exponent = summary.exponent[indices]
    powers = power + 2 * (summary.exponent[0] - exponent)
    if penalty.standardize:
        scaled = np.array(is_scaled)[present]
        amounts[scaled], errors[scaled] = variation[scaled], variation_error[scaled]
        powers[scaled] = power
    strength = np.full(len(indices), mantissa)
    strength[[-1, 0] if design.intercept else [-1]] = 0.0
    amounts = amounts * strength
    # A penalty may dwarf its column by more than float64 spans: then it sets the column's scale.
    rescale = np.where(amounts.hi > 0, np.minimum(-(powers + exponent_of(amounts.hi)) // 2, 0), 0)
    # A constant column has no scale but that of its shift.
    shift = np.pad(summary.shift, (0, len(summary.keys)))[indices]
    by_shift = exponent - exponent_of(shift) - summary.exponent[0]
    rescale = np.where(summary.diagonal[indices] > 0, rescale, np.minimum(rescale, by_shift))
    return System(
        summary,
        design.intercept,
        indices,
        present[:-1],
        rescale,
        amounts.ldexp(powers + 2 * rescale),
        np.sqrt(np.ldexp(errors * strength, powers + 2 * rescale)),
        np.ldexp(np.sqrt(variation.hi), rescale),
    )


def _variation(summary: Summary, indices: Integers) -> tuple[DD, Floats]:
    """Σw(x − mean)² of each column, and a bound on its error."""
    sums = summary.panel[indices, 0]
    variation = summary.squares[indices] - sums * sums / summary.panel[:1, 0]
    variation[variation.hi < 0] = 0.0
    mean = np.abs(sums.hi) / summary.diagonal[0]
    return variation, (summary.error[indices] + mean * summary.error[0]) ** 2
