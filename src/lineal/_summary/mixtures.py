"""Regressions among linear combinations of a summary's columns, without the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal._cached import cached_property
from lineal._design.design import Design
from lineal._design.objective import Objective
from lineal._native.doubledouble import DD, Floats, Integers
from lineal._summary.cholesky import CHEAP_FACTORISATION, Cholesky
from lineal._summary.solution import Solution, accuracy_of, solution_of
from lineal._summary.summary import EMPTY_EXPONENT, NO_PAIRS, Summary
from lineal._summary.system import Selection, System, system_of

_MANY_COLUMNS = 48


class Mixtures(NamedTuple):
    """New columns, each with the shift and scale of the one that it is `like`; -1 for zeros."""

    # A row for each of the summary's columns, and a column for each new one.
    weights: DD
    like: Integers
    # What the uncertainty of the weights adds to the error.
    doubt: Floats

    @staticmethod
    def of(summary: Summary, columns: Integers) -> Mixtures:
        weights = np.arange(summary.size)[:, None] == columns
        return Mixtures(DD.of(weights), np.asarray(columns), np.zeros(len(columns)))

    def at(self, index: list[int]) -> Mixtures:
        return Mixtures(self.weights[:, index], self.like[index], self.doubt[index])

    def beside(self, *later: Mixtures) -> Mixtures:
        weights, like, doubt = zip(self, *later, strict=True)
        joined = DD.concatenate([part.T for part in weights]).T
        return Mixtures(joined, np.concatenate(like), np.concatenate(doubt))


def mixed(source: Summary, columns: Mixtures) -> Summary:
    """Return the summary of those mixtures, all as dense columns. The first must be the ones."""
    weights, like, doubt = columns
    panel = _times(_times(source.full_matrix(), weights).T, weights)
    is_zero = panel.hi.diagonal() <= 0
    panel[is_zero], panel[:, is_zero] = 0.0, 0.0
    shift = np.where(like < 0, 0.0, source.shifts[like])
    exponent = np.where(is_zero, EMPTY_EXPONENT, source.exponent[like])
    error = (source.error @ np.abs(weights.hi) + doubt) * ~is_zero
    return Summary(shift, exponent, error, (), panel, NO_PAIRS).normalised()


def _times(matrix: DD, weights: DD) -> DD:
    """Return the product. Among many columns, most are one of the source's, and are copied."""
    if len(weights) < _MANY_COLUMNS:
        return matrix @ weights
    product = matrix[:, weights.hi.argmax(axis=0)]
    is_copy = (np.count_nonzero(weights.hi, axis=0) == 1) & (weights.hi.max(axis=0) == 1)
    others = np.flatnonzero(~is_copy | weights.lo.any(axis=0))
    product[:, others] = matrix @ weights[:, others]
    return product


def system_weights(source: Summary, columns: Mixtures, system: System) -> DD:
    """Return the columns of a system on those mixtures, as mixtures of the source's columns."""
    powers = source.exponent[columns.like[system.columns]] - system.exponent
    return columns.weights[:, system.columns].ldexp(np.where(system.diagonal > 0, powers, 0))


@dataclass(frozen=True, eq=False)
class Regressed:
    """The regression of the last mixture on the others, and on any intercept."""

    source: Summary
    design: Design
    columns: Mixtures

    @cached_property
    def with_ones(self) -> Mixtures:
        return Mixtures.of(self.source, np.zeros(1, np.intp)).beside(self.columns)

    @cached_property
    def summary(self) -> Summary:
        return mixed(self.source, self.with_ones)

    @cached_property
    def cholesky(self) -> Cholesky:
        system = system_of(self.summary, Selection.whole(self.summary, self.design), Objective())
        return Cholesky(system, system.size <= CHEAP_FACTORISATION)

    @cached_property
    def solution(self) -> Solution:
        return solution_of(self.cholesky, accuracy_of(self.cholesky))

    @cached_property
    def residual(self) -> Mixtures:
        """The residual as a mixture, with the target's shift and scale."""
        system, like = self.cholesky.system, self.columns.like[-1:]
        power = system.exponent[-1] - self.source.exponent[like[0]] if system.diagonal[-1] else 0
        scaled = system_weights(self.source, self.with_ones, system)
        weights = (scaled @ self.cholesky.target.vector[:, None]).ldexp(power)
        return Mixtures(weights, like, self.source.error @ np.abs(weights.hi))

    def slopes(self) -> DD:
        """Return the slopes between the mixtures and the target, each as the source scales it."""
        system, first = self.cholesky.system, int(self.design.intercept)
        powers = self.source.exponent[self.columns.like] - system.exponent[first:]
        powers = np.where(system.diagonal[first:] > 0, powers, 0)
        return -self.cholesky.target.vector[first:-1].ldexp(powers[:-1] - powers[-1])

    def fitted_values(self) -> Mixtures:
        return self.residual._replace(weights=self.columns.weights[:, -1:] - self.residual.weights)
