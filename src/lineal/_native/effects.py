"""Passes over rows with absorbed effects. A table has a row for each level, in whole vectors."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal._native.dense import TILE_ROWS, Columns
from lineal._native.doubledouble import Floats, Integers
from lineal._native.library import address, all_below, core, floats, plain, run

VECTOR = 8


def new_table(rows: int, width: int, make: Any = np.zeros) -> Floats:
    """Each vector is one cache line."""
    pitch = -(-width // VECTOR) * VECTOR
    values = make(rows * pitch + VECTOR)
    start = -address(values) // 8 % VECTOR
    return np.asarray(values[start : start + rows * pitch].reshape(rows, pitch))


def sweep_rows(
    columns: Columns,
    shift: Floats,
    codes: Sequence[Integers],
    tables: Sequence[Floats] = (),
    sums: Sequence[Floats] = (),
    weights: Floats | None = None,
    out: Floats | None = None,
) -> None:
    """out = columns − shift − each effect's table at its codes, with the ones last.

    Each effect's `sums` gain those rows times their weights. A row whose codes are -1 gives zeros.
    """
    rows, pitch = columns.rows, -(-columns.width // VECTOR) * VECTOR
    codes, fields = [plain(own, np.int32) for own in codes], list[int]()
    for at, own in enumerate(codes):
        table, total = (given[at] if given else None for given in (tables, sums))
        height = min((len(given[at]) for given in (tables, sums) if given), default=2**31)
        if not all_below(own, height):
            _require_codes(own[codes[0] >= 0], height)
            _require_codes(own + 1, height + 1)
        fields += _codes(own, rows), floats(table, height, pitch)
        fields.append(floats(total, height, pitch, written=True))
    shift, scale = plain(shift), np.ones(columns.width)
    weights = None if weights is None else plain(weights)
    arguments = (
        *(columns.layout, floats(shift, columns.width), address(scale), _packed(fields)),
        *(len(codes), floats(weights, rows), floats(out, rows, pitch, written=True), pitch),
    )
    run(core().sweep_rows, arguments, rows, pitch * (2 + len(codes)), TILE_ROWS)


@dataclass(frozen=True)
class Band:
    """The rows of some levels of one effect, sorted by that level, which is their group."""

    first: int
    starts: Integers
    # A column for each other effect. Their levels are numbered as one, below `size`.
    levels: Integers
    weights: Floats | None
    size: int

    @staticmethod
    def of(
        first: int, sizes: Integers, offsets: Integers, chunks: Any, is_weighted: bool
    ) -> "Band":
        """`sizes` are the groups' rows. `chunks` yields each effect's codes, and the weights."""
        starts, others = np.append(0, np.cumsum(sizes)), len(offsets) - 1
        places, levels = starts[:-1].copy(), np.empty((starts[-1], others), np.int32)
        weights, offsets = np.empty(starts[-1]) if is_weighted else None, plain(offsets, np.int64)
        for (groups, *codes), own in chunks:
            rows, own = len(groups), plain(own) if is_weighted else None
            arguments = (
                *(_codes(groups, rows), first, len(sizes), address(places)),
                *(_packed([_codes(one, rows) for one in codes]), address(offsets), others),
                *(floats(own, rows), address(levels), floats(weights, starts[-1])),
            )
            run(core().group_rows, arguments, rows, 20)
        _require_codes(levels.ravel(), int(offsets[-1]))
        return Band(first, starts, levels, weights, int(offsets[-1]))

    @property
    def groups(self) -> int:
        return len(self.starts) - 1

    def part(self, start: int, stop: int) -> "Band":
        starts = self.starts[start : stop + 1]
        rows = slice(starts[0], starts[-1])
        weights = None if self.weights is None else self.weights[rows]
        return Band(self.first + start, starts - starts[0], self.levels[rows], weights, self.size)

    def sweep(self, table: Floats | None, own: Floats | None, sums: Floats | None) -> None:
        """With p a row's sum in `table`: own −= the groups' means of p; sums += w · (p + own)."""
        pitch = next(given for given in (table, sums) if given is not None).shape[1]
        own = None if own is None else own[self.first : self.first + self.groups]
        if pitch % VECTOR:
            raise ValueError("A kernel needs tables of whole vectors.")
        given = floats(table, self.size, pitch), floats(own, self.groups, pitch, written=True)
        self._run(core().sweep_groups, *given, floats(sums, self.size, pitch, written=True), pitch)

    def add_diagonal(self, diagonal: Floats) -> None:
        held = np.zeros(self.size)
        self._run(core().add_group_diagonal, address(held), floats(diagonal, self.size))

    def tie(self, parents: Integers, seen: Any = None) -> Any:
        """Join levels that must be equal in a null vector. Gives the count of the rows that do not.

        With `seen`, a power of two of hashes, it gives those rows, less most that repeat others.
        """
        count = np.zeros(1, np.int64)
        rows = None if seen is None else np.empty(len(self.levels), np.int64)
        listing = (0, 0, 0) if seen is None else (address(rows), address(seen), len(seen))
        self._run(core().tie_levels, _codes(parents, self.size), address(count), *listing)
        return int(count[0]) if rows is None else rows[: count[0]]

    def _run(self, kernel: Any, *arguments: Any) -> None:
        rows, others = self.levels.shape
        fields = [address(self.starts), address(self.levels), floats(self.weights, rows), others]
        run(kernel, (_packed(fields), *arguments), self.groups, 10 * rows / self.groups + 1)


def without_singletons(sizes: Sequence[Integers], chunks: Any) -> list[Integers]:
    """Each effect's rows by level, once rows that are alone in a level are gone, repeatedly.

    `chunks` yields each effect's codes for the rows that may go.
    """
    offsets, left = np.cumsum([0, *map(len, sizes)]), np.concatenate(sizes).astype(np.int64)
    marks, waiting = np.zeros((len(left), len(sizes)), np.int32), np.empty(len(left), np.int32)
    for codes in chunks:
        for own, size in zip(codes, sizes, strict=True):
            _require_codes(own, len(size))
        places = _packed([_codes(own, len(codes[0])) for own in codes])
        arguments = places, address(offsets), len(sizes), address(marks)
        run(core().mark_rows, arguments, len(codes[0]), 30)
    alone = np.flatnonzero(left == 1)
    waiting[: len(alone)] = alone
    state = address(left), address(marks), len(sizes), address(waiting), len(alone)
    run(core().drop_singletons, state, 1, 1)
    return np.split(left, offsets[1:-1])


def _codes(codes: Integers, rows: int) -> int:
    if codes.shape != (rows,) or codes.dtype != np.int32 or not codes.flags.c_contiguous:
        raise ValueError(f"A kernel needs {rows} contiguous int32 codes.")
    return address(codes)


def _require_codes(codes: Integers, count: int) -> None:
    if not all_below(codes, count):
        raise ValueError(f"A kernel needs codes below {count}.")


def _packed(fields: Sequence[int]) -> bytes:
    return struct.pack(f"{len(fields)}q", *fields)
