"""Which rows make each row's window."""

import re
from datetime import timedelta
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from lineal._errors import OptionError
from lineal._native.doubledouble import Floats, Integers

_DAY = 86_400e6
_MICROSECONDS = {"w": 7 * _DAY, "d": _DAY, "h": 3600e6, "min": 60e6, "s": 1e6, "ms": 1e3}
_WORDS = {"week": "w", "day": "d", "hour": "h", "minute": "min", "second": "s"}


class Window(NamedTuple):
    """With neither, it expands."""

    rows: int | None = None
    microseconds: int | None = None

    @staticmethod
    def of(given: Any) -> "Window":
        if isinstance(given, np.timedelta64):
            given = (
                given.astype("m8[us]").item()
                if np.datetime_data(given.dtype)[0] not in "MY"
                else str(given)
            )
        if isinstance(given, timedelta) and given > timedelta():
            return Window(microseconds=given // timedelta(microseconds=1))
        if isinstance(given, Integral) and not isinstance(given, bool) and 0 < int(given) < 2**62:
            return Window(int(given))
        text = given.strip().lower() if isinstance(given, str) else ""
        if text == "expanding":
            return Window()
        if match := re.fullmatch(r"(\d+\.?\d*) ?([a-z]+)", text):
            unit = _MICROSECONDS.get(_WORDS.get(match[2].removesuffix("s"), match[2]), 0)
            if 0 < (length := round(float(match[1]) * unit)) < 2**62:
                return Window(microseconds=length)
        raise OptionError(
            'window is a number of rows, a span such as "90d" (in w, d, h, min, s or ms), or '
            f'"expanding", not {given!r}.'
        )

    def starts(self, edges: Integers, days: Floats | None) -> Integers:
        """Each window's first row. `edges` part the groups, and `days` rise within each."""
        firsts = np.repeat(edges[:-1], np.diff(edges))
        if self.rows:
            return np.maximum(
                firsts, np.arange(1 - self.rows, edges[-1] + 1 - self.rows), out=firsts
            )
        if days is None or not self.microseconds:
            return firsts
        # Complex numbers sort by their real parts first, so one search serves all the groups.
        moments = firsts + 1j * microseconds_of(days)
        return np.searchsorted(moments, moments - 1j * self.microseconds, "right")


def microseconds_of(days: Floats) -> Floats:
    """Whole, so that a row exactly a span away falls on the same side whatever the rounding."""
    return np.asarray(np.rint(np.asarray(days, float) * _DAY))
