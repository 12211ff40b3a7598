"""Sandwich covariances, A⁻¹·M·A⁻¹, by a second pass.

M is a cross-product too, so the pass is one more summary: of the rows weighted by their squared
residuals or, for clusters, with the residuals as one more coded term. Categories stay sparse and
the precision is that of the fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from lineal._design.block import Block, CodedTerm
from lineal._errors import InputError
from lineal._executor import reduce_pairwise
from lineal._fitted import ExactFit, Robust
from lineal._inference.geometry import Geometry
from lineal._inference.statistics import sigma
from lineal._native.doubledouble import Floats, Integers, ldexp, rounded
from lineal._solvers.factor import Factorisation
from lineal._solvers.solution import unshifted_root
from lineal._summary.fast import summarise_fast
from lineal._summary.high import summarise_high
from lineal._summary.passes import Passes, Reducer
from lineal._summary.summary import Summary
from lineal._text import quote

# Nearer to 1 than this, a leverage is 1: the row fits itself, and 1/(1 − h) is rounding noise.
FULL_LEVERAGE = 1 - 1e-10
_LEVERAGE_POWER = {"hc2": 1, "hc3": 2}
_CLUSTER_VALUES = 2**21


@dataclass(frozen=True)
class _Meat:
    summary: Summary
    leverage: float

    def __add__(self, other: _Meat) -> _Meat:
        return _Meat(self.summary + other.summary, max(self.leverage, other.leverage))


def with_robust_errors(fitted: ExactFit, factors: Factorisation, passes: Passes) -> ExactFit:
    noise = sigma(fitted)
    if not noise > 0:
        return fitted
    measure = partial(_measure, Geometry(factors), fitted, noise)
    fast = None if factors.precise else partial(measure, summarise_fast)
    found = passes.run_again(Reducer(partial(measure, summarise_high), fast), fitted.tally)
    second = found.summary.shifted(factors.system.summary.shift)
    if found.leverage >= FULL_LEVERAGE:
        return replace(fitted, robust=Robust(None, None))

    clusters, inflation = None, 1.0
    if fitted.design.cluster:
        meat, clusters = _cluster_meat(second, factors, len(fitted.design.coded_terms))
        if clusters < 2:
            name = quote(fitted.design.cluster.name)
            raise InputError(f"{name} has one cluster, and clustered errors need at least two.")
        inflation = clusters / (clusters - 1) * (fitted.n - 1) / fitted.df_resid
    else:
        columns, scale = _matching(second, factors)
        middle = ldexp(second.matrix(columns, columns, factors.precise), scale[:, None] + scale)
        meat = rounded(factors.inverse_root @ middle @ factors.inverse_root.T)
        inflation = fitted.n / fitted.df_resid if fitted.se == "hc1" else 1.0
    meat = (meat + meat.T) * (inflation / 2)

    root = unshifted_root(factors)
    classical = np.einsum("ij,ij->j", root, root)
    ratio = np.divide(
        np.einsum("ij,ij->j", meat @ root, root), classical, np.ones(len(root)), where=classical > 0
    ).clip(0)
    unit_errors = fitted.solution.unit_errors.copy()
    unit_errors[factors.system.present] *= np.sqrt(ratio)
    # Rounding is relative to the largest variance in any direction, not to each one's own.
    loss = 10 * max(float(np.linalg.norm(meat)), 1.0) / ratio.min(initial=1) / (1 - found.leverage)
    digits = max(fitted.solution.summary_digits - np.log10(loss), 0.0)
    solution = replace(
        fitted.solution, unit_errors=unit_errors, summary_digits=math.floor(10 * digits) / 10
    )
    return replace(fitted, solution=solution, robust=Robust(meat, clusters))


def _measure(
    geometry: Geometry,
    fitted: ExactFit,
    noise: float,
    summarise: Callable[[Block], Summary | None],
    block: Block,
) -> _Meat | None:
    residuals, leverage = geometry.residuals(block) / noise, np.zeros(1)
    if not np.isfinite(residuals).all():
        return None
    if block.clusters is not None:
        levels = [(level,) for level in block.clusters.levels]
        scores = CodedTerm(block.clusters.codes, levels, residuals)
        summary = summarise(replace(block, coded=[*block.coded, scores]))
        return None if summary is None else _Meat(summary, 0.0)
    # A precision weight scales one row; a frequency repeats it.
    weights = 1.0 if block.weights is None else block.weights
    own = weights if fitted.design.weight_kind == "precision" else 1.0
    squares = (residuals * np.sqrt(own)) ** 2
    if fitted.se in _LEVERAGE_POWER:
        leverage = np.minimum(own * geometry.variances(block), FULL_LEVERAGE)
        squares /= (1 - leverage) ** _LEVERAGE_POWER[fitted.se]
    # A block's weights must be positive, even where a residual is exactly zero.
    summary = summarise(replace(block, weights=np.maximum(squares, 1e-60) * weights))
    return None if summary is None else _Meat(summary, float(leverage.max()))


def _cluster_meat(second: Summary, factors: Factorisation, term: int) -> tuple[Floats, int]:
    """Σ over clusters of s·sᵀ, where s = Σ w·(residual/σ)·u."""
    columns, scale = _matching(second, factors)
    rows = np.array([at for key, at in second.position.items() if key[0] == term])

    def products() -> Iterator[Floats]:
        for some in np.array_split(rows, -(-len(rows) * len(columns) // _CLUSTER_VALUES)):
            sums = second.matrix(some, columns, factors.precise)
            sums = ldexp(sums, second.exponent[some, None] + scale)
            scores = rounded(sums @ factors.inverse_root.T)
            yield scores.T @ scores

    return np.asarray(reduce_pairwise(products(), add)), len(rows)


def _matching(second: Summary, factors: Factorisation) -> tuple[Integers, Integers]:
    """The system's columns in the second summary, and the exponents that put them on its scale."""
    system, first = factors.system, factors.system.summary
    moved = np.array([*range(first.dense), *(second.position[key] for key in first.keys)])
    columns = moved[system.columns[:-1]]
    return columns, second.exponent[columns] - system.exponent[:-1]
