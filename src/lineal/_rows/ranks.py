"""Exact order statistics in bounded memory: count coarsely, then look closer where they lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import Floats, Integers

# The most cells of a first count, which every piece fills, and of a closer one.
FIRST_CELLS, CLOSER_CELLS = 2**12, 2**16
_MAGNITUDE, _INFINITY = np.int64(2**63 - 1), 0x7FF << 52


def _ordered(bits: Integers) -> Integers:
    """Turn the bits of floats into integers of the same order, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@dataclass(frozen=True)
class Counts:
    """A histogram. The values in a cell have the same ordered bits but for the last `shift`."""

    cells: Integers
    counts: Integers
    shift: int
    limit: int

    @staticmethod
    def of(values: Floats, limit: int) -> Counts:
        keys = np.sort(_ordered((values + 0.0).view(np.int64)))
        return Counts._pooled(keys, None, 0, limit)

    def __add__(self, other: Counts) -> Counts:
        shift = max(self.shift, other.shift)
        cells = np.concatenate([side.cells >> (shift - side.shift) for side in (self, other)])
        order = np.argsort(cells, kind="stable")
        counts = np.append(self.counts, other.counts)[order]
        return Counts._pooled(cells[order], counts, shift, self.limit)

    @staticmethod
    def _pooled(cells: Integers, counts: Integers | None, shift: int, limit: int) -> Counts:
        changes, more = (cells[1:] ^ cells[:-1]).view(np.uint64), 0
        if np.count_nonzero(changes) >= limit:
            more = int(np.partition(changes, -limit)[-limit]).bit_length()
        starts = np.flatnonzero(np.append(True, changes >> np.uint64(more)))[: len(cells)]
        if counts is None or not len(cells):
            counts = np.diff(starts, append=len(cells))
        else:
            counts = np.add.reduceat(counts, starts)
        return Counts(cells[starts] >> more, counts, shift + more, limit)

    def locate(self, rank: int) -> tuple[ValueRange, int]:
        """Return the cell that holds a rank, counted from 0, and the rank within that cell."""
        at = int(np.searchsorted(below := np.cumsum(self.counts), rank, "right"))
        first = int(self.cells[at]) << self.shift
        keys = np.array([first, first + 2**self.shift - 1], np.int64).clip(~_INFINITY, _INFINITY)
        ends = _ordered(keys).view(np.float64)
        return ValueRange(*ends.tolist()), rank - int(below[at] - self.counts[at])


class ValueRange(NamedTuple):
    low: float
    high: float

    def of(self, values: Floats) -> Floats:
        # A cell that ends at -0.0 does not hold zero, which is counted as +0.0.
        below = values < 0 if self.high == 0 and np.signbit(self.high) else values <= self.high
        return values[(values >= self.low) & below]


def at_ranks(
    first: Counts, ranks: Iterable[int], closer: Callable[[Sequence[ValueRange]], Sequence[Counts]]
) -> dict[int, float]:
    """Return the value at each rank. `closer` makes a pass that counts each span's values."""
    places = {rank: first.locate(rank) for rank in ranks}
    while spans := list({span: None for span, _ in places.values() if span.low < span.high}):
        counts = dict(zip(spans, closer(spans), strict=True))
        places = {
            rank: counts[span].locate(within) if span in counts else (span, within)
            for rank, (span, within) in places.items()
        }
    return {rank: span.low for rank, (span, _) in places.items()}
