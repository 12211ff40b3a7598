"""Arrays of double-double numbers: unevaluated sums hi + lo, good to about 32 digits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lineal._kernels import sliced

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
# Floats or DD, in code that is written once for both precisions.
Reals: TypeAlias = Any

# The relative error of rounding to float64, and a bound for a whole double-double computation.
UNIT = 2.0**-53
HIGH_ROUNDING = 2.0**-97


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

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> DD:
        return DD(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, values: Reals) -> None:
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
        """The product of two matrices."""
        right = DD.of(other)
        total = DD.zeros((len(self), right.hi.shape[1]))
        for start in range(0, len(right), sliced.MAX_LENGTH):
            inner = slice(start, start + sliced.MAX_LENGTH)
            left_part, right_part = self[:, inner], right[inner].T
            for piece in sliced.product(left_part.hi, left_part.lo, right_part.hi, right_part.lo):
                total += piece
        return total

    def gram(self) -> DD:
        """self @ self.T at half the cost, for rows of at most `sliced.MAX_LENGTH`."""
        first, second, third, tail = sliced.gram(self.hi, self.lo)
        return two_sum(first, second) + two_sum(third, tail)

    def sqrt(self) -> DD:
        """The root of positive values."""
        root = np.sqrt(self.hi)
        return _renormalised(root, (self - two_product(root, root)).hi / (2 * root))

    def sum(self) -> DD:
        """The pairwise sum along the first axis."""
        rest = self
        while len(rest) > 1:
            half = len(rest) // 2
            rest = DD.concatenate([rest[:half] + rest[half : 2 * half], rest[2 * half :]])
        return rest[0]

    def ldexp(self, exponent: Any) -> DD:
        return DD(np.ldexp(self.hi, exponent), np.ldexp(self.lo, exponent))


def rounded(values: Reals) -> Floats:
    return values.hi if isinstance(values, DD) else np.asarray(values)


def ldexp(values: Reals, exponent: Any) -> Reals:
    return values.ldexp(exponent) if isinstance(values, DD) else np.ldexp(values, exponent)


def exponent_of(values: Any) -> Any:
    """The smallest e with |value| < 2**e; 0 for zero."""
    return np.frexp(values)[1]


def two_sum(a: Any, b: Any) -> DD:
    """a + b exactly (Knuth)."""
    total = a + b
    part = total - a
    return DD(total, (a - (total - part)) + (b - part))


def two_product(a: Any, b: Any) -> DD:
    """a · b exactly (Dekker), for factors below 1e300."""
    product = a * b
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return DD(product, error)


def _halves(a: Any) -> tuple[Any, Any]:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def _renormalised(large: Any, small: Any) -> DD:
    total = large + small
    return DD(total, small - (total - large))
