"""Columns as they were some steps of time earlier in each series, whatever the rows' order."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter

import numpy as np

from lineal._design.design import Design, Lags, Shift
from lineal._errors import InputError
from lineal._native.doubledouble import Integers
from lineal._rows.cells_in_time import CellsInTime, numbered
from lineal._rows.clock import clock_of, repeated_time, ticks_by
from lineal._rows.rows import Rows, engine_for, room_for
from lineal._sources.batch import CATEGORY_KINDS, Batch, Coded, Field, Level, Numbers, Part
from lineal._sources.profile import Profile
from lineal._sources.read_options import ReadOptions
from lineal._sources.source import Source
from lineal._sources.spooled import detached
from lineal._sources.wrapped import Wrapped
from lineal._store import Store
from lineal._text import quote

# A table of all the cells may have so many for each row. Otherwise they are sorted.
_CELLS_A_ROW = 8


def stored_batches(source: Source, fields: Sequence[Field], threads: int | None) -> Store[Batch]:
    """Return all the rows, in this process: in memory, or in a temporary file."""
    rows = Rows(source, Design((), ()), engine_for(source, "Reading", threads, False))
    read = filter(attrgetter("rows"), rows.mapped(attrgetter("batch"), list(dict.fromkeys(fields))))
    room = room_for(source)
    return Store(room, read if room == math.inf else (detached(one, source.name) for one in read))


class Lagged(Wrapped):
    """A source with shifted columns. The first pass that wants one brings all the rows here."""

    def __init__(self, source: Source, lags: Lags, threads: int | None) -> None:
        super().__init__(source)
        self.lags, self._threads = lags, threads
        self._shifts = {shift.name: shift for shift in lags.shifts}
        self.names = [*dict.fromkeys([*source.names, *self._shifts])]
        self.is_distributed = self.is_on_spark = self.is_recomputed = False
        self.client, self._fields = None, set[Field]()

    def _unshifted(self, field: Field) -> Field:
        shift = self._shifts.get(field.name)
        return field._replace(name=shift.column) if shift else field

    def profile(self, name: str) -> Profile:
        return self._source.profile(self._unshifted(Field(name, "raw")).name)

    def read_options(self, fields: Sequence[Field]) -> ReadOptions:
        return self._source.read_options([*dict.fromkeys(map(self._unshifted, fields))])

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        if not self._fields.issuperset(fields):
            self.load(fields)
        return (Part(partial(self._batch, at), n, n) for at, n in enumerate(self._sizes))

    def load(self, fields: Sequence[Field]) -> None:
        """Read those columns, and find the shifted ones among them."""
        series, time = self.lags.series, self.lags.time
        read = [*map(self._unshifted, fields), *series, time]
        self._batches = stored_batches(self._source, read, self._threads)
        self._sizes = [batch.rows for batch in self._batches]
        self.rows = self.size = sum(self._sizes)
        self._fields, self.is_kept, self.repeatable = set(fields), True, True
        wanted = {field: self._shifts[field.name] for field in fields if field.name in self._shifts}
        self._levels: dict[Field, Sequence[Level]] = {}
        self._spans: list[Store[tuple[Integers | slice, Mapping[Field, Numbers]]]] = []
        if wanted and self.rows:
            self._find(wanted, room_for(self._source))

    def _find(self, wanted: Mapping[Field, Shift], room: float) -> None:
        cells = CellsInTime(self._batches, self.lags.series, self.lags.time, room / 4)
        earlier = self._earlier_times(cells, wanted)
        columns = {one: self._values(one, room / 4) for one in map(self._unshifted, wanted)}
        self._levels = {f: self._levels.get(self._unshifted(f), ()) for f in wanted}
        count, series = len(cells.times), cells.series.size if cells.series else 1
        spans = max(math.ceil(8 * (3 + len(columns)) * sum(self._sizes) / room), 1)
        kind = np.int32 if cells.size < 2**30 else np.int64
        for low, high in pairwise(sorted({series * at // spans for at in range(spans + 1)})):
            members = []
            for units, times in cells:
                is_all = spans == 1 and times.min() >= 0
                is_member = is_all or (times >= 0) & (low <= units) & (units < high)
                rows = slice(None) if is_all else np.flatnonzero(is_member)
                members.append(
                    (rows, np.multiply(units[rows] - low, count, dtype=kind), times[rows])
                )
            keys = np.concatenate([start + times for _, start, times in members])
            find = _finder(keys, (high - low) * count, partial(self._repeated, cells, low))
            pooled = {
                field: np.concatenate(
                    [*(one[m[0]] for one, m in zip(chunks, members, strict=True)), _missing(field)]
                )
                for field, chunks in columns.items()
            }
            self._spans.append(Store(room if spans == 1 else 0))
            for rows, start, times in members:
                found = {steps: find(start + then.take(times)) for steps, then in earlier.items()}
                values = {
                    f: pooled[self._unshifted(f)].take(found[s.steps]) for f, s in wanted.items()
                }
                self._spans[-1].append((rows, values))

    def _earlier_times(
        self, cells: CellsInTime, wanted: Mapping[Field, Shift]
    ) -> dict[int, Integers]:
        """Return, for each number of steps, the position of the time that far before each."""
        times, are_dates = cells.times, self.lags.time.kind == "date"
        if (clock := self.lags.clock) is None:
            clock, longest = clock_of(times, are_dates=are_dates), np.diff(times).max(initial=0)
            self.lags = self.lags._replace(clock=clock, longest_gap=float(longest))
        if not (counted := ticks_by(clock, times, are_dates=are_dates)):
            raise InputError(
                f"{quote(self.lags.time.name)} goes by other steps here than in the fit, so the "
                "model's lags have no meaning for these rows."
            )
        (ticks, step), earlier = counted, {}
        if not clock:
            ticks = ticks + len(ticks) * np.cumsum(
                np.diff(times, prepend=times[:1]) > self.lags.longest_gap
            )
        for steps in {shift.steps for shift in wanted.values()}:
            places = ticks.searchsorted(sought := ticks - steps * step).clip(0, len(ticks) - 1)
            earlier[steps] = np.where(ticks[places] == sought, places, cells.size)
        return earlier

    def _values(self, field: Field, room: float) -> Store[Numbers]:
        if field.kind not in CATEGORY_KINDS:
            return Store(room, (batch[field] for batch in self._batches))
        ids = numbered(self._batches, field, room)
        (self._levels[field],), pairs = ids.labels, zip(self._batches, ids.codes, strict=True)
        return Store(room, (np.where(batch[field].codes < 0, -1, codes) for batch, codes in pairs))

    def _repeated(self, cells: CellsInTime, low: int, key: int) -> InputError:
        unit, time = divmod(key, len(cells.times))
        levels = (labels[low + unit] for labels in cells.series.labels) if cells.series else ()
        series = dict(zip(self.lags.series, levels, strict=True))
        return repeated_time(self.lags.time, float(cells.times[time]), series)

    def _batch(self, at: int) -> Iterator[Batch]:
        batch, parts, columns = self._batches[at], [span[at] for span in self._spans], {}
        for field, levels in self._levels.items():
            values = parts[0][1][field]
            if not isinstance(parts[0][0], slice):
                values = _missing(field).repeat(batch.rows)
                for rows, found in parts:
                    values[rows] = found[field]
            columns[field] = Coded(values, levels) if field.kind in CATEGORY_KINDS else values
        yield batch.with_columns(columns)


def _missing(field: Field) -> Numbers:
    return np.full(1, -1, np.int32) if field.kind in CATEGORY_KINDS else np.full(1, np.nan)


def _finder(
    keys: Integers, size: int, repeated: Callable[[int], InputError]
) -> Callable[[Integers], Integers]:
    """Return what gives each sought key's position, or -1. Keys from `size` on are never there."""
    if size <= _CELLS_A_ROW * len(keys) < 2**31:
        table = np.full(size + 1, -1, np.int32)
        table[keys] = np.arange(len(keys), dtype=np.int32)
        if np.count_nonzero(table >= 0) == len(keys):
            return lambda sought: table.take(sought, mode="clip")
    ordered = keys[order := np.argsort(keys)]
    for key in ordered[1:][np.diff(ordered) == 0][:1].tolist():
        raise repeated(key)
    ordered, order = np.append(ordered, 2**62), np.append(order, -1)

    def find(sought: Integers) -> Integers:
        return np.where(ordered[at := ordered.searchsorted(sought)] == sought, order[at], -1)

    return find
