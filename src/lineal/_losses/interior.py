"""The least check loss of rows in memory: Mehrotra's interior-point method, on the dual."""

from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import UNIT, Floats

_MOST_STEPS, _RESTARTS = 300, 2
# Rows that are multiplied at once, and stay in the cache.
_RUN = 4096
# The duality gap to end on: over a typical residual, and over the loss.
_GAP, _SHARE = 1e-8, 1e-12


class Optimum(NamedTuple):
    coefficients: Floats
    # No coefficients have a smaller loss than this, by weak duality.
    bound: float
    is_unique: bool
    steps: int = 0


def check_loss(residuals: Floats, quantile: float) -> float:
    return float(np.maximum(quantile * residuals, (quantile - 1) * residuals).sum())


def rounding_of(target: Floats) -> float:
    """Return how far rounding may leave a loss off."""
    return 64 * UNIT * float(np.abs(target).sum())


def least_check_loss(rows: Floats, quantile: float, start: Floats | None = None) -> Optimum:
    """Solve from a `start`. `rows` is transposed, with the target last, and times any weights."""

    def loss_of(optimum: Optimum) -> float:
        return check_loss(rows[-1] - optimum.coefficients @ rows[:-1], quantile)

    best = _descended(rows, quantile, start)
    # A far start leaves rounding behind, which a near one does not.
    for _ in range(_RESTARTS):
        if loss_of(best) - best.bound <= 10 * _SHARE * loss_of(best) + rounding_of(rows[-1]):
            break
        again = _descended(rows, quantile, best.coefficients)
        best = min(again, best, key=loss_of)._replace(bound=max(again.bound, best.bound))
    return best


def _descended(rows: Floats, quantile: float, start: Floats | None) -> Optimum:
    """Follow the central path.

    The dual gives each row a share `above` from 0 to 1, with X·above = (1 − τ)·X·1. A residual is
    `surplus` less `deficit`, and at the optimum above·deficit = below·surplus = 0.
    """
    columns, target = rows[:-1], rows[-1]
    coefficients = _solved(columns @ columns.T, columns @ target) if start is None else start.copy()
    residuals, balance = target - coefficients @ columns, (1 - quantile) * columns.sum(axis=1)
    sizes = np.abs(residuals)
    barrier = float(np.median(sizes) + 1e-6 * sizes.mean())
    if sizes.sum() <= rounding_of(target) or not len(columns):
        return Optimum(coefficients, check_loss(residuals, quantile), is_unique=True)
    # Start on the central path, though out of balance.
    smaller = barrier * (1 + 2 * barrier / (sizes + np.hypot(sizes, 2 * barrier)))
    surplus, deficit = smaller + residuals.clip(0), smaller - residuals.clip(None, 0)
    above, below, imbalance = barrier / deficit, barrier / surplus, 1.0
    runs = [slice(at, at + _RUN) for at in range(0, len(target), _RUN)]
    sample = slice(None, None, len(target) // 512 + 1)
    rounding = UNIT * float(np.abs(target).mean())
    for steps in range(_MOST_STEPS):  # noqa: B007
        gap, residuals = above @ deficit + below @ surplus, surplus - deficit
        loss = quantile * surplus.sum() + (1 - quantile) * deficit.sum()
        allowed = min(_GAP * float(np.median(np.abs(residuals[sample]))), _SHARE * loss)
        if imbalance < 1e-13 and gap <= allowed + rounding:
            break
        of_deficit, of_surplus = deficit / above, surplus / below
        weights = 1 / (of_deficit + of_surplus)
        lacking = balance - columns @ above
        normal = np.sum(
            [columns[:, run] * weights[run] @ columns[:, run].T for run in runs], axis=0
        )
        # The predictor aims at a gap of 0.
        move = weights * (
            residuals - _solved(normal, columns @ (weights * residuals) - lacking) @ columns
        )
        to_deficit, to_surplus = -deficit - move * of_deficit, move * of_surplus - surplus
        rises, falls = move / above, move / below
        dual = _length(-rises.min(), falls.max())
        primal = _length(1 + rises.max(), 1 - falls.min())
        reached = (above + dual * move) @ (deficit + primal * to_deficit)
        reached += (below - dual * move) @ (surplus + primal * to_surplus)
        barrier = (reached / gap) ** 3 * gap / (2 * len(target))
        # The corrector aims at the barrier, and takes in the predictor's second-order terms.
        to_deficit = (barrier - move * to_deficit) / above - deficit
        to_surplus = (barrier + move * to_surplus) / below - surplus
        aim = to_deficit - to_surplus
        step = _solved(normal, columns @ (weights * aim) - lacking)
        if not np.isfinite(step).all():
            break
        move = weights * (aim - step @ columns)
        to_deficit -= move * of_deficit
        to_surplus += move * of_surplus
        dual = _length(-(move / above).min(), (move / below).max())
        primal = _length(-(to_deficit / deficit).min(), -(to_surplus / surplus).min())
        move *= dual
        del of_deficit, of_surplus, weights, rises, falls, aim
        above, below, imbalance = above + move, below - move, imbalance * (1 - dual)
        deficit, surplus = deficit + primal * to_deficit, surplus + primal * to_surplus
        coefficients += primal * step
    residuals = target - coefficients @ columns
    # The rows whose share lies inside its range are on every optimal plane.
    nearness = np.abs(surplus - deficit) / (np.median(np.abs(residuals[sample])) + 1e8 * rounding)
    is_basic = np.minimum(above, below) > nearness
    step, _, rank, _ = np.linalg.lstsq(columns[:, is_basic].T, residuals[is_basic], 1e-10)
    polished = target - (coefficients + step) @ columns
    if check_loss(polished, quantile) <= check_loss(residuals, quantile) * (1 + 1e-13):
        coefficients, residuals = coefficients + step, polished
    signs = np.where(above < below, above - (1 - quantile), quantile - below)
    is_balanced = all(abs(one @ signs) <= 1e-9 * np.abs(one).sum() for one in columns)
    bound = float(signs @ residuals) if is_balanced else 0.0
    return Optimum(coefficients, bound, bool(rank == len(columns)), steps)


def _length(*shrinking: float) -> float:
    """Return the longest step that keeps all positive, given the fastest relative falls."""
    return 0.9995 / max(*shrinking, 0.9995)


def _solved(normal: Floats, right: Floats) -> Floats:
    """Solve with a tiny ridge, since an optimum that is not unique makes it singular."""
    diagonal = normal.diagonal()
    return np.linalg.solve(normal + np.diag(1e-15 * diagonal + 1e-300), right).astype(float)
