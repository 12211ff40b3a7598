"""Rows that are kept with their effects and clusters numbered, for passes that sweep them.

Here every level of a term has a dense column. The columns are a summary's: the ones, the dense
terms, the target, and then `keys`. Swept rows and tables have the ones last instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._design.design import Design, categories_of
from lineal._engines.threads import blas_threads, side_by_side
from lineal._machine import require_room_for
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.effects import new_table, sweep_rows
from lineal._rows.ids import Ids, crossing
from lineal._rows.rows import Rows, room_for
from lineal._rows.total import NOTHING, Reducer, T, Total
from lineal._rows.wide import is_finite, key_places, keys_of, wide_columns
from lineal._sources.batch import Coded, Field
from lineal._store import Store

# The share of the rows' room in memory that each list of codes has.
_CODES_SHARE = 1 / 8
# Threads add to separate tables while those take no more than this together.
_TABLE_BYTES = 3 * 2**28
_RUN_VALUES, _SAMPLE_ROWS = 2**19, 63


class Run(NamedTuple):
    """Some rows of one chunk."""

    chunk: int
    rows: slice
    # Less the shift and the effects. It is written again for the next run.
    values: Floats
    weights: Floats | None

    @property
    def block(self) -> Block:
        """The rows as a block with no coded terms, whose last column passes for the target."""
        return Block(self.values[:, :-2], [], [self.values[:, -2]], [], self.weights, None, None)


@dataclass(frozen=True, eq=False)
class Panel:
    blocks: Store[Block]
    keys: tuple[LevelKey, ...]
    shift: Floats
    effects: Sequence[Ids]
    clusters: Sequence[Ids]
    rows: int
    units: Ids | None = None
    threads: int = 1
    room: float = math.inf

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def slopes(self) -> int:
        """How many of the last effects are slopes."""
        return len(self.blocks[0].slopes)

    @staticmethod
    def read(rows: Rows, *, is_again: bool = False) -> tuple[Panel, Total[None]]:
        """Return the usable rows, and their tally."""
        source, total, keys = rows.source, NOTHING, dict[LevelKey, None]()
        room = room_for(source)
        blocks = Store[Block](room)
        ids = {field: Store[Coded](room * _CODES_SHARE) for field in rows.design.id_fields}
        for more in rows.each(Reducer(_if_finite, _if_finite), is_again=is_again):
            total += replace(more, value=None)
            for block in more.value or ():
                keys |= dict.fromkeys(keys_of(block))
                require_room_for(block.width + len(keys), "", matrices=24)
                blocks.append(replace(block, clusters=None, ids={}))
                for field, store in ids.items():
                    store.append(block.ids[field])
        total = total.judged()
        if not total.tally.rows:
            raise rows.no_rows(total.tally)
        if source.files:
            import pyarrow as pa

            pa.default_memory_pool().release_unused()
        numbered = {f: Ids.of(ids.pop(f).__iter__, room * _CODES_SHARE) for f in list(ids)}
        panel = Panel._of(rows.design, blocks, tuple(keys), numbered, total.tally.rows)
        return replace(panel, threads=rows.engine.threads, room=room), total

    @staticmethod
    def of_block(design: Design, block: Block) -> Panel | None:
        """Return a block as a panel, or None if it holds NaN or infinity."""
        if not _if_finite(block):
            return None
        ids = {f: Ids.of([coded].__iter__, math.inf) for f, coded in block.ids.items()}
        keys = tuple(dict.fromkeys(keys_of(block)))
        require_room_for(block.width + len(keys), "", matrices=24)
        return Panel._of(design, Store(math.inf, [block]), keys, ids, block.rows)

    @staticmethod
    def _of(
        design: Design,
        blocks: Store[Block],
        keys: tuple[LevelKey, ...],
        ids: dict[Field, Ids],
        rows: int,
    ) -> Panel:
        first = blocks[0]
        sample = np.sort(first.dense(slice(None, None, first.rows // _SAMPLE_ROWS + 1)))
        shift = np.pad(sample[1:, sample.shape[1] // 2], (1, len(keys)))
        # Only an effect can take up a shift.
        shift *= len(first.slopes) < max(len(design.absorbed), 1)
        crossed = cache(lambda factors: crossing(ids[factor.field] for factor in factors))
        effects = [crossed(categories_of(term)) for term in design.absorbed]
        clusters = [ids[field] for field in design.clusters]
        return Panel(blocks, keys, shift, effects, clusters, rows, design.unit and ids[design.unit])

    def where(self, masks: Iterable[Mask]) -> Panel:
        """Return the rows that a mask for each chunk chooses. Levels keep their numbers."""
        chosen = {at: np.flatnonzero(mask) for at, mask in enumerate(masks) if mask.any()}

        @cache
        def taken(ids: Ids) -> Ids:
            codes = Store(ids.room, (ids.codes[at][rows] for at, rows in chosen.items()))
            return Ids(ids.labels, codes, ids.room)

        return replace(
            self,
            blocks=Store(self.room, (self.blocks[at].take(rows) for at, rows in chosen.items())),
            effects=list(map(taken, self.effects)),
            clusters=list(map(taken, self.clusters)),
            rows=sum(map(len, chosen.values())),
            units=self.units and taken(self.units),
        )

    def codes(self, effects: Sequence[Ids]) -> Iterator[tuple[list[Integers], Floats | None]]:
        """Yield each chunk's codes for those effects, and its weights."""
        is_weighted = self.blocks[0].weights is not None
        for at in range(len(self.blocks)):
            weights = self.blocks[at].weights if is_weighted else None
            yield [ids.codes[at] for ids in effects], weights

    def shared(self, work: Callable[[range], T], table_bytes: int = 0) -> list[T]:
        """Give each thread a range of chunks, and return the results in order."""
        count = min(self.threads, len(self.blocks), max(_TABLE_BYTES // max(table_bytes, 1), 1))
        edges = [len(self.blocks) * at // count for at in range(count + 1)]

        def quietly(chunks: range) -> T:
            with np.errstate(all="ignore"):
                return work(chunks)

        with blas_threads(1):
            return side_by_side(quietly, list(map(range, edges, edges[1:])))

    def swept(
        self,
        chunks: range,
        tables: Sequence[Floats] = (),
        sums: Sequence[Floats] = (),
        squares: Floats | None = None,
    ) -> Iterator[Run]:
        """Yield the rows less each effect's table. Each effect's `sums` gain the weighted rows.

        If `squares` is to gain their weighted squares, no rows are yielded.
        """
        step = max(_RUN_VALUES // self.width, 1024)
        out = new_table(min(step, self.rows), self.width, np.empty)
        for at in chunks:
            block, codes = self.blocks[at], [ids.codes[at] for ids in self.effects]
            places = key_places(block, self.keys)
            for start in range(0, block.rows, step):
                some = block.take(rows := slice(start, start + step))
                columns, values = wide_columns(some, places, len(self.keys)), out[: some.rows]
                levels = [one[rows] for one in codes]
                kept = values if squares is None else None
                results = some.weights, kept, squares, some.slopes if levels else ()
                sweep_rows(columns, self.shift, levels, tables, sums, *results)
                if squares is None:
                    yield Run(at, rows, values[:, : self.width], some.weights)


def added_tables(shares: Sequence[Sequence[Floats]]) -> list[Floats]:
    """Add the threads' tables into those of the first, and return them."""
    for later in shares[1:]:
        for total, more in zip(shares[0], later, strict=True):
            total += more
    return list(shares[0])


def _if_finite(block: Block) -> list[Block] | None:
    return [block] if is_finite(block) else None
