"""Rows that stay with a cluster's workers, between the passes of conjugate gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from dask.delayed import Delayed, delayed

from lineal._design.block import Block, block_of
from lineal._design.coding import LevelKey, sorted_levels
from lineal._design.design import Design
from lineal._engines.dask import Dask
from lineal._engines.progress import QUIET
from lineal._rows.moments import finite_moments
from lineal._rows.packed import Packed, Packer, Relation
from lineal._rows.resident import Resident, Roles, dense_count
from lineal._rows.rows import Rows, changed, map_part
from lineal._rows.screen import Piece
from lineal._rows.total import Reducer, Total
from lineal._rows.wide import is_finite, keys_of
from lineal._sources.batch import Level, Part
from lineal._sources.streams import joined


@dataclass(frozen=True)
class Scattered:
    """A stand-in for a window of `Packed`, whose pieces are Dask's promises of rows."""

    promises: Sequence[Delayed]

    def pieces(self, size: int) -> Sequence[Delayed]:
        return self.promises

    def of_fold(self, fold: int, relation: Relation) -> Scattered:
        return Scattered([delayed(Packed.of_fold)(rows, fold, relation) for rows in self.promises])


@dataclass(frozen=True)
class _Labels:
    """The combinations of levels, and the folds, that some rows have."""

    keys: dict[LevelKey, None]
    folds: dict[Level, None]

    def __add__(self, later: _Labels) -> _Labels:
        return _Labels(self.keys | later.keys, self.folds | later.folds)


def scatter(passes: Rows) -> tuple[Resident, Total[_Labels]]:
    """Leave the rows with the workers. A first pass makes them all number levels alike."""
    total, design = passes.add_up(Reducer(_labels_of)), passes.design
    if total.value is None:
        raise passes.no_rows(total.tally)
    labels = _Labels(total.value.keys, dict.fromkeys(sorted(total.value.folds)))
    engine = Dask(passes.engine.threads, QUIET, passes.source.client)
    parts, keys = passes.source.parts(design.fields, 1), tuple(labels.keys)
    window = cast(Packed, Scattered(engine.keep(parts, partial(_pack, design, labels))))
    roles = Roles.of(design, sorted_levels(design, total.tally), keys)
    moments = finite_moments(window, len(roles.is_free), engine)
    if moments.rows != total.tally.rows:
        raise changed(passes.source.name)
    sizes = roles.dense, roles.dense, tuple(labels.folds)
    return Resident(lambda: [window], moments, roles, keys, engine, *sizes), total


def _labels_of(block: Block) -> _Labels | None:
    if not is_finite(block):
        return None
    folds = block.folds
    names = [folds.levels[code] for code in np.unique(folds.codes).tolist()] if folds else []
    return _Labels(dict.fromkeys(keys_of(block)), dict.fromkeys(names))


def _pack(design: Design, labels: _Labels, part: Part) -> Packed:
    packer = Packer(dense_count(design), list(labels.keys))
    packer.folds = {fold: number for number, fold in enumerate(labels.folds)}
    batches = [p.batch for p, _ in map_part(design, Piece.screened, part) if p.batch.rows]
    if not batches:
        return packer.rows(np.empty((0, packer.dense + 2 + bool(design.folds))))
    if not design.whole_width:
        return packer.rows(np.concatenate([packer.pack(block_of(design, b)) for b in batches]))
    return packer.in_place(block_of(design, next(joined(batches))))
