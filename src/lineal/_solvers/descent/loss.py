"""The loss over some rows: its value, its gradient, and steps down it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from lineal._engines.threads import Engine
from lineal._errors import LinealError
from lineal._message import Message, solver_option
from lineal._native.descent import Pace, add_gradient, descend, sum_norms
from lineal._native.doubledouble import Floats
from lineal._rows.moments import Moments
from lineal._rows.packed import MANY_ROWS, Packed
from lineal._rows.resident import Resident
from lineal._solvers.descent.coordinates import Coordinates
from lineal._solvers.descent.state import Steps

_SAMPLE_ROWS = 2048
_POWER_STEPS = 8
_BATCH_ROWS = 32
# Steps in an epoch.
_LEAST_STEPS, _AMPLE_STEPS = 256, 30_000
# A loss this many times that of predicting nothing is no slow start.
WILD = 1e4


class DivergenceError(LinealError):
    """The learning rate is too large for the data."""


class StepSize(NamedTuple):
    rate: float
    batch: int
    # The rate that the data suggests.
    safe_rate: float
    is_capped: bool

    def diverged(self, epoch: int) -> DivergenceError:
        lower = f"{min(self.safe_rate, self.rate / 10):.2g}"
        if self.rate == self.safe_rate:
            advice = Message(f"lineal.SGD(learning_rate={lower})", f"--learning-rate {lower}")
        else:
            advice = solver_option("SGD", "learning_rate", "auto") + f", or {lower}"
        return DivergenceError(
            f"SGD diverged in epoch {epoch:,} (learning rate {self.rate:g}, batch size "
            f"{self.batch:,}). Try " + advice + "."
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
        """Return L(θ) and its gradient. With no share of the target, these are θᵀHθ/2 and Hθ."""
        centre, scale, penalty = vars(self.coordinates).values()
        total = self.mean_of(partial(_sums, centre, theta * scale, target_share))
        return float(total[-1] + penalty @ theta**2) / 2, total[:-1] * scale + penalty * theta

    def mean_of(self, work: Callable[[Packed], Floats]) -> Floats:
        """Return the sum of `work` over all the rows, divided by their weight."""
        size = len(self.coordinates.scale)
        sums = (self.engine.map_reduce(rows.pieces(size), work, add) for rows in self.windows())
        return np.asarray(sum(part for part in sums if part is not None) / self.moments.weight)

    def choose_step(self, solver: Steps, rows: Packed) -> StepSize:
        """Choose η = ½·B / (R² + (B − 1)·λ), with R² = E‖z‖⁴/E‖z‖² and λ H's top eigenvalue."""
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
            return StepSize(safe_rate, batch, safe_rate, is_capped=not solver.plain)
        return StepSize(solver.learning_rate, batch, safe_rate, is_capped=False)

    def _batch(self, solver: Steps, critical: float) -> int:
        """Choose the batch size. Past R²/λ rows it allows no longer step, so needs ample rows."""
        rows = self.moments.rows
        if solver.batch_size != "auto":
            return rows if solver.batch_size == "full" else min(solver.batch_size, rows)
        affordable = min(max(critical, rows / _AMPLE_STEPS), rows / _LEAST_STEPS)
        return min(_BATCH_ROWS, rows if solver.plain else max(int(affordable), 1))

    def descend(
        self,
        windows: Iterable[Packed],
        step: StepSize,
        theta: Floats,
        average: Floats,
        seen: int = 0,
        anchor_gradient: Floats | None = None,
    ) -> None:
        """Make one pass, which moves `theta` and `average` in place.

        With `anchor_gradient` it is SVRG: θ is then a displacement d from the anchor, and a batch's
        gradient is H·d on its rows plus the anchor's full gradient, so its noise shrinks with d.
        """
        if step.batch == self.moments.rows > _SAMPLE_ROWS:
            # The one batch may span windows.
            gradient = self.evaluate(theta, float(anchor_gradient is None))[1]
            if anchor_gradient is not None:
                gradient = gradient + anchor_gradient
            theta -= step.rate * gradient
            average[:] = theta
            return
        for rows in windows:
            chains = _chains(rows) if step.is_capped else [rows]
            seen_by_each = seen // len(chains)
            run = partial(_descend, self, step, anchor_gradient, seen_by_each, theta, average)
            ends = list(self.engine.map(chains, run))
            theta[:], average[:] = np.mean(ends, axis=0) if len(ends) > 1 else ends[0]
            seen += rows.size


def _chains(rows: Packed) -> list[Packed]:
    """Split plentiful rows in two: descents on alternate rows, averaged, are as good as one."""
    if rows.size < max(MANY_ROWS, 1000 * rows.dense.shape[1]):
        return [rows]
    return [rows.using(rows.used[0::2]), rows.using(rows.used[1::2])]


def _descend(
    surface: Loss,
    step: StepSize,
    anchor_gradient: Floats | None,
    seen: int,
    theta: Floats,
    average: Floats,
    rows: Packed,
) -> tuple[Floats, Floats]:
    centre, scale, penalty = vars(surface.coordinates).values()
    theta, average, edge = theta.copy(), average.copy(), rows.dense.shape[1] + 1
    # Averaging sweeps all the columns, so it waits until more entries than that have gone by.
    period = max(int(8 * len(theta) / (step.batch * (edge + rows.entries_per_row))), 1)
    target_share = float(anchor_gradient is None)
    per_weight = surface.moments.rows / surface.moments.weight
    steps = Pace(step.rate, step.batch, period, seen, target_share, per_weight, step.is_capped)
    drift = np.zeros(len(theta)) if anchor_gradient is None else anchor_gradient
    descend(rows.arrays, rows.used, centre, scale, steps, penalty, drift, theta, average)
    return theta, average


def _sums(centre: Floats, slopes: Floats, target_share: float, rows: Packed) -> Floats:
    """Return Σw·r·(x − centre), followed by Σw·r²."""
    sums = np.zeros(len(slopes) + 1)
    add_gradient(rows.arrays, rows.used, centre, slopes, target_share, sums)
    return sums


def _radius(coordinates: Coordinates, rows: Packed) -> float:
    """Return Σ(w‖z‖²)² / Σw‖z‖²."""
    norms, squares = sum_norms(rows.arrays, rows.used, coordinates.centre, coordinates.scale)
    return squares / (norms or 1)
