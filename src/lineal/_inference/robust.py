"""Sandwich covariances, A⁻¹·M·A⁻¹, by a second pass.

M is a cross-product too, so the pass is one more summary: of the rows weighted by their squared
residuals or, for clusters, with the residuals as one more coded term. Categories stay sparse and
the precision is that of the fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from lineal._design.block import Block, CodedTerm
from lineal._design.design import Design
from lineal._engines.threads import reduce_pairwise
from lineal._errors import InputError
from lineal._fitted import Fit
from lineal._inference.clusters import ClusterScores
from lineal._inference.lone import about_lone
from lineal._inference.neighbours import Banded, bartlett
from lineal._inference.wald import NO_VARIANCE
from lineal._native.dense import GRAM_ROUNDING
from lineal._native.doubledouble import UNIT, Floats, Integers, ldexp, rounded
from lineal._problem.geometry import Geometry
from lineal._problem.problem import Problem
from lineal._rows.total import Reducer
from lineal._sources.batch import level_name
from lineal._summary.cholesky import Cholesky
from lineal._summary.fast import summarise_fast
from lineal._summary.high import summarise_high
from lineal._summary.solution import unshifted_root
from lineal._summary.summary import Summary
from lineal._summary.system import variation_of
from lineal._summary.vcov import Vcov
from lineal._text import quote

# Nearer to 1 than this, a leverage is 1: the row fits itself, and 1/(1 − h) is rounding noise.
FULL_LEVERAGE = 1 - 1e-10
_LEVERAGE_POWER = {"hc2": 1, "hc3": 2}
_CLUSTER_VALUES = 2**21
_FEW_CLUSTERS, _MANY_DUMMIES = 10, 100
# Positions may cancel three digits, and their running sums two.
_LAGGED_DIGITS = 11
# From that many rows, and up to that many coded columns, clusters get a dense table of scores.
_MANY_ROWS, _FEW_LEVELS = 2**15, 64


@dataclass(frozen=True)
class _Meat:
    summary: Summary
    leverage: float

    def __add__(self, other: _Meat) -> _Meat:
        return _Meat(self.summary + other.summary, max(self.leverage, other.leverage))


class _Middle(NamedTuple):
    """R⁻ᵀ·M·R⁻¹, and what else the second pass has found."""

    meat: Floats
    # For each column of the first summary, the squares of its scores that the ones' leave.
    noticed: Floats
    leverage: float = 0.0
    clusters: int | None = None
    digits: float = math.inf
    # Categories of many levels that each lie in one cluster, with their counts.
    nested: Sequence[tuple[str, int]] = ()


def with_errors(fitted: Fit, kind: str, data: Problem, lags: int | None = None) -> Fit:
    """A model with classical errors, given those of another `kind`."""
    solution, n = fitted.require_solution("standard errors"), fitted.n
    noise, df_resid, lags = solution.sigma(n), solution.df_resid(n), lags_for(fitted, kind, lags)
    if not noise > 0:
        return replace(fitted, covariance=Vcov(kind, solution, n, lags=lags))
    cholesky = fitted.factorise()
    geometry, clusters = Geometry(cholesky), None
    if fitted.design.clusters:
        found = _by_clusters(geometry, cholesky, noise, data)
        require_clusters(fitted.design.clusters[0].name, clusters := found.clusters or 0)
        inflation = clusters / (clusters - 1) * (fitted.n - 1) / df_resid
    elif lags is not None:
        found, inflation = _by_lags(geometry, cholesky, lags, noise, data), n / df_resid
    else:
        found = _by_rows(geometry, cholesky, kind, noise, data)
        inflation = fitted.n / df_resid if kind == "hc1" else 1.0
    if found.leverage >= FULL_LEVERAGE:
        warning = f"{kind} errors are undefined, since a row has leverage 1. Use --se hc1."
        undefined = Vcov(kind, solution, n, is_defined=False)
        return replace(fitted, covariance=undefined, warnings=(*fitted.warnings, warning))
    warnings = [
        f"{quote(name)} has {count:,} levels, each within one cluster. Their dummies count against "
        f'the degrees of freedom, which widens the errors. Absorb it, as in "y ~ x | {name}".'
        for name, count in found.nested
    ]
    if (clusters or 3) > 2:
        warnings += about_lone(_lone_terms(fitted, cholesky, found.noticed), bool(clusters))
    meat = (found.meat + found.meat.T) * (inflation / 2)
    covariance = Vcov(kind, solution, n, meat, clusters, lags=lags)
    return with_meat(fitted, cholesky, covariance, found.digits, warnings, found.leverage)


def lags_for(fitted: Fit, kind: str, lags: int | None) -> int | None:
    if kind != "hac":
        return None
    lags = math.floor(4 * (fitted.n / 100) ** (2 / 9) + 1e-9) if lags is None else int(lags)
    if lags >= fitted.n and fitted.require_solution("errors").sigma(fitted.n) > 0:
        raise InputError(f"{lags:,} lags need more rows than that, and there are {fitted.n:,}.")
    return lags


def require_clusters(name: str, count: int) -> None:
    if count < 2:
        raise InputError(f"{quote(name)} has one cluster, and clustered errors need at least two.")


def with_meat(
    fitted: Fit,
    cholesky: Cholesky,
    covariance: Vcov,
    meat_digits: float,
    cautions: Sequence[str],
    leverage: float = 0.0,
) -> Fit:
    """`covariance` has the meat, and still the classical solution."""
    solution, meat, clusters = covariance.solution, covariance.meat, covariance.clusters
    assert meat is not None
    root = unshifted_root(cholesky)
    classical = np.einsum("ij,ij->j", root, root)
    ratio = np.divide(
        np.einsum("ij,ij->j", meat @ root, root), classical, np.ones(len(root)), where=classical > 0
    ).clip(0)
    # What is left of a variance that is zero by construction is rounding.
    ratio[ratio < NO_VARIANCE] = 0.0
    unit_errors = solution.unit_errors.copy()
    unit_errors[cholesky.system.present] *= np.sqrt(ratio)
    # Rounding is relative to the largest variance in any direction, not to each one's own.
    loss = 10 * max(float(np.linalg.norm(meat)), 1.0) / ratio.min(initial=1) / (1 - leverage)
    digits = max(min(solution.summary_digits, meat_digits) - np.log10(loss), 0.0)
    robust = replace(solution, unit_errors=unit_errors, summary_digits=math.floor(10 * digits) / 10)
    warnings = list(fitted.warnings)
    if solution.summary_digits and not robust.summary_digits:
        warnings.append(
            "Some robust errors are zero by construction, as for a term that is nested in one "
            "cluster. Their tests mean nothing."
        )
    warnings += cautions
    if clusters and clusters < _FEW_CLUSTERS:
        warnings.append(f"With only {clusters} clusters, clustered errors tend to be too small.")
    covariance = replace(covariance, solution=robust)
    return replace(fitted, solution=robust, covariance=covariance, warnings=tuple(warnings))


def _second_summary(
    geometry: Geometry, cholesky: Cholesky, kind: str, noise: float, data: Problem
) -> tuple[Summary, float]:
    measure = partial(_measure, geometry, kind, data.design.weight_kind, noise)
    fast = None if cholesky.precise else partial(measure, summarise_fast)
    found = data.add_up_again(Reducer(partial(measure, summarise_high), fast), data.reading)
    return found.summary.shifted(cholesky.system.summary.shift), found.leverage


def _by_rows(
    geometry: Geometry, cholesky: Cholesky, kind: str, noise: float, data: Problem
) -> _Middle:
    second, leverage = _second_summary(geometry, cholesky, kind, noise, data)
    columns, scale = _matching(second, cholesky)
    middle = ldexp(second.matrix(columns, columns, cholesky.precise), scale[:, None] + scale)
    noticed = variation_of(second, _moved(second, cholesky))[0].hi
    meat = rounded(cholesky.inverse_root @ middle @ cholesky.inverse_root.T)
    return _Middle(meat, _in_first_scale(noticed, second, cholesky), leverage)


def _by_lags(
    geometry: Geometry, cholesky: Cholesky, lags: int, noise: float, data: Problem
) -> _Middle:
    lagged = partial(_lagged, geometry, lags, noise)
    meat = data.add_up_again(Reducer(lagged), data.reading).total
    system, root = cholesky.system, rounded(cholesky.root)
    pulled, noticed = meat @ root, np.full(system.summary.size, np.inf)
    squares, along = np.einsum("ij,ij->j", root, pulled), root[:, 0] @ pulled
    noticed[system.columns[:-1]] = squares - system.intercept * along**2 / (squares[0] or 1)
    return _Middle(meat, noticed, digits=_LAGGED_DIGITS)


def _lagged(geometry: Geometry, lags: int, noise: float, block: Block) -> Banded | None:
    if (pulls := _pulls(geometry, noise, block)) is None:
        return None
    scores = (positions * pulls[rows, None] for rows, positions in geometry.positions(block))
    return reduce_pairwise(map(partial(Banded.of, partial(bartlett, lags), lags + 1), scores), add)


def _pulls(geometry: Geometry, noise: float, block: Block) -> Floats | None:
    pulls = geometry.residuals(block)
    pulls *= 1 / noise if block.weights is None else block.weights / noise
    return pulls if math.isfinite(pulls.sum()) else None


def _by_clusters(geometry: Geometry, cholesky: Cholesky, noise: float, data: Problem) -> _Middle:
    system, rows = cholesky.system, data.reading.tally.rows
    summary, root = system.summary, rounded(cholesky.inverse_root)
    if data.source.is_sparse or not (
        geometry.suits_float64 and rows > _MANY_ROWS and len(summary.keys) <= _FEW_LEVELS
    ):
        second = _second_summary(geometry, cholesky, "cluster", noise, data)[0]
        meat, clusters, noticed = _cluster_meat(second, cholesky, len(data.design.coded_terms))
        noticed, nested = _in_first_scale(noticed, second, cholesky), _nested(second, data.design)
        return _Middle(meat, noticed, clusters=clusters, nested=nested)
    scores = partial(_scores, geometry, summary, noise)
    # Each share would have a table of its own, which for rows in memory takes longer than they do.
    shares = bool(
        not data.source.files and data.source.size == data.source.rows and not summary.keys
    )
    found = data.add_up_again(Reducer(scores, scores, not summary.keys), data.reading, shares)
    (products, sizes), own, scale = found.products(), system.columns[:-1], system.rescale[:-1]
    meat = root @ np.ldexp(products[np.ix_(own, own)], scale[:, None] + scale) @ root.T
    noticed = products.diagonal() - products[0] ** 2 / (products[0, 0] or 1)
    # A cluster's rows were added one by one.
    error = (GRAM_ROUNDING + UNIT * sizes.max()) * np.sum(
        (root * np.sqrt(system.diagonal[:-1])) ** 2, axis=0
    ).max()
    return _Middle(meat, noticed, 0.0, int(np.count_nonzero(sizes)), -math.log10(error))


def _nested(second: Summary, design: Design) -> list[tuple[str, int]]:
    """The clusters are the second summary's last coded term."""
    terms = np.array([-1] * second.dense + [term for term, _ in second.keys])
    ends = np.array([second.pairs.first, second.pairs.second])
    is_cluster = terms[ends] == len(design.coded_terms)
    met = np.bincount(ends[~is_cluster & is_cluster[::-1]], minlength=second.size)
    return [
        (factor.field.name, len(own))
        for number, (factor, *others) in enumerate(design.coded_terms)
        if not others and len(own := met[terms == number]) >= _MANY_DUMMIES and own.max() <= 1
    ]


