"""Robust errors from a panel: for absorbed effects, instruments, and clusters in several ways."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, combinations, groupby
from operator import add
from typing import Any, NamedTuple

import numpy as np

from lineal._design.design import Design
from lineal._engines.threads import reduce_pairwise
from lineal._fitted import Fit
from lineal._inference.neighbours import Banded, bartlett
from lineal._inference.robust import lags_for, require_clusters, with_meat
from lineal._native.dense import Columns
from lineal._native.doubledouble import UNIT, Floats
from lineal._native.effects import new_table, sweep_rows
from lineal._rows.ids import Ids, crossing
from lineal._rows.panel import Panel, Run, added_tables
from lineal._summary.cholesky import Cholesky
from lineal._summary.solution import unshifted_root
from lineal._summary.vcov import Vcov

_REPAIRED = (
    "The clustered variance was not positive, as can happen with several ways or few clusters. Its "
    "negative eigenvalues were raised to zero, so the errors are approximate."
)
_SCORE_ROWS = 2**16


class Equation(NamedTuple):
    """A swept row, with the ones last, times `residual` or `position` gives its own."""

    fitted: Fit
    cholesky: Cholesky
    residual: Floats
    position: Floats


def with_panel_errors(
    equations: Sequence[Equation], panel: Panel, tables: Sequence[Floats], kind: str, lags: Any
) -> list[Fit]:
    """The panel's singletons take no part."""
    first = equations[0].fitted
    design, n, lags = first.design, first.n, lags_for(first, kind, lags)
    counts = [int(np.count_nonzero(ids.counts)) for ids in panel.clusters]
    for field, count in zip(design.clusters, counts, strict=True):
        require_clusters(field.name, count)
    rows, clusters = _Rows(panel, tables, design), min(counts, default=None)
    counted = _counted_levels(panel, design) if clusters else 0
    noises = [one.fitted.require_solution("standard errors").sigma(n) for one in equations]
    scaled = [
        one._replace(residual=one.residual / (noise or 1))
        for one, noise in zip(equations, noises, strict=True)
    ]
    meats = rows.by_clusters(scaled) if clusters else [rows.by_rows(one, lags) for one in scaled]
    found = []
    for (fitted, cholesky, *_), noise, meat in zip(equations, noises, meats, strict=True):
        solution, cautions = fitted.require_solution("standard errors"), []
        covariance = Vcov(kind, solution, n, lags=lags)
        if not noise > 0 or not solution.rank:
            found.append(replace(fitted, covariance=covariance))
        elif clusters and n <= solution.rank + counted:
            said = (*fitted.warnings, "No degrees of freedom are left for clustered errors.")
            undefined = replace(covariance, clusters=clusters, is_defined=False)
            found.append(replace(fitted, covariance=undefined, warnings=said))
        else:
            if clusters:
                meat *= clusters / (clusters - 1) * (n - 1) / (n - solution.rank - counted)
            elif kind != "hc0":
                meat *= n / solution.df_resid(n)
            if len(counts) > 1 and (repaired := _repaired(meat, cholesky, noise)) is not None:
                meat, cautions = repaired, [_REPAIRED]
            covariance = replace(covariance, meat=(meat + meat.T) / 2, clusters=clusters)
            digits = _digits(fitted, cholesky)
            found.append(with_meat(fitted, cholesky, covariance, digits, cautions))
    return found


def _digits(fitted: Fit, cholesky: Cholesky) -> float:
    """The rows are multiplied in float64, and are only as good as the sweep."""
    solution, share = fitted.require_solution("digits"), UNIT * math.sqrt(fitted.tally.rows)
    if fitted.structure and (errors := (swept := fitted.structure.swept).errors) is not None:
        share += np.max(errors[~swept.is_explained] / swept.norms[~swept.is_explained], initial=0)
    inflation = math.sqrt(solution.vif.max(initial=1) * cholesky.system.size)
    return -math.log10(share * inflation * (1 + solution.explained_norm / solution.residual_norm))


