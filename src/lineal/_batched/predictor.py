"""Each row under its own group's model."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from lineal._batched.columns import SharedColumns
from lineal._batched.grouped import Grouped
from lineal._design.block import Block, block_of, offset_of
from lineal._design.design import Design
from lineal._design.objective import Objective
from lineal._diagnosis import Code
from lineal._errors import require_choice
from lineal._native.doubledouble import Floats, Integers
from lineal._prediction.predictor import Gaps
from lineal._rows.lookup import looked_up, positions_among
from lineal._rows.screen import any_of, gaps_in
from lineal._rows.wide import wide_rows
from lineal._sources.batch import Batch, Coded, batch_rows

UNFIT_GROUP = Code.NO_MODEL.saying("Rows of a group that has no model are left blank.")


def equation_rows(layout: SharedColumns, block: Block) -> Floats:
    """The ones, the layout's columns and the target."""
    return wide_rows(layout.keys, block)[:, layout.equations(Objective()).columns - 1]


def without_target(design: Design, batch: Batch) -> Block:
    """Its target is 0. A missing level is taken for the first."""
    columns: dict[Any, Any] = {design.target.field: np.zeros(batch.rows)}
    for factor in design.categories:
        coded = batch[factor.field]
        columns[factor.field] = Coded(coded.codes.clip(0), list(coded.levels) or [""])
    bare = replace(design, weights=None, clusters=(), by=(), offsets=())
    return block_of(bare, batch.with_columns(columns))


class GroupPredictor:
    """It stands in for a `Predictor`."""

    outputs = ("prediction",)

    def __init__(self, grouped: Grouped, unseen: str) -> None:
        require_choice("unseen", unseen, ("blank", "average", "error"))
        self.fitted, self.coding, self.unseen = grouped, grouped.coding, unseen
        solved = grouped.solved
        self._weights, is_averaged = np.nan_to_num(solved.weight), unseen == "average"
        # The last two rows are for a new group, and for a missing key.
        self._estimates = np.pad(solved.estimates.T, ((0, 2), (0, 0)), constant_values=np.nan)
        self._estimates[-2] = 0.0 if is_averaged else np.nan
        self._blind = (
            np.pad(np.nan_to_num(solved.blind.T), ((0, 2), (0, 0)))
            if np.nansum(abs(solved.blind))
            else None
        )
        self._places = {
            factor: {level: at for at, level in enumerate(levels)}
            for factor, levels in grouped.coding.levels.items()
        }
        self._level_weights = {
            factor: np.vstack([own, *[own.sum(axis=0)] * 2])
            for factor, own in grouped.level_weights.items()
        }

    def __call__(self, batch: Batch) -> tuple[Floats, Gaps]:
        design, unseen = self.fitted.design, Counter[tuple[str, str | None]]()
        groups = looked_up(self.fitted.positions, batch, design.by, unseen, self.unseen == "error")
        values, blind = np.empty(batch.rows), 0
        step = batch_rows(self._estimates.shape[1])
        for start in range(0, batch.rows, step):
            rows = slice(start, start + step)
            values[rows], more = self._values(batch.take(rows), groups[rows], unseen)
            blind += more
        if design.offsets:
            values += offset_of(design, batch)
        fields = design.needed(design.predictor_fields)
        gaps = gaps_in(batch, fields, design.derived, np.ones(batch.rows, bool))
        values[is_missing := any_of(gaps.values(), batch.rows)] = np.nan
        by_column = Counter({name: int(np.count_nonzero(own)) for name, own in gaps.items()})
        is_unfit = (groups >= 0) & np.isnan(self._estimates[groups, 0])
        notes = (
            *batch.notes,
            *[UNFIT_GROUP] * bool(is_unfit.any()),
        )
        return values, Gaps(int(np.count_nonzero(is_missing)), by_column, unseen, 0, notes, blind)

    def _values(self, batch: Batch, groups: Integers, unseen: Counter[Any]) -> tuple[Floats, int]:
        """For a level that its group lacks, the mean over those that it has, if that is asked."""
        refuses = self.unseen == "error"
        for factor, known in self._places.items():
            weights, field = self._level_weights[factor][groups], factor.field
            places = looked_up(known, batch, [field], Counter(), False)
            is_new = (places == -2) | (places >= 0) & (
                weights[np.arange(batch.rows), places.clip(0)] == 0
            )
            if not len(new := np.flatnonzero(is_new & np.isfinite(self._estimates[groups, 0]))):
                continue
            looked_up({}, batch.take(new), [field], unseen, refuses)
            values, old = np.full(batch.rows, np.nan), np.setdiff1d(np.arange(batch.rows), new)
            values[old], blind = self._values(batch.take(old), groups[old], unseen)
            if self.unseen == "average":
                values[new], shares = 0.0, weights[new] / weights[new].sum(axis=1, keepdims=True)
                for at, level in enumerate(known):
                    rows = new[has := shares[:, at] > 0]
                    own = batch.take(rows).with_columns(
                        {field: Coded(np.zeros(len(rows), np.int32), [level])}
                    )
                    values[rows] += shares[has, at] * self._values(own, groups[rows], Counter())[0]
            return values, blind
        return self._known_values(batch, groups) if batch.rows else (np.empty(0), 0)

    def _known_values(self, batch: Batch, groups: Integers) -> tuple[Floats, int]:
        rows = equation_rows(self.fitted.layout, without_target(self.fitted.design, batch))[:, :-1]
        blind = (
            0
            if self._blind is None
            else np.count_nonzero(abs(np.einsum("rj,rj->r", rows, self._blind[groups])) > 1)
        )
        estimates = self._estimates[groups]
        if self.unseen == "average" and len(new := np.flatnonzero(groups == -2)):
            estimates[new] = self._averages(batch.take(new))
        return np.einsum("rj,rj->r", rows, estimates), int(blind)

    def _averages(self, batch: Batch) -> Floats:
        """For each row, the mean estimates of the groups that have its levels."""
        pairs = self._places.items()
        places = [positions_among(known, [batch[factor.field]])[0] for factor, known in pairs]
        cells, rows = np.unique(
            np.column_stack([np.zeros(batch.rows, int), *places]), axis=0, return_inverse=True
        )
        found, estimates = [], np.nan_to_num(self._estimates[:-2])
        for _, *cell in cells.clip(0).tolist():
            has = (
                own[:-2, at] > 0 for own, at in zip(self._level_weights.values(), cell, strict=True)
            )
            weights = reduce(np.multiply, has, self._weights)
            found.append(weights @ estimates / (weights.sum() or np.nan))
        return np.array(found)[rows.ravel()]
