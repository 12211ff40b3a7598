"""Rows that are kept, to be passed over again and again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, contains, eq, lt, ne

import numpy as np

from lineal._design.coding import LevelKey, Levels, allowed_levels
from lineal._design.design import Design, numerics_of
from lineal._engines.threads import Engine
from lineal._native.doubledouble import Mask
from lineal._rows.moments import Moments
from lineal._rows.packed import Packed, Relation
from lineal._sources.batch import Level
from lineal._summary.folds import require_few_folds, training_sums


@dataclass(frozen=True, eq=False)
class Roles:
    """What each parameter is in the model."""

    dense: int
    # False for a baseline, and for the intercept of a model without one.
    is_free: Mask
    is_numeric: Mask

    @staticmethod
    def of(design: Design, levels: Levels, keys: Sequence[LevelKey]) -> Roles:
        numeric_terms = [bool(numerics_of(term)) for term in design.coded_terms]
        leading = np.ones(1 + (design.whole_width or len(design.dense_terms)), bool)
        allowed = allowed_levels(design, levels)
        is_free = np.append(leading, [all(map(contains, allowed[t], key)) for t, key in keys]) > 0
        is_free[0] = design.intercept
        is_numeric = np.append(leading, [numeric_terms[term] for term, _ in keys]) > 0
        return Roles(dense_count(design), is_free, is_numeric)


@dataclass(frozen=True)
class Resident:
    """Kept rows. Their parameters are the intercept, dense terms, and `keys` or a matrix's."""

    # All the rows, some at a time. `RowWindows` can also shuffle them.
    windows: Callable[..., Iterable[Packed]]
    moments: Moments
    roles: Roles
    keys: tuple[LevelKey, ...]
    engine: Engine
    # The columns that are stored densely, and the values in a row.
    dense: int
    entries: float
    fold_names: tuple[Level, ...] = ()
    held_out: Resident | None = None
    # If it is one fold.
    name: Level = ""

    def by_fold(self, is_ordered: bool) -> list[tuple[Resident, Resident]]:
        """Return the training rows and the held-out rows of each fold."""
        require_few_folds(len(self.fold_names))
        size, held = len(self.roles.is_free), {}
        for fold, name in enumerate(self.fold_names):
            windows = partial(self._of_fold, fold, eq)
            moments = reduce(add, (Moments.of(rows, size, self.engine) for rows in windows()))
            if moments.rows:
                held[fold] = replace(self, windows=windows, moments=moments, name=name)
        sums = training_sums([rows.moments for rows in held.values()], is_ordered)
        training = partial(self._of_fold, relation=lt if is_ordered else ne)
        return [
            (replace(self, windows=partial(training, fold), moments=moments), held[fold])
            for fold, moments in zip(list(held)[is_ordered:], sums, strict=True)
        ]

    def _of_fold(self, fold: int, relation: Relation) -> Iterator[Packed]:
        return (rows.of_fold(fold, relation) for rows in self.windows())


def dense_count(design: Design) -> int:
    return 0 if design.whole_width else len(design.dense_terms)
