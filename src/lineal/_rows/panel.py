"""Rows that are kept with their effects and clusters numbered, for passes that sweep them.

Here every level of a term has a dense column. The columns are a summary's: the ones, the dense
terms, the target, and then `keys`. Swept rows and tables have the ones last instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._design.design import Design
from lineal._engines.threads import blas_threads, side_by_side
from lineal._machine import require_room_for, usable_memory
from lineal._native.doubledouble import Floats, Integers
from lineal._native.effects import new_table, sweep_rows
from lineal._problem.problem import Problem
from lineal._rows.ids import Ids, crossing
from lineal._rows.total import NOTHING, Reducer
from lineal._rows.wide import is_finite, key_places, keys_of, wide_columns
from lineal._sources.batch import Coded, Field
from lineal._store import Store

T = TypeVar("T")

# The bytes of a file's rows that stay in memory, and the share of that for each list of codes.
KEPT_BYTES, _CODES_SHARE = 2**28, 1 / 8
# Threads each add to tables of their own while those take no more than this together.
_TABLE_BYTES = 3 * 2**28
_RUN_VALUES, _SAMPLE_ROWS = 2**19, 63


class Run(NamedTuple):
    """Some rows of one chunk."""

    chunk: int
    rows: slice
    # Less the shift and the effects. It is written again for the next run.
    values: Floats
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class Panel:
    blocks: Store[Block]
    keys: tuple[LevelKey, ...]
    shift: Floats
    effects: Sequence[Ids]
    clusters: Sequence[Ids]
    rows: int
    threads: int = 1
    room: float = math.inf

    @property
    def width(self) -> int:
        return len(self.shift)

    @staticmethod
    def read(data: Problem) -> Panel:
        source, total, keys = data.source, NOTHING, dict[LevelKey, None]()
        is_held = source.size is not None and source.size == source.rows and not source.files
        room = math.inf if is_held and not source.is_distributed else KEPT_BYTES
        room = min(room, usable_memory() / 16) if room < math.inf else room
        blocks = Store[Block](room)
        ids = {field: Store[Coded](room * _CODES_SHARE) for field in data.design.id_fields}
        for more in data.each(Reducer(_if_finite, _if_finite)):
            total += replace(more, value=None)
            for block in more.value or ():
                keys |= dict.fromkeys(keys_of(block))
                require_room_for(block.width + len(keys), "", matrices=24)
                blocks.append(replace(block, clusters=None, ids={}))
                for field, shelf in ids.items():
                    shelf.append(block.ids[field])
        data.reading = total.judged()
        if not total.tally.rows:
            raise data.no_rows(total.tally)
        if source.files:
            import pyarrow as pa

            pa.default_memory_pool().release_unused()
        numbered = {f: Ids.of(ids.pop(f).__iter__, room * _CODES_SHARE) for f in list(ids)}
        panel = Panel._of(data.design, blocks, tuple(keys), numbered, total.tally.rows)
        return replace(panel, threads=data.engine.threads, room=room)

    @staticmethod
    def of_block(design: Design, block: Block) -> Panel | None:
        """None if it holds NaN or infinity."""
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
        effects = [crossing(ids[factor.field] for factor in term) for term in design.absorbed]
        return Panel(blocks, keys, shift, effects, [ids[f] for f in design.clusters], rows)

    def codes(self, effects: Sequence[Ids]) -> Iterator[tuple[list[Integers], Floats | None]]:
        """For each chunk, with its weights."""
        is_weighted = self.blocks[0].weights is not None
        for at in range(len(self.blocks)):
            weights = self.blocks[at].weights if is_weighted else None
            yield [ids.codes[at] for ids in effects], weights

    def shared(self, work: Callable[[range], T], table_bytes: int = 0) -> list[T]:
        """The result of each thread's range of chunks, in order."""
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
        wants_rows: bool = True,
    ) -> Iterator[Run]:
        """Less each effect's table. Each effect's `sums` gain the weighted rows."""
        step = max(_RUN_VALUES // self.width, 1024)
        out = new_table(min(step, self.rows), self.width, np.empty)
        for at in chunks:
            block, codes = self.blocks[at], [ids.codes[at] for ids in self.effects]
            places = key_places(block, self.keys)
            for start in range(0, block.rows, step):
                some = block.take(rows := slice(start, start + step))
                columns, values = wide_columns(some, places, len(self.keys)), out[: some.rows]
                own = [one[rows] for one in codes]
                kept = values if wants_rows else None
                sweep_rows(columns, self.shift, own, tables, sums, some.weights, kept)
                if wants_rows:
                    yield Run(at, rows, values[:, : self.width], some.weights)


def added_tables(shares: Sequence[Sequence[Floats]]) -> list[Floats]:
    """Into the first share's."""
    for later in shares[1:]:
        for total, more in zip(shares[0], later, strict=True):
            total += more
    return list(shares[0])


def _if_finite(block: Block) -> list[Block] | None:
    return [block] if is_finite(block) else None
