"""A summary for each fold, in one pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from lineal._design.block import Block
from lineal._design.design import Fill
from lineal._engines.threads import reduce_pairwise
from lineal._errors import InputError
from lineal._machine import require_room_for
from lineal._native.groups import Groups
from lineal._sources.batch import Level, batch_rows
from lineal._summary.summary import Summary

MAX_FOLDS = 1000
T = TypeVar("T")
# To compare neighbours, a block gives so many runs of so many rows. So many blocks are kept.
_RUNS, _RUN_ROWS, _MOST_BLOCKS = 8, 64, 32


@dataclass(frozen=True)
class FoldSummaries:
    summaries: Mapping[Level, Summary]
    rows: Counter[Level]
    # Some runs of neighbouring rows.
    runs: tuple[Block, ...] = ()

    def __add__(self, other: FoldSummaries) -> FoldSummaries:
        merged = {**self.summaries, **other.summaries}
        for fold in self.summaries.keys() & other.summaries.keys():
            merged[fold] = self.summaries[fold] + other.summaries[fold]
        runs = self.runs + other.runs
        if len(runs) > _MOST_BLOCKS or sum(block.rows for block in runs) > 2 * _RUNS * _RUN_ROWS:
            runs = runs[::2]
        return FoldSummaries(merged, self.rows + other.rows, runs)


class Fold(NamedTuple):
    name: Level
    summary: Summary
    rows: int
    fills: Sequence[Fill]


def require_few_folds(count: int) -> None:
    if count > MAX_FOLDS:
        raise InputError(f"There are more than the limit of {MAX_FOLDS:,} folds. Group them.")


def runs_of(block: Block) -> Block:
    """Return a few runs of neighbouring rows, from all over a block."""
    if block.rows <= _RUNS * _RUN_ROWS:
        return block
    starts = np.arange(_RUNS) * (block.rows - _RUN_ROWS) // (_RUNS - 1)
    return block.take(np.add.outer(starts, np.arange(_RUN_ROWS)).ravel())


def summarise_folds(summarise: Callable[..., Summary | None], block: Block) -> FoldSummaries | None:
    """Summarise each fold of a block. `summarise` takes a block, and optionally some rows."""
    assert block.folds is not None
    groups, by_fold = Groups(block.folds.codes), {}
    require_few_folds(len(groups.codes))
    require_room_for(block.width, f" in each of {len(groups.codes):,} folds", 4 * len(groups.codes))
    for code, rows in zip(groups.codes.tolist(), groups.members(), strict=True):
        if block.is_readable and not block.coded:
            parts = [summarise(block, rows)]
        else:
            count = 1 if block.is_sparse else max(len(rows) // (2 * batch_rows(block.width)), 1)
            parts = [summarise(block.take(piece)) for piece in np.array_split(rows, count)]
        if None in parts:
            return None
        by_fold[block.folds.levels[code]] = reduce_pairwise(filter(None, parts), add)
    counts = Counter(dict(zip(by_fold, groups.sizes.tolist(), strict=True)))
    summaries = {fold: summary for fold, summary in by_fold.items() if summary}
    return FoldSummaries(summaries, counts, (runs_of(block),))


def require_two_folds(count: int) -> None:
    if count < 2:
        raise InputError("The rows used all lie in one fold, and cross-validation needs two.")


def training_sums(folds: Sequence[T], is_ordered: bool) -> Iterator[T]:
    """Yield for each fold the sum of the others, or if ordered, of any that come before it.

    By adding only: a difference would cancel where one fold outweighs the rest.
    """
    require_two_folds(len(folds))
    return accumulate(folds[:-1], add) if is_ordered else _sums_of_others(folds)


def _sums_of_others(folds: Sequence[T]) -> Iterator[T]:
    later, earlier = list(accumulate(folds[:0:-1], add)), None
    for fold in folds:
        parts = [part for part in (earlier, later.pop() if later else None) if part is not None]
        yield reduce(add, parts)
        earlier = fold if earlier is None else add(earlier, fold)
