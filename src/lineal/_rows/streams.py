"""The rows as a solver saw them, once more: read again from their source, or from a panel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from operator import add
from typing import TypeAlias

import numpy as np

from lineal._cached import cached_property
from lineal._design.block import Block
from lineal._native.doubledouble import Floats
from lineal._rows.cells import CellRecords
from lineal._rows.ids import Ids, crossing
from lineal._rows.panel import Panel
from lineal._rows.rows import Rows, is_in_memory
from lineal._rows.total import Reducer, T, Total
from lineal._sources.batch import Coded, Field
from lineal._sources.levels import taken

# The ids that a panel's blocks may carry.
CELLS, UNITS = Field("(cell)", "code"), Field("(unit)", "code")


@dataclass(frozen=True)
class Reread:
    """A further pass over a source, on any engine. `first` tells whether the rows have changed."""

    rows: Rows
    first: Total[None]

    def add_up(self, reducer: Reducer[T], sum_bytes: int = 0) -> T:
        """Return the sum over all the blocks. `sum_bytes` is the size of a sum, if it is large."""
        # A large sum for each thread would take longer than rows that lie in memory.
        is_alone = bool(sum_bytes and reducer.copies_nothing and is_in_memory(self.rows.source))
        return self.rows.add_up_again(reducer, self.first, shares=int(is_alone))


@dataclass(frozen=True)
class PanelStream:
    """A panel's rows less its shift and any effects, with a dense column for every level."""

    panel: Panel
    cluster_fields: Sequence[Field]
    tables: Sequence[Floats] = ()
    # How far the sweep may have left a column off, as a share of it.
    error: float = 0.0
    # The clusters that the blocks carry.
    clusters: Ids | None = None
    # One effect's columns, with the panel that has its singletons too: later rows may join them.
    joinable: tuple[Sequence[Field], Panel] | None = None
    # The cells that the blocks carry among their ids.
    cells: Ids | None = None
    # Those of the cells that `cells_within` gives, if the sweep has made them, about zero.
    records: CellRecords | None = None
    # Whether the blocks carry their times, places and strata.
    is_labelled: bool = False
    _crossings: dict[tuple[Field, ...], Ids] = field(default_factory=dict)

    def without_dropped(self) -> "PanelStream":
        kept = self.panel.where(codes >= 0 for codes in self.panel.effects[0].codes)
        return replace(self, panel=kept, _crossings={})

    def clustered_by(self, fields: Sequence[Field]) -> "PanelStream":
        if (key := tuple(fields)) not in self._crossings:
            ways = dict(zip(self.cluster_fields, self.panel.clusters, strict=True))
            self._crossings[key] = crossing(map(ways.__getitem__, fields))
        return replace(self, clusters=self._crossings[key])

    def cells_within(self, most: int) -> tuple[tuple[Field, ...], Ids] | None:
        """Return the clusters crossed, and by a joinable effect too, as far as they are so few."""
        if max(ids.size for ids in self.panel.clusters) > most:
            return None
        if self.joinable and (effect := self.joinable[1].effects[0]).size <= most:
            columns, whole = self.joinable
            holders = [effect.within(ids) for ids in whole.clusters]
            fields = (*self.cluster_fields, *columns)
            if len(nested := [one for one in holders if one is not None]) == len(holders):
                pairs = zip(whole.clusters, nested, strict=True)
                labels = (taken(ids.labels[0], holder.clip(0)) for ids, holder in pairs)
                return fields, replace(effect, labels=(*labels, *effect.labels))
            if whole.rows <= most:
                return fields, crossing([*whole.clusters, effect])
        cells = self.clustered_by(self.cluster_fields).clusters
        return (tuple(self.cluster_fields), cells) if cells and cells.size <= most else None

    @cached_property
    def _has_slopes(self) -> bool:
        return bool(self.panel.slopes)

    @cached_property
    def _levels(self) -> range:
        return range(self.clusters.size if self.clusters else 0)

    def add_up(self, reducer: Reducer[T], sum_bytes: int = 0) -> T:
        def work(chunks: range) -> T | None:
            total = None
            for block in self.blocks(chunks):
                if total is not None and reducer.into:
                    total = reducer.into(total, block)
                    continue
                more = reducer.in_place(block) if reducer.in_place else None
                more = reducer.on_small(block) if more is None else more
                total = more if total is None else total if more is None else add(total, more)
            return total

        sums = [total for total in self.panel.shared(work, sum_bytes) if total is not None]
        return reduce(add, sums)

    def unswept(self, block: Block, column: int) -> Floats:
        """Return a column of one of its blocks as it was read."""
        pairs = zip(self.tables, block.effects, block.effect_values, strict=True)
        parts = (table[codes, column - 1] * values for table, codes, values in pairs)
        return np.asarray(block.column(column) + sum(parts) + self.panel.shift[column])

    def blocks(self, chunks: range) -> Iterator[Block]:
        """Yield blocks that share one buffer, so each is good only until the next."""
        for chunk, runs in groupby(self.panel.swept(chunks, self.tables), lambda run: run.chunk):
            effects = [ids.codes[chunk] for ids in self.panel.effects]
            clusters = Coded(self.clusters.codes[chunk], self._levels) if self.clusters else None
            cells, units = (
                Coded(ids.codes[chunk], range(ids.size)) if ids else None
                for ids in (self.cells, self.panel.units)
            )
            slopes = self.panel.blocks[chunk].slopes if self._has_slopes else ()
            labels = vars(self.panel.blocks[chunk]) if self.is_labelled else {}
            labels = {
                k: labels[k] for k in ("times", "places", "strata") if labels.get(k) is not None
            }
            for run in runs:
                codes = [codes[run.rows] for codes in effects]
                ids = {} if cells is None else {CELLS: cells[run.rows]}
                yield replace(
                    run.block,
                    clusters=clusters and clusters[run.rows],
                    ids=ids | ({} if units is None else {UNITS: units[run.rows]}),
                    effects=codes,
                    slopes=[values[run.rows] for values in slopes],
                    **{name: values[run.rows] for name, values in labels.items()},
                )


Stream: TypeAlias = Reread | PanelStream
