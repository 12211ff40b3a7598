"""Sums of products of neighbouring rows, which add up across the ends of batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lineal._native.doubledouble import Floats


@dataclass(frozen=True)
class Banded:
    """This is a quadratic `form` of a run of rows, with products of rows up to `reach` apart."""

    form: Callable[[Floats], Floats]
    reach: int
    total: Floats
    head: Floats
    tail: Floats

    @staticmethod
    def of(form: Callable[[Floats], Floats], reach: int, rows: Floats) -> Banded:
        return Banded(form, reach, form(rows), rows[:reach].copy(), rows[-reach:].copy())

    def __add__(self, later: Banded) -> Banded:
        form, reach = self.form, self.reach
        across = form(np.vstack([self.tail, later.head])) - form(self.tail) - form(later.head)
        head, tail = np.vstack([self.head, later.head]), np.vstack([self.tail, later.tail])
        return Banded(form, reach, self.total + later.total + across, head[:reach], tail[-reach:])
