"""Arrays of double-double numbers: unevaluated sums hi + lo, good to about 32 digits."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lineal._native.library import address, core, floats, plain, run

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
# Floats or DD, in code that is written once for both precisions.
Reals: TypeAlias = Any
_Position: TypeAlias = int | slice | np.ndarray | list[int] | None

# The relative error of rounding to float64, and a bound for a whole double-double computation.
UNIT = 2.0**-53
HIGH_ROUNDING = 2.0**-97
# A matrix product is made in blocks of about this side, whose sums stay in the cache.
_BLOCK_SIDE = 256


@dataclass(frozen=True, slots=True, eq=False)
class DD:
    hi: Floats
    lo: Floats

    # Makes `array * DD` call __rmul__ instead of looping over the array.
    __array_ufunc__ = None

    @staticmethod
    def of(values: Reals) -> DD:
        if isinstance(values, DD):
            return values
        hi = np.asarray(values, dtype=np.float64)
        return DD(hi, np.zeros(hi.shape))

    @staticmethod
    def zeros(shape: int | tuple[int, ...]) -> DD:
        return DD(np.zeros(shape), np.zeros(shape))

    @staticmethod
    def concatenate(parts: list[DD]) -> DD:
        return DD(np.concatenate([p.hi for p in parts]), np.concatenate([p.lo for p in parts]))

    @property
    def T(self) -> DD:
        return DD(self.hi.T, self.lo.T)

    def copy(self) -> DD:
        return DD(self.hi.copy(), self.lo.copy())

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: _Position | tuple[_Position, ...]) -> DD:
        return DD(self.hi[index], self.lo[index])

    def __setitem__(self, index: _Position | tuple[_Position, ...], values: Reals) -> None:
        new = DD.of(values)
        self.hi[index], self.lo[index] = new.hi, new.lo

    def __neg__(self) -> DD:
        return DD(-self.hi, -self.lo)

    def __add__(self, other: Reals) -> DD:
        if not isinstance(other, DD):
            total = two_sum(self.hi, other)
            return _renormalised(total.hi, total.lo + self.lo)
        total = two_sum(self.hi, other.hi)
        return _renormalised(total.hi, total.lo + (self.lo + other.lo))

    def __sub__(self, other: Reals) -> DD:
        return self.__add__(-other)

    def __mul__(self, other: Reals) -> DD:
        if not isinstance(other, DD):
            product = two_product(self.hi, other)
            return _renormalised(product.hi, product.lo + self.lo * other)
        product = two_product(self.hi, other.hi)
        return _renormalised(product.hi, product.lo + (self.hi * other.lo + self.lo * other.hi))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: DD) -> DD:
        first = self.hi / other.hi
        return _renormalised(first, (self - other * first).hi / other.hi)

    def __matmul__(self, other: Reals) -> DD:
        left, right = _aligned(self), _aligned(DD.of(other))
        (rows, inner), (length, width) = left.hi.shape, right.hi.shape
        if inner != length:
            raise ValueError(f"Rows of {inner} values cannot multiply columns of {length}.")
        total = DD(np.empty((rows, width)), np.empty((rows, width)))
        height = _BLOCK_SIDE**2 // min(max(width, 8), _BLOCK_SIDE)
        for top in range(0, rows, height):
            for edge in range(0, width, _BLOCK_SIDE):
                down, across = slice(top, top + height), slice(edge, edge + _BLOCK_SIDE)
                parts = left[down].T, right[:, across], total[down, across]
                cost = 0.3 * parts[2].hi.size
                run(core().precise_product, tuple(map(_layout, parts)), inner, cost, step=128)
        return total

    def sqrt(self) -> DD:
        """Return the square root of positive values."""
        root = np.sqrt(self.hi)
        return _renormalised(root, (self - two_product(root, root)).hi / (2 * root))

    def sum(self) -> DD:
        """Sum pairwise along the first axis."""
        rest = self
        while len(rest) > 1:
            half = len(rest) // 2
            rest = DD.concatenate([rest[:half] + rest[half : 2 * half], rest[2 * half :]])
        return rest[0]

    def ldexp(self, exponent: Integers | int) -> DD:
        return DD(np.ldexp(self.hi, exponent), np.ldexp(self.lo, exponent))


def _aligned(matrix: DD) -> DD:
    """Copy a matrix that is not aligned, as one that has crossed a network may be."""
    return matrix if matrix.hi.flags.aligned and matrix.lo.flags.aligned else matrix.copy()


def _layout(matrix: DD) -> bytes:
    hi, lo = matrix.hi, matrix.lo
    if hi.shape != lo.shape or not hi.dtype == lo.dtype == np.float64:
        raise ValueError("A kernel needs high and low parts of float64, alike in shape.")
    return struct.pack("8q", *hi.shape, address(hi), *hi.strides, address(lo), *lo.strides)


def eliminate(rows: DD) -> bool:
    """Turn [A | B] into [R | R⁻ᵀB] for A = RᵀR, in place. False if a pivot is not positive.

    Only the upper triangle of A is read or written.
    """
    count, width = rows.hi.shape
    if count > width:
        raise ValueError("A kernel needs rows that begin with a square matrix.")
    return run(core().eliminate, (*_written(rows), count, width), count, count * width + 1)


def add_outer(total: DD, down: DD, across: DD) -> None:
    """Add down · acrossᵀ to `total` in place."""
    rows, width = total.hi.shape
    vectors = [np.array(part) for vector in (down, across) for part in (vector.hi, vector.lo)]
    pointers = map(floats, vectors, (rows, rows, width, width))
    run(core().add_outer_pairs, (*_written(total), width, *pointers), rows, width)


def add_scaled(total: DD, more: DD, scale: Floats) -> None:
    """Add more[i, j] · scale[i] · scale[j] to total[i, j], for no fewer rows than columns."""
    (rows, width), hi, lo = total.hi.shape, plain(more.hi), plain(more.lo)
    pointers = floats(hi, rows, width), floats(lo, rows, width), floats(scale, max(rows, width))
    run(core().add_scaled_pairs, (*_written(total), width, *pointers), rows, width)


def _written(matrix: DD) -> list[int]:
    if np.may_share_memory(matrix.hi, matrix.lo):
        raise ValueError("A kernel needs high and low parts in two arrays.")
    return [floats(part, *matrix.hi.shape, written=True) for part in (matrix.hi, matrix.lo)]


def rounded(values: Reals) -> Floats:
    return values.hi if isinstance(values, DD) else np.asarray(values)


def ldexp(values: Reals, exponent: Integers | int) -> Reals:
    return values.ldexp(exponent) if isinstance(values, DD) else np.ldexp(values, exponent)


def exponent_of(values: Floats | float) -> Integers:
    """Return the smallest e with |value| < 2**e; 0 for zero."""
    return np.frexp(values)[1]


def two_sum(a: Floats, b: Floats | float) -> DD:
    """Return a + b exactly (Knuth)."""
    total = a + b
    part = total - a
    return DD(total, (a - (total - part)) + (b - part))


def two_product(a: Floats, b: Floats | float) -> DD:
    """Return a · b exactly (Dekker), for factors below 1e300."""
    product = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return DD(product, error)


def _halves(a: Floats | float) -> tuple[Floats | float, Floats | float]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _renormalised(large: Floats, small: Floats) -> DD:
    total = large + small
    return DD(total, small - (total - large))
