"""Reading the plain numbers of a CSV chunk in one sweep, twice as fast as Arrow's two.

It gives the same correctly rounded values as Arrow, and declines a chunk with anything unusual.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from lineal._native.doubledouble import Floats
from lineal._native.library import address, core

_MAX_POWER = 250
# A separator or decimal mark among these would change how a number or a row is read.
_RESERVED = set('0123456789+-eE"\r\n\0')


def parse_numbers(
    data: bytes | bytearray,
    lines: int,
    width: int,
    columns: Sequence[int],
    separator: str,
    decimal: str,
    markers: Sequence[str],
) -> Floats | None:
    """The given columns, one to a row, with NaN for a marker. None if the chunk is declined."""
    if width < 1 or not all(0 <= column < width for column in columns):
        raise ValueError(f"A kernel needs column numbers below {width}.")
    spellings = _spellings(separator, decimal, tuple(markers))
    # Arrow drops a byte order mark, which may uncover a quote.
    if spellings is None or not data.endswith(b"\n") or data.startswith(b"\xef\xbb\xbf"):
        return None
    slots = np.full(width, -1, np.int64)
    slots[list(columns)] = np.arange(len(columns))
    text, values = np.frombuffer(data, np.uint8), np.empty((len(columns), lines))
    is_plain = core().parse_numbers(
        *(address(text), len(text), lines, address(slots), width, ord(separator), ord(decimal)),
        *(spellings, address(_powers_of_ten()), address(values)),
    )
    return values if is_plain else None


@lru_cache(maxsize=16)
def _spellings(separator: str, decimal: str, markers: tuple[str, ...]) -> bytes | None:
    """The markers as lines. None for a notation in which a number might mean something else."""
    marks = {mark for mark in (separator, decimal) if mark.isascii()} - _RESERVED
    number = re.compile(rf"-?{re.escape(decimal)}?\d[-+\deE{re.escape(decimal)}]*")
    if len(marks) < 2 or any(map(number.fullmatch, markers)):
        return None
    unquoted = (marker for marker in markers if not set(marker) & set('"\n\0'))
    return "".join(f"{marker}\n" for marker in unquoted).encode(errors="replace")


@cache
def _powers_of_ten() -> Floats:
    """As double-doubles. Python divides integers of any size with one rounding."""
    powers = []
    for power in range(-_MAX_POWER, _MAX_POWER + 1):
        top, bottom = 10 ** max(power, 0), 10 ** max(-power, 0)
        a, b = (top / bottom).as_integer_ratio()
        powers.append((a / b, (top * b - a * bottom) / (bottom * b)))
    return np.array(powers)
