"""A summary for each fold, in one pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import add

import numpy as np

from lineal._design.block import Block
from lineal._errors import InputError
from lineal._executor import reduce_pairwise
from lineal._machine import require_room_for
from lineal._native.groups import Groups
from lineal._sources.base import Level, batch_rows
from lineal._summary.summary import Summary

MAX_FOLDS = 1000


@dataclass(frozen=True)
class Folds:
    summaries: Mapping[Level, Summary]

    def __add__(self, other: Folds) -> Folds:
        merged = {**self.summaries, **other.summaries}
        for fold in self.summaries.keys() & other.summaries.keys():
            merged[fold] = self.summaries[fold] + other.summaries[fold]
        return Folds(merged)


def require_few_folds(count: int) -> None:
    if count > MAX_FOLDS:
        raise InputError(f"There are more than the limit of {MAX_FOLDS:,} folds. Group them.")


def summarise_folds(summarise: Callable[..., Summary | None], block: Block) -> Folds | None:
    """The block's clusters are its folds. `summarise` takes a block, and optionally some rows."""
    assert block.clusters is not None
    groups, found = Groups(block.clusters.codes), {}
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
        found[block.clusters.levels[code]] = reduce_pairwise(filter(None, parts), add)
    return Folds({fold: summary for fold, summary in found.items() if summary})
