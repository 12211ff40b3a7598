"""Rows that stay with a cluster's workers, between the passes of conjugate gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import delayed

from lineal._design.block import Block, block_of
from lineal._design.coding import LevelKey, sorted_levels
from lineal._design.design import Design
from lineal._engines.dask import Dask
from lineal._engines.progress import QUIET
from lineal._rows.moments import finite_moments
from lineal._rows.packed import Packed, Packer
from lineal._rows.resident import Resident, Roles, dense_count
from lineal._rows.rows import Rows, changed, map_part
from lineal._rows.screen import Piece
from lineal._rows.total import Reducer, Total
from lineal._sources.batch import Level, Part
from lineal._sources.streams import joined


@dataclass(frozen=True)
class Scattered:
    """Stands in for a window of `Packed`. Its pieces are Dask's promises of rows."""

    promises: Sequence[Any]

    def pieces(self, size: int) -> Sequence[Any]:
        return self.promises

    def of_fold(self, fold: int, relation: Any) -> Scattered:
        return Scattered([delayed(Packed.of_fold)(rows, fold, relation) for rows in self.promises])


@dataclass(frozen=True)
class Labels:
    """The combinations of levels, and the folds, that some rows have."""

    keys: dict[LevelKey, None]
    folds: dict[Level, None]

    def __add__(self, later: Labels) -> Labels:
        return Labels(self.keys | later.keys, self.folds | later.folds)


def scatter(passes: Rows) -> tuple[Resident, Total[Labels]]:
    """Reads the source twice: all the workers must number the levels alike."""
    total, design = passes.add_up(Reducer(_labels_of)), passes.design
    if total.value is None:
        raise passes.no_rows(total.tally)
    total = replace(
        total, value=replace(total.value, folds=dict.fromkeys(sorted(total.value.folds)))
    )
    assert total.value is not None
    engine = Dask(passes.engine.threads, QUIET, passes.source.client)
    parts, keys = passes.source.parts(design.fields, 1), tuple(total.value.keys)
    window: Any = Scattered(engine.keep(parts, partial(_pack, design, total.value)))
    roles = Roles.of(design, sorted_levels(design, total.tally), keys)
    moments = finite_moments(window, len(roles.is_free), engine)
    if moments.rows != total.tally.rows:
        raise changed(passes.source.name)
    sizes = roles.dense, roles.dense, tuple(total.value.folds)
    return Resident(lambda: [window], moments, roles, keys, engine, *sizes), total


def _labels_of(block: Block) -> Labels | None:
    matrix = block.matrix.data if block.is_sparse else block.matrix
    numbers = [matrix, *block.vectors, *block.targets, *(term.values for term in block.coded)]
    if not all(np.isfinite(values).all() for values in numbers if values is not None):
        return None
    keys = [
        (number, term.levels[code])
        for number, term in enumerate(block.coded)
        for code in np.unique(term.codes).tolist()
    ]
    folds = block.folds
    found = [folds.levels[code] for code in np.unique(folds.codes).tolist()] if folds else []
    return Labels(dict.fromkeys(keys), dict.fromkeys(found))


def _pack(design: Design, labels: Labels, part: Part) -> Packed:
    packer = Packer(dense_count(design), list(labels.keys))
    packer.folds = {fold: number for number, fold in enumerate(labels.folds)}
    batches = [p.batch for p, _ in map_part(design, Piece.screened, part) if p.batch.rows]
    if not batches:
        return packer.rows(np.empty((0, packer.dense + 2 + bool(design.folds))))
    if not design.whole_width:
        return packer.rows(np.concatenate([packer.pack(block_of(design, b)) for b in batches]))
    return packer.in_place(block_of(design, next(joined(batches))))
