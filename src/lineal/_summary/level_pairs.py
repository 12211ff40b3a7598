"""How much weight each pair of absorbed levels shares: DᵀWD, for the effects' dummies D."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lineal._cached import cached_property
from lineal._native.doubledouble import Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class LevelPairs:
    """The levels of all the effects are numbered as one. The matrix is made when first used."""

    def __init__(self, make: Callable[[], csr_array]) -> None:
        self._make = make

    @staticmethod
    def of_rows(sizes: Sequence[int], codes: Sequence[Integers], weights: Floats) -> LevelPairs:
        return LevelPairs(partial(_products, sizes, codes, weights))

    @cached_property
    def matrix(self) -> csr_array:
        matrix, self._make = self._make(), lambda: matrix
        return matrix

    def __reduce__(self) -> tuple[object, ...]:
        """Leave the rows behind."""
        return LevelPairs, (self.matrix.copy,)


def dummies_of(sizes: Sequence[int], codes: Sequence[Integers]) -> csr_array:
    from scipy.sparse import csr_array

    columns = np.column_stack(codes) + np.cumsum([0, *sizes[:-1]])
    arrays = np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * len(sizes)
    return csr_array(arrays, (len(columns), sum(sizes)))


def _products(sizes: Sequence[int], codes: Sequence[Integers], weights: Floats) -> csr_array:
    dummies = dummies_of(sizes, codes)
    return (dummies.T @ (dummies * weights[:, None])).tocsr()