def _scores(
    geometry: Geometry, summary: Summary, noise: float, block: Block
) -> ClusterScores | None:
    pulls = _pulls(geometry, noise, block)
    return None if pulls is None else ClusterScores.of(block, summary, pulls)


def _in_first_scale(squares: Floats, second: Summary, cholesky: Cholesky) -> Floats:
    powers = second.exponent[_moved(second, cholesky)] - cholesky.system.summary.exponent
    return np.asarray(np.ldexp(squares, 2 * powers))


def _measure(
    geometry: Geometry,
    kind: str,
    weight_kind: str,
    noise: float,
    summarise: Callable[[Block], Summary | None],
    block: Block,
) -> _Meat | None:
    residuals, leverage = geometry.residuals(block) / noise, np.zeros(1)
    if not np.isfinite(residuals).all():
        return None
    if block.clusters is not None:
        clusters = block.clusters.compacted()
        scores = CodedTerm(clusters.codes, [(level,) for level in clusters.levels], residuals)
        summary = summarise(replace(block, coded=[*block.coded, scores]))
        return None if summary is None else _Meat(summary, 0.0)
    # A precision weight scales one row; a frequency repeats it.
    weights = 1.0 if block.weights is None else block.weights
    own = weights if weight_kind == "precision" else 1.0
    squares = (residuals if block.weights is None else residuals * np.sqrt(own)) ** 2
    if kind in _LEVERAGE_POWER:
        leverage = np.minimum(own * geometry.variances(block), FULL_LEVERAGE)
        squares /= (1 - leverage) ** _LEVERAGE_POWER[kind]
    # A block's weights must be positive, even where a residual is exactly zero.
    summary = summarise(replace(block, weights=np.maximum(squares, 1e-60) * weights))
    return None if summary is None else _Meat(summary, float(leverage.max()))


