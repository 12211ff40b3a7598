"""Least squares on the dummies of several effects, for all columns at once.

The largest effect is eliminated exactly, by its groups' means. What is left for the others is
S·x = r, where S is the Schur complement. The squared error of the fitted values is then rᵀS⁺r.
"""

import numpy as np

from lineal._absorb.conjugate import ConjugateGradients
from lineal._absorb.eliminated import Eliminated
from lineal._absorb.explicit import FEW_LEVELS, schur_matrix
from lineal._absorb.links import Links
from lineal._native.doubledouble import Floats, Integers
from lineal._native.effects import new_table

# Forming S costs about that many passes over the rows, or nothing much below that many products.
_PATIENCE, _CHEAP_PRODUCTS = 20, 1e7


class Schur:
    """A solver that iterates over the rows, and forms S where that is cheap or they are slow."""

    def __init__(self, links: Links, pinned: Integers, threads: int) -> None:
        self._links, self._threads, diagonal = links, threads, links.diagonal()
        self._is_free = diagonal > 0
        self._is_free[pinned] = False
        self._by_rows = ConjugateGradients(lambda p: links.sweep(p, None, p.shape[1]), diagonal)
        self.solver: ConjugateGradients | Eliminated = self._by_rows
        self._was_tried, sizes = False, links.group_sizes.astype(float)
        if links.size <= FEW_LEVELS or sizes @ np.minimum(sizes, links.size) < _CHEAP_PRODUCTS:
            self._form()

    def solve(self, sums: Floats, tolerance: Floats) -> Floats:
        """Solve S·x = sums, to within that `tolerance` on the fitted values."""
        solution, sums = new_table(*sums.shape), sums.copy()
        if not self._was_tried:
            if self._by_rows.descend(solution, sums, tolerance**2, _PATIENCE):
                return solution
            self._form()
        solution += self.solver.solve(sums, tolerance**2)
        return solution

    def _form(self) -> None:
        self._was_tried = True
        if (matrix := schur_matrix(self._links, self._threads)) is not None:
            self.solver = Eliminated(matrix, np.flatnonzero(self._is_free))
