"""The loss over some rows: its value, its gradient, and steps down it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from lineal._engines.threads import Engine
from lineal._errors import LinealError
from lineal._native.descent import Pace, add_gradient, descend, sum_norms
from lineal._native.doubledouble import Floats
from lineal._rows.moments import Moments
from lineal._rows.packed import MANY_ROWS, Packed
from lineal._rows.resident import Resident
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.steps import Steps

_SAMPLE_ROWS = 2048
_POWER_STEPS = 8
_BATCH_ROWS = 32
# Steps in an epoch.
_LEAST_STEPS, _AMPLE_STEPS = 256, 30_000
# A loss this many times that of predicting nothing is no slow start.
WILD = 1e4


class DivergenceError(LinealError):
    """The learning rate is too large for the data."""


class Step(NamedTuple):
    rate: float
    batch: int
    # The rate that the data suggests.
    safe_rate: float
    is_capped: bool

    def diverged(self, epoch: int) -> DivergenceError:
        lower = min(self.safe_rate, self.rate / 10)
        automatic = "" if self.rate == self.safe_rate else "auto, or "
        return DivergenceError(
            f"SGD diverged in epoch {epoch:,} (learning rate {self.rate:g}, batch size "
            f"{self.batch:,}). Try --learning-rate {automatic}{lower:.2g}."
        )


@dataclass(frozen=True)
class Loss:
    windows: Callable[[], Iterable[Packed]]
    moments: Moments
    coordinates: Coordinates
    engine: Engine

    @staticmethod
    def on(rows: Resident, coordinates: Coordinates) -> "Loss":
        return Loss(rows.windows, rows.moments, coordinates, rows.engine)

    def evaluate(self, theta: Floats, target_share: float = 1.0) -> tuple[float, Floats]:
        """L(θ) and its gradient. With no share of the target, these are θᵀHθ/2 and Hθ."""
        centre, scale, penalty = vars(self.coordinates).values()
        total = self.mean_of(partial(_sums, centre, theta * scale, target_share))
        return float(total[-1] + penalty @ theta**2) / 2, total[:-1] * scale + penalty * theta

    def mean_of(self, work: Callable[[Packed], Floats]) -> Floats:
        """The sum of `work` over all the rows, divided by their weight."""
        size = len(self.coordinates.scale)
        sums = (self.engine.map_reduce(rows.pieces(size), work, add) for rows in self.windows())
        return np.asarray(sum(part for part in sums if part is not None) / self.moments.weight)

    def choose_step(self, solver: Steps, rows: Packed) -> Step:
        """η = ½·B / (R² + (B − 1)·λ), with R² = E‖z‖⁴/E‖z‖² and λ the top eigenvalue of H."""
        sample = rows.sampled(_SAMPLE_ROWS)
        per_weight = self.moments.rows / self.moments.weight
        centre, scale = self.coordinates.centre, self.coordinates.scale
        vector = np.cos(np.arange(len(scale))) + 1.0
        for _ in range(min(_POWER_STEPS, sample.size + 1)):
            sums = _sums(centre, scale * vector / (np.linalg.norm(vector) or 1), 0.0, sample)
            vector = sums[:-1] * scale * (per_weight / sample.size)
        radius = float(np.nan_to_num(per_weight * _radius(self.coordinates, sample)))
        top = float(np.nan_to_num(np.linalg.norm(vector)))
        batch = self._batch(solver, radius / (top or 1))
        curvature = (radius + (batch - 1) * top) / batch
        if solver.plain:
            # Nothing caps a step here, so it must bear an outlier that the sample has missed.
            peak = (self.moments.peak[:-1] * scale**2).max()
            curvature = max(curvature, per_weight * peak / batch / 2)
        safe_rate = 0.5 / float(curvature + self.coordinates.penalty.max() or 1)
        if solver.learning_rate == "auto":
            return Step(safe_rate, batch, safe_rate, is_capped=not solver.plain)
        return Step(solver.learning_rate, batch, safe_rate, is_capped=False)

    def _batch(self, solver: Steps, critical: float) -> int:
        """Beyond R²/λ rows a batch allows no longer step, so only ample rows can afford more."""
        rows = self.moments.rows
        if solver.batch_size != "auto":
            return rows if solver.batch_size == "full" else min(solver.batch_size, rows)
        affordable = min(max(critical, rows / _AMPLE_STEPS), rows / _LEAST_STEPS)
        return min(_BATCH_ROWS, rows if solver.plain else max(int(affordable), 1))

    def descend(
        self,
        windows: Iterable[Packed],
        step: Step,
        theta: Floats,
        average: Floats,
        seen: int = 0,
        anchor_gradient: Floats | None = None,
    ) -> None:
        """One pass, which moves `theta` and `average` in place.

        With `anchor_gradient` it is SVRG: θ is then a displacement d from the anchor, and a batch's
        gradient is its own H·d plus the anchor's full gradient, so its noise shrinks with d.
        """
        if step.batch == self.moments.rows > _SAMPLE_ROWS:
            # The one batch may span windows.
            gradient = self.evaluate(theta, float(anchor_gradient is None))[1]
            theta -= step.rate * (
                gradient if anchor_gradient is None else gradient + anchor_gradient
            )
            average[:] = theta
            return
        for rows in windows:
            chains = _chains(rows) if step.is_capped else [rows]
            run = partial(
                _descend, self, step, anchor_gradient, seen // len(chains), theta, average
            )
            ends = list(self.engine.map(chains, run))
            theta[:], average[:] = np.mean(ends, axis=0) if len(ends) > 1 else ends[0]
            seen += rows.size


def _chains(rows: Packed) -> list[Packed]:
    """Two descents on alternate rows, averaged, are as good as one on all when rows are plenty."""
    if rows.size < max(MANY_ROWS, 1000 * rows.dense.shape[1]):
        return [rows]
    return [rows.using(rows.used[0::2]), rows.using(rows.used[1::2])]


def _descend(
    surface: Loss,
    step: Step,
    anchor_gradient: Floats | None,
    seen: int,
    theta: Floats,
    average: Floats,
    rows: Packed,
) -> tuple[Floats, Floats]:
    centre, scale, penalty = vars(surface.coordinates).values()
    theta, average, edge = theta.copy(), average.copy(), rows.dense.shape[1] + 1
    # Averaging sweeps all the columns, so it waits until more entries than that have gone by.
    period = 8 * len(theta) / (step.batch * (edge + rows.entries_per_row))
    steps = Pace(
        step.rate,
        step.batch,
        max(int(period), 1),
        seen,
        float(anchor_gradient is None),
        surface.moments.rows / surface.moments.weight,
        step.is_capped,
    )
    drift = np.zeros(len(theta)) if anchor_gradient is None else anchor_gradient
    descend(rows.arrays, rows.used, centre, scale, steps, penalty, drift, theta, average)
    return theta, average


def _sums(centre: Floats, slopes: Floats, target_share: float, rows: Packed) -> Floats:
    """Σw·r·(x − centre), followed by Σw·r²."""
    sums = np.zeros(len(slopes) + 1)
    add_gradient(rows.arrays, rows.used, centre, slopes, target_share, sums)
    return sums


def _radius(coordinates: Coordinates, rows: Packed) -> float:
    """Σ(w‖z‖²)² / Σw‖z‖²"""
    norms, squares = sum_norms(rows.arrays, rows.used, coordinates.centre, coordinates.scale)
    return squares / (norms or 1)
