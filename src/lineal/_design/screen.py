"""Which rows of a batch take part, and the count of those that do not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np

from lineal._design.design import Design, Factor
from lineal._errors import InputError
from lineal._native.doubledouble import Floats, Mask
from lineal._sources.base import CATEGORY_KINDS, Batch, Field, Level
from lineal._text import counted, listing, quote


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    missing_rows: int = 0
    zero_weight_rows: int = 0
    missing_by_column: Counter[str] = field(default_factory=Counter)
    weight: float = 0.0
    log_weight: float = 0.0
    # The total weight of each level, by the name of its factor.
    levels: Mapping[str, Counter[Level]] = field(default_factory=dict)

    def warnings(self) -> list[str]:
        rows, columns = counted(self.missing_rows, "row"), count_by_column(self.missing_by_column)
        return [f"Dropped {rows} with missing values ({columns})."] if self.missing_rows else []

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.rows + other.rows,
            self.missing_rows + other.missing_rows,
            self.zero_weight_rows + other.zero_weight_rows,
            self.missing_by_column + other.missing_by_column,
            self.weight + other.weight,
            self.log_weight + other.log_weight,
            {
                name: _pooled(self.levels.get(name, Counter()), other.levels.get(name, Counter()))
                for name in {**self.levels, **other.levels}
            },
        )


def _pooled(first: Counter[Level], later: Counter[Level]) -> Counter[Level]:
    """Counter's own sum walks both in Python, which is slow for a million levels."""
    if not first or not later:
        return first or later
    total = first.copy()
    total.update(later)
    return total


def looks_complete(design: Design, batch: Batch) -> bool:
    """The cheap checks. A NaN or infinity among the numbers shows in the cross-products."""
    if design.weights:
        weights = batch[design.weights]
        if not 0 < weights.min() <= weights.max() < np.inf:
            return False
    coded = (column for column in design.fields if column.kind in CATEGORY_KINDS)
    return all(batch[column].codes.min() >= 0 for column in coded)


def complete_rows(design: Design, batch: Batch, refuse_missing: bool) -> tuple[Batch, Tally]:
    """The rows that can be used, and a tally of the others."""
    usable, dropped = usable_rows(design, batch, refuse_missing)
    return batch if usable.all() else batch.take(np.flatnonzero(usable)), dropped


def usable_rows(design: Design, batch: Batch, refuse_missing: bool) -> tuple[Mask, Tally]:
    present: Mask = np.ones(batch.rows, bool) if batch.blank is None else ~batch.blank
    zero_weight_rows = 0
    if design.weights:
        weights = batch[design.weights]
        require_sound_weights(design.weights, batch)
        zero_weight_rows = int((weights == 0).sum())
        present &= weights != 0
    gaps = gaps_in(batch, design.fields, [design.target, *design.derived], present)
    incomplete = any_of(gaps.values(), batch.rows)
    if refuse_missing and incomplete.any():
        row = int(incomplete.argmax())
        name = next(name for name, rows in gaps.items() if rows[row])
        raise InputError(
            f"{batch.place(row)}: {quote(name)} is missing. Fill the cell, or use --missing drop."
        )
    dropped = Tally(
        missing_rows=int(incomplete.sum()),
        zero_weight_rows=zero_weight_rows,
        missing_by_column=+Counter({name: int(rows.sum()) for name, rows in gaps.items()}),
    )
    return present & ~incomplete, dropped


def require_sound_weights(column: Field, batch: Batch) -> None:
    weights = batch[column]
    _missing_cells(batch, [column])
    if (weights < 0).any():
        row = int((weights < 0).argmax())
        raise InputError(
            f"{batch.place(row)}: {quote(column.name)} holds the negative weight "
            f"{weights[row]:g}. Weights must be zero or more."
        )


def gaps_in(
    batch: Batch, fields: Sequence[Field], factors: Iterable[Factor], present: Mask
) -> dict[str, Mask]:
    """Which of the `present` rows lack a cell, or the result of a function such as log(-1)."""
    gaps = {name: rows & present for name, rows in _missing_cells(batch, fields).items()}
    derived = [factor.field for factor in factors if factor.expression]
    # As in R, log(0) does no harm on a row that takes no part anyway.
    whole = np.flatnonzero(present & ~any_of(gaps.values(), batch.rows))
    if derived:
        for name, rows in _missing_cells(batch.take(whole), derived).items():
            gaps[name] = np.zeros(batch.rows, bool)
            gaps[name][whole[rows]] = True
    return gaps


def _missing_cells(batch: Batch, fields: Sequence[Field]) -> dict[str, Mask]:
    """The missing cells of each column that has any. Infinity is refused."""
    sound: set[Field] = set()
    if batch.matrix is not None and len(fields) > 1:
        finite = np.atleast_1d(np.isfinite(batch.matrix).all(axis=0))
        sound = {column for column, at in batch.matrix_columns.items() if finite[at]}
    gaps: dict[str, Mask] = {}
    for column in fields:
        if column in sound:
            continue
        values: Any = _worst_of_rows(batch[column]) if column.kind == "matrix" else batch[column]
        rows: Mask = values.codes < 0 if column.kind in CATEGORY_KINDS else ~np.isfinite(values)
        if not rows.any():
            continue
        if column.kind not in CATEGORY_KINDS and np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise InputError(
                f"{batch.place(row)}: {quote(column.name)} is infinite ({values[row]}). "
                "Fix the value, or make it missing to drop the row."
            )
        gaps[column.name] = rows
    return gaps


def _worst_of_rows(matrix: Any) -> Floats:
    """For each row of a dense or sparse matrix: infinity if it has one, else NaN, else 0."""
    worst = np.zeros(matrix.shape[0])
    for test, mark in ((np.isnan, np.nan), (np.isinf, np.inf)):
        if isinstance(matrix, np.ndarray):
            worst[test(matrix).any(axis=1)] = mark
        else:
            worst[
                np.searchsorted(matrix.indptr, np.flatnonzero(test(matrix.data)), "right") - 1
            ] = mark
    return worst


def any_of(masks: Iterable[Mask], rows: int) -> Mask:
    return reduce(np.logical_or, masks, np.zeros(rows, bool))


def count_by_column(counts: Counter[str]) -> str:
    return listing((f"{quote(name)} {rows:,}" for name, rows in counts.most_common()), 20)


def tally_used(design: Design, batch: Batch) -> Tally:
    """The tally of complete rows."""
    weights = None if design.weights is None else np.asarray(batch[design.weights], np.float64)
    levels = {}
    for factor in design.categories:
        coded = batch[factor.field]
        totals = np.bincount(coded.codes, weights, len(coded.levels)).tolist()
        levels[factor.name] = Counter(
            dict(compress(zip(coded.levels, totals, strict=True), totals))
        )
    if weights is None:
        return Tally(batch.rows, weight=float(batch.rows), levels=levels)
    log_weight = float(np.log(weights).sum())
    return Tally(batch.rows, weight=float(weights.sum()), log_weight=log_weight, levels=levels)
