"""Rows that are alone in a level of an effect. They fit themselves, and tell nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lineal._design.tally import Tally
from lineal._native.codes import add_counts
from lineal._native.doubledouble import Integers
from lineal._native.effects import without_singletons
from lineal._rows.ids import Ids
from lineal._rows.panel import Panel
from lineal._store import Store


def sizes_of(panel: Panel, ids: Ids, has_frequencies: bool) -> Integers:
    """Count the rows in each level. A row that stands for several counts as two."""
    sizes = ids.counts.copy() if has_frequencies else ids.counts
    for (codes,), weights in panel.codes([ids]) if has_frequencies else ():
        assert weights is not None
        add_counts(sizes, codes[(weights > 1) & (codes >= 0)])
    return sizes


def dropping_singletons(panel: Panel, has_frequencies: bool) -> tuple[Panel, Tally]:
    """Return the panel without singletons, and their tally. Dropping one may make another."""
    plain = panel.effects[: len(panel.effects) - panel.slopes]
    sizes = [sizes_of(panel, ids, has_frequencies) for ids in plain]
    if not any((counts == 1).any() for counts in sizes):
        return panel, Tally()

    def single_rows() -> Iterator[list[Integers]]:
        for codes, weights in panel.codes(plain):
            if has_frequencies and weights is not None:
                codes = [levels[weights <= 1] for levels in codes]
            yield codes

    if len(sizes) > 1:
        sizes = without_singletons(sizes, single_rows())
    marks = [np.where(counts > 1, 0, -1).astype(np.int8) for counts in sizes]
    masks, dropped = Store[Integers](panel.effects[0].room), Tally()
    for codes, weights in panel.codes(plain):
        masks.append(mask := np.bitwise_or.reduce(list(map(np.take, marks, codes))))
        gone = np.ones(np.count_nonzero(mask)) if weights is None else weights[mask < 0]
        dropped += Tally(len(gone), weight=float(gone.sum()), log_weight=float(np.log(gone).sum()))
    kept = {ids: ids.only(masks) for ids in dict.fromkeys(panel.effects)}
    effects = list(map(kept.__getitem__, panel.effects))
    clusters = [ids.only(masks) for ids in panel.clusters]
    return replace(panel, effects=effects, clusters=clusters), dropped
