"""Accurate sums by category code, without building dummies."""

import numpy as np

from lineal._native.doubledouble import DD, Integers, Reals, exponent_of, two_sum


class Groups:
    """The rows of each distinct code, in rising order of code."""

    def __init__(self, codes: Integers) -> None:
        # NumPy sorts integers of up to 16 bits in linear time.
        narrow = codes.astype(np.min_scalar_type(codes.max()))
        self._order = np.argsort(narrow, kind="stable" if narrow.itemsize <= 2 else None)
        ordered = narrow[self._order]
        self._starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
        self.codes = ordered[self._starts].astype(np.intp)
        self.sizes = np.diff(self._starts, append=len(codes))

    def members(self) -> list[Integers]:
        return np.split(self._order, self._starts[1:])

    def sum(self, values: Reals) -> DD:
        """Return each group's sum, to the precision of `values`."""
        if not isinstance(values, DD):
            # reduceat adds pairwise; bincount adds in a row, and loses digits on long groups.
            return DD.of(np.add.reduceat(values.take(self._order), self._starts))
        hi, lo = values.hi.take(self._order), values.lo.take(self._order)
        total = DD.zeros(len(self.codes))
        for _ in range(2):
            # Rounded to a grid 2**-51 below the group's Σ|v|, the values add up exactly.
            bound = np.add.reduceat(np.abs(hi), self._starts)
            rounder = np.repeat(np.ldexp(3.0, exponent_of(bound)), self.sizes)
            coarse = (hi + rounder) - rounder
            total += np.add.reduceat(coarse, self._starts)
            rest = two_sum(hi - coarse, lo)
            hi, lo = rest.hi, rest.lo
        return total + np.add.reduceat(hi + lo, self._starts)
