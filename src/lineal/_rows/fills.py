"""The means that fill a design's gaps: from a pass over the rows, or pooled over models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._design.block import numeric_product
from lineal._design.coding import Coding
from lineal._design.design import Design, Fill, pooled
from lineal._design.impute import gaps_field, numeric_parts, with_fills, without_flags
from lineal._errors import InputError
from lineal._fitted import Fit
from lineal._native.groups import Groups
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece
from lineal._sources.batch import Level
from lineal._summary.folds import require_few_folds
from lineal._summary.refill import refilled, with_flags_of

_ByFold = Mapping[Level, Sequence[Fill]]


def fills_by_fold(passes: Rows) -> _ByFold:
    """Of the rows that will be fitted. Without folds they have one, named ""."""
    bare = Rows(passes.source, without_flags(passes.design), passes.engine)
    return bare.reduce(_of_piece, _joined) or {}


def pooled_fills(design: Design, parts: Sequence[Sequence[Fill]]) -> list[Fill]:
    by_name = [{fill.name: fill for fill in own} for own in parts]
    return [
        pooled([Fill(name, 0.0, 0.0, False), *(own[name] for own in by_name)])
        for name in numeric_parts(design)
    ]


def has_its_flags(design: Design) -> bool:
    """Whether each term with gaps has its flag, and each flag its term. `refit` may part them."""
    own = [fill for fill in design.fills if fill.name in numeric_parts(design)]
    return set(with_fills(design, own).terms) == set(design.terms)


def refilled_model(fitted: Fit, fills: Sequence[Fill]) -> Fit:
    """Its summary and design under those fills, for solving again."""
    design, summary = fitted.design, fitted.summary
    assert summary is not None
    if not has_its_flags(design):
        raise InputError(
            "A model that has lost a term or its flag missing(...) cannot move to the means of "
            "more rows. Merge the full models, and then drop terms."
        )
    wider = with_fills(design, fills)
    summary = with_flags_of(refilled(summary, design, fills), design, wider)
    return replace(fitted, coding=Coding(wider, fitted.tally), summary=summary)


def _of_piece(piece: Piece) -> _ByFold:
    design, batch = piece.design, piece.screened()[0].batch
    if not batch.rows:
        return {}
    weights = np.asarray(batch[design.weights], float) if design.weights else np.ones(batch.rows)
    members: dict[Level, Any] = {"": slice(None)}
    if design.folds:
        folds, groups = batch[design.folds], Groups(batch[design.folds].codes)
        members = dict(
            zip(map(folds.levels.__getitem__, groups.codes.tolist()), groups.members(), strict=True)
        )
        require_few_folds(len(members))
    found: dict[Level, list[Fill]] = {fold: [] for fold in members}
    for name, part in numeric_parts(design).items():
        values, field = np.asarray(numeric_product(part, batch), float), gaps_field(name)
        present = weights * ~batch[field] if batch.has(field) else weights
        for fold, rows in members.items():
            own, shares = values[rows], present[rows]
            first, total = own[shares.argmax()], float(shares.sum())
            mean = float(first + shares @ (own - first) / (total or 1))
            found[fold].append(Fill(name, mean, total, not shares.all()))
    return found


def _joined(first: _ByFold, later: _ByFold) -> _ByFold:
    both = {
        fold: list(map(pooled, zip(first[fold], later[fold], strict=True)))
        for fold in first
        if fold in later
    }
    return {**first, **later, **both}
