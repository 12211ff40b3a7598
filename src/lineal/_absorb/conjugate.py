"""Conjugate gradients for several columns at once, with an estimate of each one's error."""

from collections.abc import Callable

import numpy as np

from lineal._native.doubledouble import Floats
from lineal._native.effects import new_table

MOST_STEPS = 10_000


class ConjugateGradients:
    """A solver of S·x = r. Its squared error rᵀS⁺r is under rᵀD⁻¹r / D⁻¹S's least eigenvalue."""

    is_direct = False

    def __init__(self, times: Callable[[Floats], Floats], diagonal: Floats) -> None:
        self._times = times
        self._inverse = np.divide(1, diagonal, np.zeros(len(diagonal)), where=diagonal > 0)[:, None]
        # The least that any run has met.
        self._least = 1.0

    def squared_errors(self, sums: Floats) -> Floats:
        return dots(sums, sums * self._inverse) / self._least

    def solve(self, sums: Floats, allowed: Floats) -> Floats:
        solution = new_table(*sums.shape)
        self.descend(solution, sums.copy(), allowed)
        return solution

    def descend(
        self, solution: Floats, residual: Floats, allowed: Floats, patience: int = 0
    ) -> bool:
        """Step in place to the `allowed` squared errors. False if `patience` steps seem too few."""
        direction, scaled = new_table(*solution.shape), residual * self._inverse
        direction[:], squares = scaled, [dots(residual, scaled)]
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
            if patience and len(lengths) > 2:
                rate = np.sqrt(squares[-1][is_active] / squares[-3][is_active])
                if (squares[-1][is_active] * rate**patience > allowed[is_active]).any():
                    return False
            product = self._times(direction)
            curvature = dots(direction, product)
            is_active &= curvature > 0
            lengths.append(np.where(is_active, squares[-1] / curvature, 0))
            solution += np.multiply(direction, lengths[-1], out=scaled)
            residual -= np.multiply(product, lengths[-1], out=product)
            squares.append(dots(residual, np.multiply(residual, self._inverse, out=scaled)))
            direction *= np.where(is_active, squares[-1] / squares[-2], 0)
            direction += scaled
        return True


def dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def _least_eigenvalue(lengths: Floats, squares: Floats) -> float:
    """Return the least eigenvalue of the Lanczos matrix that the steps make."""
    from scipy.linalg import eigvalsh_tridiagonal

    turns = squares[1:-1] / squares[:-2]
    diagonal = 1 / lengths + np.append(0, turns / lengths[:-1])
    return float(eigvalsh_tridiagonal(diagonal, np.sqrt(turns) / lengths[:-1], "i", (0, 0))[0])
