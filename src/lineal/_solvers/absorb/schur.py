"""Least squares on the dummies of several effects, for all columns at once.

The largest effect is eliminated exactly, by its groups' means. What is left for the others is
S·x = r, where S is the Schur complement. The squared error of the fitted values is then rᵀS⁺r.
"""

from collections.abc import Callable

import numpy as np

from lineal._native.doubledouble import Floats, Integers
from lineal._native.effects import new_table
from lineal._solvers.absorb.explicit import FEW_LEVELS, factorised, schur_matrix
from lineal._solvers.absorb.links import Links

MOST_STEPS = 10_000
# Forming S costs about that many passes over the rows, or nothing much below that many products.
_PATIENCE, _CHEAP_PRODUCTS = 20, 1e7


class Schur:
    def __init__(self, links: Links, pinned: Integers, threads: int) -> None:
        self._links, self._threads, diagonal = links, threads, links.diagonal()
        self._inverse = np.divide(1, diagonal, np.zeros(links.size), where=diagonal > 0)[:, None]
        self._is_free = diagonal > 0
        self._is_free[pinned] = False
        self._times: Callable[[Floats], Floats] = lambda p: links.sweep(p, None, p.shape[1])
        self._direct: Callable[[Floats], Floats] | None = None
        # The smallest eigenvalue of S over its diagonal that any run has met.
        self._least, self._is_formed = 1.0, False
        sizes = links.group_sizes.astype(float)
        if links.size <= FEW_LEVELS or sizes @ np.minimum(sizes, links.size) < _CHEAP_PRODUCTS:
            self._form()

    @property
    def is_direct(self) -> bool:
        return self._direct is not None

    def squared_errors(self, sums: Floats) -> Floats:
        """Exact if it is direct, and otherwise an estimate."""
        if self._direct:
            return np.abs(_dots(sums, self._direct(sums)))
        return _dots(sums, sums * self._inverse) / self._least

    def solve(self, sums: Floats, tolerance: Floats) -> Floats:
        """To within those errors of the fitted values."""
        found, sums = new_table(*sums.shape), sums.copy()
        while not self._direct:
            if self._descend(found, sums, tolerance**2):
                return found
            self._form()
        found += self._direct(sums)
        return found

    def _form(self) -> None:
        self._is_formed = True
        if (matrix := schur_matrix(self._links, self._threads)) is not None:
            self._times, self._direct = matrix.__matmul__, factorised(matrix, self._is_free)

    def _descend(self, found: Floats, residual: Floats, allowed: Floats) -> bool:
        """Conjugate gradients, in place. False if it is so slow that forming S would pay."""
        direction, scaled = new_table(*found.shape), residual * self._inverse
        direction[:], squares = scaled, [_dots(residual, scaled)]
        lengths: list[Floats] = []
        is_active = squares[0] > 0
        for _ in range(MOST_STEPS):
            if lengths and (is_near := is_active & (squares[-1] <= allowed * self._least)).any():
                at = int(is_near.argmax())
                ritz = _least_eigenvalue(np.array(lengths)[:, at], np.array(squares)[:, at])
                self._least = max(min(self._least, ritz), 1e-14)
            is_active &= squares[-1] > allowed * self._least * (1 if lengths else 1e-6)
            if not is_active.any():
                break
            if not self._is_formed and len(lengths) > 2:
                rate = np.sqrt(squares[-1][is_active] / squares[-3][is_active])
                if (squares[-1][is_active] * rate**_PATIENCE > allowed[is_active]).any():
                    return False
            product = self._times(direction)
            curvature = _dots(direction, product)
            is_active &= curvature > 0
            lengths.append(np.where(is_active, squares[-1] / curvature, 0))
            found += np.multiply(direction, lengths[-1], out=scaled)
            residual -= np.multiply(product, lengths[-1], out=product)
            squares.append(_dots(residual, np.multiply(residual, self._inverse, out=scaled)))
            direction *= np.where(is_active, squares[-1] / squares[-2], 0)
            direction += scaled
        return True


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def _least_eigenvalue(lengths: Floats, squares: Floats) -> float:
    """Of the Lanczos matrix that the steps of conjugate gradients make."""
    from scipy.linalg import eigvalsh_tridiagonal

    turns = squares[1:-1] / squares[:-2]
    diagonal = 1 / lengths + np.append(0, turns / lengths[:-1])
    return float(eigvalsh_tridiagonal(diagonal, np.sqrt(turns) / lengths[:-1], "i", (0, 0))[0])
