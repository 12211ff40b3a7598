"""Times as whole steps, so that a gap counts as one however the rows are sorted."""

from collections.abc import Mapping, Sequence

import numpy as np

from lineal._errors import InputError
from lineal._message import option
from lineal._native.doubledouble import Floats, Integers
from lineal._sources.batch import Field, Level, level_name
from lineal._text import quote

# Times that leave more of their steps empty than this follow no clock, unless they come in runs.
_MOST_EMPTY = 0.9
_MILLISECONDS = 86_400_000
# So many show whether the times skip weekdays or keep to months.
_CLOCK_TIMES = 16


def steps_of(times: Floats, *, are_dates: bool) -> Integers:
    """Return the step of each of some rising times, from 0.

    A step is the gaps' greatest common divisor, in months if the dates keep to those. Irregular
    times, such as trading days, step from one to the next.
    """
    steps = _regular_steps(times, are_dates=are_dates)
    return np.arange(len(times)) if steps is None else steps


def clock_of(times: Floats, *, are_dates: bool) -> tuple[tuple[float, int], ...]:
    """Return a few of the times with their steps, by which other times are to be counted."""
    if (steps := _regular_steps(times, are_dates=are_dates)) is None:
        return ()
    start = max(int(np.diff(steps).argmin()) - _CLOCK_TIMES // 2, 0)
    return tuple(
        zip(*(a[start : start + _CLOCK_TIMES].tolist() for a in (times, steps)), strict=True)
    )


def ticks_by(
    clock: Sequence[tuple[float, int]], times: Floats, *, are_dates: bool
) -> tuple[Integers, int] | None:
    """Return rising times in whole ticks, and the ticks in a step. None if they keep other time."""
    if not clock:
        return np.arange(len(times)), 1
    known, steps = map(np.array, zip(*clock, strict=True))
    if (ticks := _ticks(both := np.union1d(known, times), are_dates=are_dates)) is None:
        return None
    gaps = np.diff(ticks[both.searchsorted(known)])
    step = int(gaps[0] // (steps[1] - steps[0]))
    return (
        (ticks[both.searchsorted(times)], step) if (gaps == step * np.diff(steps)).all() else None
    )


def shown_time(time: float, *, is_date: bool) -> str:
    if is_date:
        return str(np.datetime_as_string(np.datetime64(round(time * _MILLISECONDS), "ms"), "auto"))
    return level_name(int(time) if time.is_integer() else float(time))


def _regular_steps(times: Floats, *, are_dates: bool) -> Integers | None:
    if len(times) < 2 or (ticks := _ticks(times, are_dates=are_dates)) is None:
        return None
    steps = (ticks - ticks[0]) // np.gcd.reduce(np.diff(ticks))
    is_regular = len(steps) > (1 - _MOST_EMPTY) * steps[-1] or np.median(np.diff(steps)) == 1
    return steps if is_regular else None


def _ticks(times: Floats, *, are_dates: bool) -> Integers | None:
    if not are_dates and (days := _days_spelled_by(times)) is not None:
        times, are_dates = days, True
    ticks = _ticks_of_dates(times) if are_dates else _ticks_of_numbers(times)
    return ticks if ticks is not None and np.diff(ticks).all() else None


def repeated_time(column: Field, time: float, series: Mapping[Field, Level]) -> InputError:
    shown = shown_time(time, is_date=column.kind == "date")
    repeat = f"Several rows have {quote(column.name)} {shown}"
    if not series:
        return InputError(f"{repeat}. If they are of several series, name " + option("unit") + ".")
    names = (f"{quote(field.name)} {quote(level_name(level))}" for field, level in series.items())
    return InputError(
        f"{repeat} and {' and '.join(names)}, so they have no order. Keep one row for each."
    )


def _days_spelled_by(times: Floats) -> Floats | None:
    """Return the dates of numbers that all read as quarters (20194), months or days (20191231)."""
    scale = next((s for s in (10, 100, 10_000) if 1000 * s <= times[0] <= times[-1] < 3000 * s), 0)
    if not scale or (times != np.rint(times)).any():
        return None
    year, rest = np.divmod(times.astype(np.int64), scale)
    rest = 3 * rest - 2 if scale == 10 else rest
    month, day = np.divmod(rest if scale == 10_000 else 100 * rest + 1, 100)
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    are_valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return days.astype(float) if are_valid.all() else None


def _ticks_of_numbers(times: Floats) -> Integers | None:
    if (times == np.rint(times)).all() or len(times) < 2:
        return times.astype(np.int64) if np.abs(times).max() < 2**53 else None
    # A twelfth of a year is written with a few digits.
    counts = np.diff(times) / np.diff(times).min()
    if np.abs(counts / np.rint(counts) - 1).max() > 0.02 or counts.sum() > 2**53:
        return None
    return np.append(0, np.cumsum(np.rint(counts))).astype(np.int64)


def _ticks_of_dates(days: Floats) -> Integers | None:
    instants = np.rint(days * _MILLISECONDS).astype(np.int64)
    gaps = np.diff(days)
    if not len(gaps) or gaps.min() < 0.9:
        return None if _skips_weekdays(days) else instants
    # A clock change moves a zoned midnight by an hour.
    whole = np.rint(days - days[0]).astype(np.int64) + int(np.rint(days[0]))
    if gaps.min() > 24:
        for margin in (0, 14):
            months = (whole + margin).astype("M8[D]").astype("M8[M]")
            if np.ptp((whole + margin) - months.astype("M8[D]").astype(np.int64)) < 7:
                return np.asarray(months, np.int64)
    if np.abs(gaps - np.rint(gaps)).max() > 0.05:
        return instants
    return None if gaps.min() < 1.5 and _skips_weekdays(whole.astype(float)) else whole


def _skips_weekdays(days: Floats) -> bool:
    return bool(np.ptp(days) >= 7 and len(np.unique(np.floor(days) % 7)) < 7)
