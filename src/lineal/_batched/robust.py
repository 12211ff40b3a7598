"""Robust errors for each group, by a second pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lineal._batched.grouped import Grouped, Robust
from lineal._batched.predictor import equation_rows
from lineal._batched.results import degrees_left, noise_of
from lineal._batched.stack import ROWS, Stacking, without_faults
from lineal._design.block import Block
from lineal._inference.robust import FULL_LEVERAGE
from lineal._native.doubledouble import DD, Floats, Mask
from lineal._native.stacks import record_places
from lineal._problem.problem import Problem
from lineal._rows.lookup import positions_among
from lineal._rows.rows import changed
from lineal._rows.screen import Piece
from lineal._sources.batch import Coded, Field
from lineal._sources.levels import whole_numbers

_GROUP, _TILE_VALUES = Field("(group)", "code"), 2**21
_LEVERAGE_POWER = {"hc2": 0.5, "hc3": 1.0}


def with_robust_errors(grouped: Grouped, data: Problem, kind: str) -> Grouped:
    """A row's score is its position times its pull. They are stacked by group and any cluster."""
    with np.errstate(all="ignore"):
        scores = _Scores.of(grouped, kind)
        stacking = data.reduce(partial(_stacking, scores), _joined)
        count, size = scores.residuals.shape
        meats, clusters = np.zeros((count, size - 1, size - 1)), None
        if stacking is None:
            return replace(grouped, robust=Robust(kind, meats))
        stack = stacking.stacked()
        used = np.flatnonzero(stack.counts[:, ROWS])
        groups = np.asarray(whole_numbers(stack.labels[0]))[used]
        if (
            np.bincount(groups, stack.counts[used, ROWS], count)
            != grouped.counts[:, ROWS] * scores.is_fitted
        ).any():
            raise changed(data.source.name)
        places, n, left = record_places(stack.width), grouped.n, degrees_left(grouped)
        if kind == "cluster":
            sums = stack.records[used][:, places[0, 1:]]
            np.add.at(meats, groups, sums[:, :, None] * sums[:, None])
            clusters = np.bincount(groups, minlength=count).astype(float)
            inflation = clusters / np.where(clusters > 1, clusters - 1, np.nan) * (n - 1) / left
        else:
            meats[groups] = stack.records[used][:, places[1:, 1:]]
            inflation = n / left if kind == "hc1" else np.ones(count)
        meats *= inflation[:, None, None]
    return replace(grouped, robust=Robust(kind, meats, clusters))


@dataclass(frozen=True)
class _Scores:
    """Rows are taken about their group's means, so that an offset does not cancel."""

    grouped: Grouped
    kind: str
    means: DD
    # What multiplies a row for its residual over σ, and for its position.
    residuals: Floats
    roots: Floats
    is_fitted: Mask

    @staticmethod
    def of(grouped: Grouped, kind: str) -> _Scores:
        solved, columns = (
            grouped.solve(wants_root=True),
            grouped.layout.equations(grouped.objective).columns,
        )
        roots, noise = np.moveaxis(solved.root, 2, 0).copy(), noise_of(grouped)
        residuals = np.vstack([-solved.estimates, np.ones(len(noise))]).T.copy()
        means = DD.zeros(residuals.shape)
        if grouped.design.intercept:
            sums = grouped.stack.sums(grouped.order, columns)
            means[:, 1:] = sums[:, 1:] / sums[:, :1]
            roots[:, 1:, 0], residuals[:, 0] = 0.0, 0.0
        return _Scores(grouped, kind, means, residuals / noise[:, None], roots, noise > 0)


def _stacking(scores: _Scores, piece: Piece) -> Stacking | None:
    grouped, design = scores.grouped, piece.design
    piece = piece.take(without_faults(piece)[0]).screened()[0]
    groups = positions_among(grouped.positions, [piece.batch[field] for field in design.by])[0]
    rows = np.flatnonzero((groups >= 0) & scores.is_fitted[groups])
    if not len(rows):
        return None
    block, groups, size = piece.take(rows).block, groups[rows], scores.roots.shape[1]
    found, step = np.empty((len(rows), size)), max(_TILE_VALUES // size**2, 16)
    for start in range(0, len(rows), step):
        some, own = block.take(tile := slice(start, start + step)), groups[tile]
        values = equation_rows(grouped.layout, some) - scores.means.hi[own] - scores.means.lo[own]
        positions = np.einsum("rij,rj->ri", scores.roots[own], values[:, :-1])
        pulls, weights = np.einsum("rj,rj->r", scores.residuals[own], values), some.weights
        # A precision weight scales one row; a frequency repeats it.
        is_repeated = design.weight_kind == "frequency"
        if weights is not None:
            pulls *= np.sqrt(weights) if is_repeated and scores.kind != "cluster" else weights
        if power := _LEVERAGE_POWER.get(scores.kind):
            leverage = np.einsum("ri,ri->r", positions, positions)
            leverage *= 1 if weights is None or is_repeated else weights
            pulls /= np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan) ** power
        found[tile] = positions * pulls[:, None]
    ids = {_GROUP: Coded(groups, range(len(scores.roots)))} | {
        f: block.ids[f] for f in design.clusters
    }
    return Stacking(
        size + 1, blocks=(Block(found[:, :-1], [], [found[:, -1]], [], None, None, None, ids),)
    )


def _joined(first: Stacking | None, later: Stacking | None) -> Stacking | None:
    return first + later if first and later else first or later
