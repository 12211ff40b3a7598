"""Exact order statistics in bounded memory: count coarsely, then look closer where they lie."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, floor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lineal._native.doubledouble import Floats, Integers
from lineal._rows.rows import Rows, changed
from lineal._rows.screen import Piece
from lineal._rows.total import added_in_pairs

# The most cells of a first count, which every piece fills, and of a closer one.
FIRST_CELLS, CLOSER_CELLS, _ALL_CELLS = 2**12, 2**16, 2**22
_Key = TypeVar("_Key", bound=Hashable)
_MAGNITUDE, _INFINITY = np.int64(2**63 - 1), 0x7FF << 52


def _ordered(bits: Integers) -> Integers:
    """Turn the bits of floats into integers of the same order, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@dataclass(frozen=True)
class Counts:
    """A histogram. The values in a cell have the same ordered bits but for the last `shift`."""

    cells: Integers
    counts: Integers | Floats
    shift: int
    limit: int

    @staticmethod
    def of(values: Floats, limit: int, weights: Floats | None = None) -> Counts:
        keys = _ordered((values + 0.0).view(np.int64))
        if weights is None:
            return Counts._pooled(np.sort(keys), None, 0, limit)
        order = np.argsort(keys)
        return Counts._pooled(keys[order], weights[order], 0, limit)

    def __add__(self, other: Counts) -> Counts:
        shift = max(self.shift, other.shift)
        cells = np.concatenate([side.cells >> (shift - side.shift) for side in (self, other)])
        order = np.argsort(cells, kind="stable")
        counts: Any = np.append(self.counts, other.counts)[order]
        return Counts._pooled(cells[order], counts, shift, self.limit)

    @staticmethod
    def _pooled(
        cells: Integers, counts: Integers | Floats | None, shift: int, limit: int
    ) -> Counts:
        changes, more = (cells[1:] ^ cells[:-1]).view(np.uint64), 0
        if np.count_nonzero(changes) >= limit:
            more = int(np.partition(changes, -limit)[-limit]).bit_length()
        starts = np.flatnonzero(np.append(True, changes >> np.uint64(more)))[: len(cells)]
        if counts is None or not len(cells):
            counts = np.diff(starts, append=len(cells))
        else:
            counts = np.add.reduceat(counts, starts)
        return Counts(cells[starts] >> more, counts, shift + more, limit)

    def locate(self, rank: float) -> tuple[ValueRange, float]:
        """Return the cell that holds a rank, counted from 0, and the rank within that cell."""
        at = int(np.searchsorted(below := np.cumsum(self.counts), rank, "right"))
        first = int(self.cells[at]) << self.shift
        keys = np.array([first, first + 2**self.shift - 1], np.int64).clip(~_INFINITY, _INFINITY)
        ends = _ordered(keys).view(np.float64)
        return ValueRange(*ends.tolist()), rank - float(below[at] - self.counts[at])


@dataclass(frozen=True)
class Spread:
    """Some values' moments, their ends, and a first count for their quantiles."""

    count: int
    mean: float
    squares: float
    low: float
    high: float
    counts: Counts

    @staticmethod
    def of(values: Floats, *, has_counts: bool = True) -> Spread:
        mean = float(values.mean()) if len(values) else 0.0
        ends = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        counts = Counts.of(values if has_counts else values[:0], FIRST_CELLS)
        return Spread(len(values), mean, float(np.sum((values - mean) ** 2)), *ends, counts)

    def __add__(self, other: Spread) -> Spread:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap * gap * share * self.count
        ends = min(self.low, other.low), max(self.high, other.high)
        return Spread(count, self.mean + gap * share, squares, *ends, self.counts + other.counts)


class ValueRange(NamedTuple):
    low: float
    high: float

    def of(self, values: Floats) -> Floats:
        # A cell that ends at -0.0 does not hold zero, which is counted as +0.0.
        below = values < 0 if self.high == 0 and np.signbit(self.high) else values <= self.high
        return values[(values >= self.low) & below]


def quantiles_of(
    rows: Rows,
    read: Callable[[Piece], Mapping[_Key, Floats]],
    first: Mapping[_Key, Counts],
    shares: Sequence[float],
) -> dict[_Key, list[float]]:
    """Return R's type 7 quantiles of each of the values that `read` gives, and `first` counts."""
    places = {key: [(one.counts.sum() - 1) * s for s in shares] for key, one in first.items()}
    ranks = {(key, end(at)) for key in places for at in places[key] for end in (floor, ceil)}
    try:
        values = at_ranks(
            first,
            ranks,
            lambda spans: rows.reduce(partial(_closer, read, spans), added_in_pairs) or [],
        )
    except LookupError:
        raise changed(rows.source.name) from None

    def between(key: _Key, at: float) -> float:
        a, b = (values[key, end(at)] for end in (floor, ceil))
        return a if a == b else float((1 - at % 1) * a + at % 1 * b)

    return {key: [between(key, at) for at in some] for key, some in places.items()}


def at_ranks(
    first: Mapping[_Key, Counts],
    ranks: Iterable[tuple[_Key, float]],
    closer: Callable[[Sequence[tuple[_Key, ValueRange]]], Sequence[Counts]],
) -> dict[tuple[_Key, float], float]:
    """Return the value at each rank. `closer` makes a pass that counts each span's values."""
    sought = {(key, rank): first[key].locate(rank) for key, rank in ranks}
    while spans := [*{(key, s): 0 for (key, _), (s, _) in sought.items() if s.low < s.high}]:
        counts = dict(zip(spans, closer(spans), strict=False))
        sought = {
            (key, rank): counts[key, span].locate(at) if span.low < span.high else (span, at)
            for (key, rank), (span, at) in sought.items()
        }
    return {place: span.low for place, (span, _) in sought.items()}


def _closer(
    read: Callable[[Piece], Mapping[_Key, Floats]],
    spans: Sequence[tuple[_Key, ValueRange]],
    piece: Piece,
) -> list[Counts]:
    values, limit = read(piece), max(min(CLOSER_CELLS, _ALL_CELLS // len(spans)), FIRST_CELLS // 4)
    return [Counts.of(span.of(values.get(key, np.empty(0))), limit) for key, span in spans]
