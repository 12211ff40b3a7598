"""The least check loss of rows in memory: Mehrotra's interior-point method, on the dual."""

from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import UNIT, Floats

_MOST_STEPS, _MOST_TURNS = 300, 12
# Residuals are clipped at this many typical ones.
_FAR = 1e5
# The share by which a loss may exceed its lower bound.
_PROOF = 1e-10
# Rows that are multiplied at once, and stay in the cache.
_RUN = 4096
# The duality gap to end on: over a typical residual, and over the loss.
_GAP, _SHARE = 1e-8, 1e-12


class Optimum(NamedTuple):
    coefficients: Floats
    # What the proof allows, less the gap to a lower bound on the loss. Below 0, it is no proof.
    slack: float
    # The median size of the residuals that are not 0.
    typical: float
    is_unique: bool
    steps: int


def check_loss(residuals: Floats, quantile: float) -> float:
    return float(np.maximum(quantile * residuals, (quantile - 1) * residuals).sum())


def least_check_loss(rows: Floats, quantile: float, start: Floats | None = None) -> Optimum:
    """Solve from a `start`. `rows` is transposed, with the target last, and times any weights.

    Only the sign of a far residual matters, so it is clipped: a wild one would swamp the others.
    """
    columns, coefficients = rows[:-1], np.zeros(len(rows) - 1) if start is None else start
    norms, far = np.sqrt(np.einsum("ij,ij->j", columns, columns)), _FAR
    for turn in range(_MOST_TURNS):
        residuals = rows[-1] - coefficients @ columns
        limits = far * norms * _typical(residuals / np.where(norms > 0, norms, np.inf))
        is_far, target = np.abs(residuals) > limits, residuals.clip(-limits, limits)
        del residuals, limits
        is_near = bool(turn) or start is not None
        step, bound, is_unique, steps = _descended(columns, target, quantile, is_near)
        coefficients, left = coefficients + step, target - step @ columns
        rounding = 64 * UNIT * float(np.linalg.norm(coefficients) * norms.sum())
        slack = _PROOF * (loss := check_loss(left, quantile)) + rounding - (loss - bound)
        if np.any((left[is_far] / target[is_far] < 0.5) & (norms[is_far] > 0)):
            slack, far = -np.inf, far * _FAR
        # A far start leaves rounding behind, which a near one does not.
        elif slack >= 0 and np.abs(target).sum() <= _FAR * (loss + rounding):
            break
    return Optimum(coefficients, slack, _typical(left), is_unique, steps)


def _typical(values: Floats) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0


def _descended(
    columns: Floats, target: Floats, quantile: float, is_near: bool
) -> tuple[Floats, float, bool, int]:
    """Return coefficients, a lower bound on the loss, whether they are unique, and the steps.

    The dual gives each row a share `above` from 0 to 1, with X·above = (1 − τ)·X·1. A residual is
    `surplus` less `deficit`, and at the optimum above·deficit = below·surplus = 0.
    """
    coefficients = (
        np.zeros(len(columns)) if is_near else _solved(columns @ columns.T, columns @ target)
    )
    residuals, balance = target - coefficients @ columns, (1 - quantile) * columns.sum(axis=1)
    sizes = np.abs(residuals)
    barrier = float(np.median(sizes) + 1e-6 * sizes.mean())
    if sizes.sum() <= 64 * UNIT * np.abs(target).sum() or not len(columns):
        return coefficients, check_loss(residuals, quantile), True, 0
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
        del move, rises, falls, residuals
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
        del of_deficit, of_surplus, weights, aim
        above, below, imbalance = above + move, below - move, imbalance * (1 - dual)
        deficit, surplus = deficit + primal * to_deficit, surplus + primal * to_surplus
        coefficients += primal * step
        del move, to_deficit, to_surplus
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
    return coefficients, bound, bool(rank == len(columns)), steps


def _length(*shrinking: float) -> float:
    """Return the longest step that keeps all positive, given the fastest relative falls."""
    return 0.9995 / max(*shrinking, 0.9995)


def _solved(normal: Floats, right: Floats) -> Floats:
    """Solve with a tiny ridge, since an optimum that is not unique makes it singular."""
    diagonal = normal.diagonal()
    return np.linalg.solve(normal + np.diag(1e-15 * diagonal + 1e-300), right).astype(float)