def _cluster_meat(second: Summary, cholesky: Cholesky, term: int) -> tuple[Floats, int, Floats]:
    """Σ over clusters of s·sᵀ, where s = Σ w·(residual/σ)·u; and their number.

    Last, for each column of the first summary, the squares of its scores that the ones' leave.
    """
    moved, system = _moved(second, cholesky), cholesky.system
    scale = _matching(second, cholesky)[1]
    rows = np.array([at for key, at in second.position.items() if key[0] == term])
    squares, along = np.zeros((2, len(moved)))

    def products() -> Iterator[Floats]:
        for some in np.array_split(rows, -(-len(rows) * len(moved) // _CLUSTER_VALUES)):
            sums = ldexp(second.matrix(some, moved, cholesky.precise), second.exponent[some, None])
            plain = rounded(sums)
            squares[:] += np.einsum("ij,ij->j", plain, plain)
            along[:] += plain[:, 0] @ plain
            scores = rounded(ldexp(sums[:, system.columns[:-1]], scale) @ cholesky.inverse_root.T)
            yield scores.T @ scores

    meat = np.asarray(reduce_pairwise(products(), add))
    return meat, len(rows), squares - along**2 / (squares[0] or 1)


def _lone_terms(fitted: Fit, cholesky: Cholesky, noticed: Floats) -> list[str]:
    """Those that are constant outside one cluster, where the fit has left no residual to see."""
    first, design = cholesky.system.summary, fitted.design
    expected = variation_of(first, np.arange(first.size))[0].hi
    is_lone = noticed < 1e-10 * expected
    is_lone &= expected > 1e-10 * first.diagonal
    is_lone[[0, first.dense - 1, *cholesky.system.columns[:-1][~cholesky.kept[:-1]]]] = False

    def name(column: int) -> str:
        if column < first.dense:
            if design.whole_width:
                return design.matrix_columns[column - 1]
            return ":".join(factor.name for factor in design.dense_terms[column - 1])
        number, levels = first.keys[column - first.dense]
        shown = map(level_name, levels)
        term = design.coded_terms[number]
        return ":".join(f"{f.name}[{next(shown)}]" if f.is_category else f.name for f in term)

    return list(map(name, np.flatnonzero(is_lone).tolist()))


def _moved(second: Summary, cholesky: Cholesky) -> Integers:
    """Where the second summary has the columns of the first."""
    first = cholesky.system.summary
    return np.array([*range(first.dense), *(second.position[key] for key in first.keys)])


def _matching(second: Summary, cholesky: Cholesky) -> tuple[Integers, Integers]:
    """The system's columns in the second summary, and the exponents that put them on its scale."""
    columns = _moved(second, cholesky)[cholesky.system.columns[:-1]]
    return columns, second.exponent[columns] - cholesky.system.exponent[:-1]
