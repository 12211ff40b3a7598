"""The cross-products of each group's rows, as a sum over pieces of the data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import LevelKey
from lineal._design.tally import Tally
from lineal._errors import InputError
from lineal._machine import usable_memory
from lineal._native.codes import count_codes
from lineal._native.doubledouble import DD, Floats, Integers, Mask
from lineal._native.stacks import add_stacks, new_stack, record_half, record_places, stack_rows
from lineal._rows.ids import Ids, crossing
from lineal._rows.screen import Piece, any_of, gaps_in
from lineal._rows.total import Total
from lineal._rows.wide import is_finite, key_places, keys_of, wide_columns
from lineal._sources.batch import Coded, Level, batch_rows
from lineal._text import in_bytes

# The columns of `Stack.counts`. A faulty row has an infinite value or a negative weight.
ROWS, MISSING, WEIGHTLESS, FAULTY, LOG_WEIGHT, FORGOTTEN = COUNTS = range(6)
# Rows wait while their groups have fewer than this many each, up to that many rows.
_ROWS_A_GROUP, _WAITING_ROWS, _WAITING_GROUPS = 8, 2**21, 2**15


@dataclass(frozen=True, eq=False)
class Stack:
    """The columns are a summary's: the ones, the dense terms, the target, and then `keys`."""

    # For each column that makes the groups, its value in each. Some groups may have no counts.
    labels: tuple[Sequence[Level], ...]
    dense: int
    keys: tuple[LevelKey, ...]
    records: Floats
    counts: Floats
    # For each column that has gaps, each group's rows that were dropped for them.
    gaps: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.dense + len(self.keys)

    def matrix(self, group: int) -> DD:
        places, record = record_places(self.width), self.records[group]
        return DD(record[places], record[places + len(record) // 2])

    def entries(self, groups: Integers, first: int, second: int) -> Floats:
        return np.asarray(self.records[groups, record_places(self.width)[first, second]])

    def sums(self, groups: Integers, columns: Integers) -> DD:
        """A row for each group."""
        places, records = record_places(self.width)[0, columns], self.records
        return DD(*(records[np.ix_(groups, places + at)] for at in (0, record_half(self.width))))

    def faded(self, share: float) -> Stack:
        """With every row's weight times that share."""
        sums, counts = DD(*np.hsplit(self.records, 2)) * share, self.counts.copy()
        counts[:, FORGOTTEN] = counts[:, ROWS] - share * (counts[:, ROWS] - counts[:, FORGOTTEN])
        counts[:, LOG_WEIGHT] *= share
        return replace(self, records=np.hstack([sums.hi, sums.lo]), counts=counts)

    def with_keys(self, keys: tuple[LevelKey, ...]) -> Floats:
        """Its records, with zeros for the keys that it lacks."""
        if keys == self.keys:
            return self.records
        position = {key: at for at, key in enumerate(keys, start=self.dense)}
        moved, width = (
            [*range(self.dense), *map(position.__getitem__, self.keys)],
            self.dense + len(keys),
        )
        records, own = _new_records(len(self.records), width), record_places(self.width).ravel()
        places = record_places(width)[np.ix_(moved, moved)].ravel()
        records[:, places] = self.records[:, own]
        records[:, places + record_half(width)] = self.records[:, own + record_half(self.width)]
        return records


class _Unused(NamedTuple):
    """Rows that only count: as missing, as faulty, or as showing that their group exists."""

    ids: Sequence[Coded]
    counts: Floats
    gaps: Mapping[str, Mask]


@dataclass(frozen=True)
class Stacking:
    """A stack's pieces. Rows are smaller than records, so they wait until they are many."""

    dense: int
    stacks: tuple[Stack, ...] = ()
    blocks: tuple[Block, ...] = ()
    unused: tuple[_Unused, ...] = ()

    def __add__(self, later: Stacking) -> Stacking:
        both = Stacking(
            self.dense,
            self.stacks + later.stacks,
            self.blocks + later.blocks,
            self.unused + later.unused,
        )
        sizes = [len(stack.counts) for stack in both.stacks] or [0]
        rows = sum(block.rows for block in both.blocks) + sum(
            len(own.counts) for own in both.unused
        )
        is_due = sum(sizes) > max(_WAITING_GROUPS, 3 * max(sizes)) or len(sizes) > 64
        is_due |= rows > max(_WAITING_ROWS, _ROWS_A_GROUP * max(sizes))
        return Stacking(self.dense, (both.stacked(),)) if is_due else both

    def __reduce__(self) -> tuple[Any, ...]:
        """Rows stay with the worker that read them."""
        return Stacking, (self.dense, (self.stacked(),))

    def stacked(self) -> Stack:
        if len(self.stacks) == 1 and not (self.blocks or self.unused):
            return self.stacks[0]
        used = [np.flatnonzero(stack.counts.any(axis=1)) for stack in self.stacks]
        chunks = [
            *(
                [Coded(rows, own) for own in stack.labels]
                for stack, rows in zip(self.stacks, used, strict=True)
            ),
            *(list(block.ids.values()) for block in self.blocks),
            *(own.ids for own in self.unused),
        ]
        ids = crossing(Ids.of(column.__iter__, math.inf) for column in zip(*chunks, strict=True))
        keys = tuple(
            dict.fromkeys(chain(*(s.keys for s in self.stacks), *map(keys_of, self.blocks)))
        )
        records, counts = (
            _new_records(ids.size, self.dense + len(keys)),
            np.zeros((ids.size, len(COUNTS))),
        )
        codes, gaps = iter(ids.codes), defaultdict[str, Floats](partial(np.zeros, ids.size))
        for stack, rows, own in zip(self.stacks, used, codes, strict=False):
            add_stacks(records, own, stack.with_keys(keys), rows)
            counts[own] += stack.counts[rows]
            for name, dropped in stack.gaps.items():
                gaps[name][own] += dropped[rows]
        for block, own in zip(self.blocks, codes, strict=False):
            add_block(records, block, own, keys)
            counts[:, ROWS] += count_codes(own, ids.size) if chunks[1:] else ids.counts
            if block.weights is not None:
                counts[:, LOG_WEIGHT] += np.bincount(own, np.log(block.weights), ids.size)
        for unused, own in zip(self.unused, codes, strict=True):
            np.add.at(counts, own, unused.counts)
            for name, is_missing in unused.gaps.items():
                np.add.at(gaps[name], own[is_missing], 1)
        return Stack(ids.labels, self.dense, keys, records, counts, dict(gaps))


def add_block(records: Floats, block: Block, codes: Integers, keys: Sequence[LevelKey]) -> None:
    places = key_places(block, keys)
    step = batch_rows(block.width + len(keys)) if keys or block.is_sparse else block.rows
    for start in range(0, block.rows, step):
        some = block.take(rows := slice(start, start + step))
        stack_rows(records, wide_columns(some, places, len(keys)), codes[rows], some.weights)


def stacking_of(piece: Piece) -> Total[Stacking]:
    """Clean rows are not screened: the sums show a NaN at no cost."""
    dense = len(piece.design.dense_terms) + 2
    if piece.batch.rows and piece.looks_complete and (found := _of_block(dense, _block(piece))):
        return piece.remarks() + Total(found, piece.tally())
    sound, is_faulty = without_faults(piece)
    rows, dropped = Piece(piece.design, piece.batch.take(sound)).usable()
    complete, value = piece.take(sound[rows]), Stacking(dense)
    if len(rows):
        value = Stacking(dense, blocks=(_block(complete),))
        value = Stacking(dense, (value.stacked(),)) if _is_dense(value.blocks[0]) else value
    ids = [piece.batch[column] for column in piece.design.by]
    is_unused = ~any_of((own.codes < 0 for own in ids), piece.batch.rows)
    is_unused[sound[rows]] = False
    if len(unused := np.flatnonzero(is_unused)):
        counts, weights = np.zeros((len(unused), len(COUNTS))), piece.design.weights
        is_weightless = piece.batch[weights][unused] == 0 if weights else False
        counts[:, FAULTY], counts[:, WEIGHTLESS] = is_faulty[unused], is_weightless
        counts[:, MISSING] = ~counts.any(axis=1)
        design, factors = piece.design, [*piece.design.targets, *piece.design.derived]
        missing = piece.batch.take(unused[is_missing := counts[:, MISSING] > 0])
        gaps = {}
        for name, rows_with in gaps_in(
            missing, design.needed(design.fields), factors, np.ones(missing.rows, bool)
        ).items():
            gaps[name] = np.zeros(len(unused), bool)
            gaps[name][is_missing] = rows_with
        value = replace(value, unused=(_Unused([own[unused] for own in ids], counts, gaps),))
    tally = dropped + (complete.tally() if len(rows) else Tally())
    is_empty = not (value.stacks or value.blocks or value.unused)
    return piece.remarks() + Total(None if is_empty else value, tally)


def without_faults(piece: Piece) -> tuple[Integers, Mask]:
    """The rows that have no infinite value or negative weight, and a mask of those that have."""
    design, batch = piece.design, piece.batch
    made = (factor.field for factor in (*design.targets, *design.derived) if factor.expression)
    read, derived = (
        [batch[column] for column in fields if not isinstance(batch[column], Coded)]
        for fields in (design.fields, made)
    )
    has_gap = any_of((own != own for own in read), batch.rows)
    is_faulty = (
        any_of(map(np.isinf, read), batch.rows)
        | any_of(map(np.isinf, derived), batch.rows) & ~has_gap
    )
    if design.weights:
        is_faulty = (is_faulty & (batch[design.weights] != 0)) | (batch[design.weights] < 0)
    return np.flatnonzero(~is_faulty), is_faulty


def _block(piece: Piece) -> Block:
    block = piece.block
    return replace(
        block, clusters=None, ids={column: block.ids[column] for column in piece.design.by}
    )


def _is_dense(block: Block) -> bool:
    return math.prod(len(own.levels) for own in block.ids.values()) * _ROWS_A_GROUP <= block.rows


def _of_block(dense: int, block: Block) -> Stacking | None:
    """None if it holds NaN or infinity."""
    waiting = Stacking(dense, blocks=(block,))
    if not _is_dense(block):
        return waiting if is_finite(block) else None
    stack = waiting.stacked()
    return Stacking(dense, (stack,)) if math.isfinite(stack.records.sum()) else None


def _new_records(count: int, width: int) -> Floats:
    if (needed := 16 * count * record_half(width)) > usable_memory() / 2:
        raise InputError(
            f"{count:,} groups of {width - 2:,} terms and levels need {in_bytes(2 * needed)} of "
            f"memory, and there is {in_bytes(usable_memory())}. Use fewer of either."
        )
    return new_stack(count, width)