class _Rows(NamedTuple):
    panel: Panel
    tables: Sequence[Floats]
    design: Design

    def by_rows(self, equation: Equation, lags: int | None) -> Floats:
        def work(chunks: range) -> Any:
            found = (self._products(run, equation, lags) for run in self._runs(chunks))
            return reduce_pairwise((one for one in found if one is not None), add)

        total = reduce(add, (one for one in self.panel.shared(work) if one is not None))
        return np.asarray(total if lags is None else total.total)

    def _runs(self, chunks: range) -> Iterator[Run]:
        return self.panel.swept(chunks, self.tables)

    def _products(self, run: Run, equation: Equation, lags: int | None) -> Any:
        scores, pulls = run.values @ equation.position, run.values @ equation.residual
        if run.weights is not None:
            # A precision weight scales one row; a frequency repeats it.
            pulls *= run.weights if self.design.weight_kind == "precision" else np.sqrt(run.weights)
        scores *= pulls[:, None]
        if lags is None:
            return scores.T @ scores
        scores = scores[run.values[:, -1] != 0]
        return Banded.of(partial(bartlett, lags), lags + 1, scores) if len(scores) else None

    def by_clusters(self, equations: Sequence[Equation]) -> list[Floats]:
        """Each way counts, less each pair of ways, plus all three."""
        ways = self.panel.clusters
        meats = [np.zeros((one.position.shape[1],) * 2) for one in equations]
        for some in chain.from_iterable(combinations(ways, 1 + at) for at in range(len(ways))):
            tables = self._sums(crossing(some), [one.residual for one in equations])
            for meat, sums, equation in zip(meats, tables, equations, strict=True):
                for start in range(0, len(sums), _SCORE_ROWS):
                    scores = (
                        sums[start : start + _SCORE_ROWS, : self.panel.width] @ equation.position
                    )
                    meat += (1 if len(some) % 2 else -1) * (scores.T @ scores)
        return meats

    def _sums(self, clusters: Ids, residuals: Sequence[Floats]) -> list[Floats]:
        width = self.panel.width

        def work(chunks: range) -> list[Floats]:
            tables = [new_table(clusters.size, width) for _ in residuals]
            for chunk, runs in groupby(self._runs(chunks), lambda run: run.chunk):
                codes = clusters.codes[chunk]
                for _, rows, values, weights in runs:
                    columns = Columns(values[:, :-1], [])
                    for residual, sums in zip(residuals, tables, strict=True):
                        pulls = (
                            values @ residual if weights is None else values @ residual * weights
                        )
                        sweep_rows(columns, np.zeros(width), [codes[rows]], (), [sums], pulls)
            return tables

        return added_tables(
            self.panel.shared(work, 8 * clusters.size * (width + 4) * len(residuals))
        )


def _counted_levels(panel: Panel, design: Design) -> int:
    """As fixest counts them: all but one of each effect's, unless it is nested in a cluster."""
    count = int(bool(design.absorbed))
    for term, ids in zip(design.absorbed, panel.effects, strict=True):
        is_named = any(factor.field in design.clusters for factor in term)
        if not is_named and all(ids.within(clusters) is None for clusters in panel.clusters):
            count += int(np.count_nonzero(ids.counts)) - 1
    return count


def _repaired(meat: Floats, cholesky: Cholesky, noise: float) -> Floats | None:
    """Cameron, Gelbach and Miller's repair, in the coefficients' units. None if it needs none."""
    kept = cholesky.kept[:-1]
    own = meat[np.ix_(kept, kept)]
    if not np.isfinite(own).all() or (sizes := np.linalg.eigvalsh(own))[0] > -1e-10 * abs(
        sizes[-1]
    ):
        return None
    root = np.ldexp(unshifted_root(cholesky), -cholesky.system.exponent[:-1])[np.ix_(kept, kept)]
    values, vectors = np.linalg.eigh(noise**2 * root.T @ own @ root)
    lift = np.linalg.solve(root.T * noise, vectors * np.sqrt((-values).clip(0)))
    repaired = meat.copy()
    repaired[np.ix_(kept, kept)] += lift @ lift.T
    return repaired
