"""Reading the plain numbers of a CSV chunk in one sweep, twice as fast as Arrow's two.

It gives the same correctly rounded values as Arrow, and declines a chunk with anything unusual.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from lineal._kernels.doubledouble import Floats, Integers
from lineal._kernels.jit import fma, kernel, lean_kernel, read_only, trailing_zeros

_MAX_POWER = 250
_TENS = 10 ** np.arange(9, dtype=np.uint64)
_LF, _CR, _QUOTE, _PLUS, _MINUS, _ZERO, _E = b'\n\r"+-0e'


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
    if not data.endswith(b"\n"):
        return None
    slots = np.full(width, -1)
    slots[columns] = np.arange(len(columns))
    # Each marker followed by a line feed, which no cell can hold.
    spellings = np.frombuffer("".join(f"{marker}\n" for marker in markers).encode(), np.uint8)
    values = np.empty((len(columns), lines))
    text = read_only(np.frombuffer(data, np.uint8))
    rows = _parse(text, slots, ord(separator), ord(decimal), spellings, _powers_of_ten(), values)
    return None if rows < 0 else values[:, :rows]


@cache
def _powers_of_ten() -> Floats:
    """As double-doubles."""
    powers = [Fraction(10) ** power for power in range(-_MAX_POWER, _MAX_POWER + 1)]
    return np.array([(float(p), float(p - Fraction(float(p)))) for p in powers])


@lean_kernel
def _parse(
    text: Any,
    slots: Integers,
    separator: int,
    decimal: int,
    markers: Any,
    powers: Floats,
    values: Floats,
) -> int:
    """The number of rows, or -1. The closing line feed stops every scan within the text."""
    # Unsigned positions spare each access the check for a negative index.
    one = np.uint64(1)
    at, row, last = np.uint64(0), 0, len(slots) - 1
    while at < np.uint64(len(text)):
        if row == values.shape[1]:
            return -1
        for column in range(len(slots)):
            if slots[column] < 0:
                at = _skip_cell(text, at, separator)
            else:
                value, end = _number(text, at, decimal, powers)
                if end == at:
                    end = _skip_cell(text, at, separator)
                    if not _is_marker(text[at:end], markers):
                        return -1
                values[slots[column], row], at = value, end
            if column == last and text[at] == _CR:
                at += one
            if text[at] != (_LF if column == last else separator):
                return -1
            at += one
        row += 1
    return row


@kernel(inline="always")
def _number(text: Any, start: Any, decimal: int, powers: Floats) -> tuple[float, Any]:
    """The value and where it ends, or NaN and `start`."""
    one = np.uint64(1)
    negative = text[start] == _MINUS
    first = start + np.uint64(negative)
    whole, at = _few_digits(text, first, np.uint64(0))
    count, power = np.int64(at - first), np.int64(0)
    if text[at] == decimal:
        point = at + one
        whole, at = _digits(text, point, whole)
        power = -np.int64(at - point)
        count -= power
    # Leading zeros take no room in `whole`, which holds 19 digits.
    while count > 19 and (text[first] == _ZERO or text[first] == decimal):
        count -= text[first] == _ZERO
        first += one
    if text[at] | 32 == _E:
        sign = text[at + one]
        at += one + np.uint64(sign in (_MINUS, _PLUS))
        digits, exponent = at, 0
        while np.uint8(text[at] - _ZERO) < 10 and exponent < 1000:
            exponent = exponent * 10 + text[at] - _ZERO
            at += one
        if at == digits:
            return np.nan, start
        power += -exponent if sign == _MINUS else exponent
    if not 0 < count <= 19 or abs(power) > _MAX_POWER:
        return np.nan, start

    high = np.float64(np.int64(whole >> np.uint64(32))) * 2.0**32
    low = np.float64(np.int64(whole & np.uint64(2**32 - 1)))
    mantissa = high + low
    scale, scale_rest = powers[power + _MAX_POWER, 0], powers[power + _MAX_POWER, 1]
    product = mantissa * scale
    rest = (
        fma(mantissa, scale, -product) + mantissa * scale_rest + (low - (mantissa - high)) * scale
    )
    # The sum is within 2**-100 of the truth, so it rounds correctly unless that close to a tie.
    margin = product * 2.0**-98
    value = product + (rest + margin)
    if value != product + (rest - margin):
        return np.nan, start
    return value * (1.0 - 2.0 * negative), at


@kernel(inline="always")
def _digits(text: Any, at: Any, whole: Any) -> tuple[Any, Any]:
    """Append a run of digits to `whole`, eight at a time: its length then costs no branch."""
    u = np.uint64
    while at + u(8) <= u(len(text)):
        word = u(0)
        for index in range(8):
            word |= u(text[at + u(index)]) << u(8 * index)
        word ^= u(0x3030303030303030)
        # A byte above 9 gets its top bit set.
        others = (word | (word + u(0x7676767676767676))) & u(0x8080808080808080)
        count = trailing_zeros(others) >> u(3)
        spare = u(32) - count * u(4)
        word = word << spare << spare
        # Neighbours join into pairs, fours, and one number of eight digits.
        word = (word * u(10) + (word >> u(8))) & u(0x00FF00FF00FF00FF)
        word = (word * u(100) + (word >> u(16))) & u(0x0000FFFF0000FFFF)
        word = (word * u(10_000) + (word >> u(32))) & u(0xFFFFFFFF)
        whole, at = whole * _TENS[count] + word, at + count
        if count < u(8):
            return whole, at
    return _few_digits(text, at, whole)


@kernel(inline="always")
def _few_digits(text: Any, at: Any, whole: Any) -> tuple[Any, Any]:
    while np.uint8(text[at] - _ZERO) < 10:
        whole, at = whole * np.uint64(10) + np.uint64(text[at] - _ZERO), at + np.uint64(1)
    return whole, at


@kernel()
def _skip_cell(text: Any, at: Any, separator: int) -> Any:
    """The end of a cell. In one that spans lines, a place where no cell can end."""
    one, start = np.uint64(1), at
    while text[at] == _QUOTE:
        at += one
        while text[at] != _QUOTE:
            if text[at] == _LF:
                return start
            at += one
        at += one
    while text[at] != separator and text[at] != _LF and text[at] != _CR:
        at += one
    return at


@kernel()
def _is_marker(cell: Any, markers: Any) -> bool:
    matched, alive = 0, True
    for byte in markers:
        if byte == _LF:
            if alive and matched == len(cell):
                return True
            matched, alive = 0, True
        elif alive and matched < len(cell) and cell[matched] == byte:
            matched += 1
        else:
            alive = False
    return False
