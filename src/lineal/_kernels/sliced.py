"""Double-double matrix products at BLAS speed.

Each row is cut into three slices of 20 bits and a rest. A slice holds whole multiples of one power
of two, so a dot product of two slices is a sum of at most 2**12 integers below 2**40: BLAS gets it
exactly, in any order. Only the products with the rest round, 2**-60 below the result.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_BITS = 20
MAX_LENGTH = 2**12


class _Slices(NamedTuple):
    first: _Floats
    second: _Floats
    third: _Floats
    rest: _Floats
    beyond_second: _Floats


def product(a_hi: _Floats, a_lo: _Floats, b_hi: _Floats, b_lo: _Floats) -> list[_Floats]:
    """Four matrices that add up to a @ b.T."""
    a, b = _cut(a_hi, a_lo), _cut(b_hi, b_lo)
    return [
        a.first @ b.first.T,
        a.first @ b.second.T + a.second @ b.first.T,
        a.first @ b.third.T + a.second @ b.second.T + a.third @ b.first.T,
        a.first @ b.rest.T
        + a.second @ b.beyond_second.T
        + a.rest @ b.first.T
        + a.beyond_second @ (b.second + b.beyond_second).T,
    ]


def gram(hi: _Floats, lo: _Floats) -> list[_Floats]:
    """Four matrices that add up to a @ a.T."""
    a = _cut(hi, lo)
    second = a.first @ a.second.T
    third = a.first @ a.third.T
    tail = a.first @ a.rest.T + (a.second + a.beyond_second / 2) @ a.beyond_second.T
    return [
        a.first @ a.first.T,
        second + second.T,
        third + third.T + a.second @ a.second.T,
        tail + tail.T,
    ]


def _cut(hi: _Floats, lo: _Floats) -> _Slices:
    largest = np.maximum(hi.max(axis=1, keepdims=True), -hi.min(axis=1, keepdims=True))
    # Adding 1.5 · 2**(52 + k) and taking it away again rounds to a multiple of 2**k.
    rounder = np.ldexp(1.5, np.frexp(largest)[1] + 52 - _BITS)
    first = hi + rounder
    first -= rounder
    rest = hi - first

    rounder *= 2.0**-_BITS
    second = rest + rounder
    second -= rounder
    rest -= second
    beyond_second = rest + lo

    rounder *= 2.0**-_BITS
    third = beyond_second + rounder
    third -= rounder
    rest -= third
    rest += lo
    return _Slices(first, second, third, rest, beyond_second)
