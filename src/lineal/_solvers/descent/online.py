"""Averaged SGD in one pass, for pipes and for updates. It never claims to have converged."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lineal._data import windows
from lineal._data.moments import Coordinates, Moments, Roles
from lineal._data.resident import Reader, roles_of
from lineal._data.rows import MANY_ROWS, SAMPLE_ROWS, Rows
from lineal._design.design import Design
from lineal._design.tally import Tally
from lineal._engines.threads import Executor
from lineal._solvers.descent.loss import WILD, DivergenceError, Objective
from lineal._solvers.descent.offline import starting_point
from lineal._solvers.descent.state import Descent, Epoch
from lineal._solvers.sgd import SGD
from lineal._summary.system import Penalty

_HISTORY_KEPT = 1000


def learn_online(
    solver: SGD,
    seed: int,
    penalty: Penalty,
    design: Design,
    reader: Reader,
    executor: Executor,
    earlier: tuple[Descent, Tally] | None = None,
) -> Descent | None:
    """None if no row was usable."""
    state, tally = earlier or (None, Tally())

    def advance(state: Descent | None, rows: Rows, moments: Moments) -> Descent:
        keys = tuple(reader.packer.columns)
        roles = roles_of(design, tally + reader.total.tally, keys)
        moved = _advance(solver, seed, penalty, state, rows, moments, roles, executor)
        return replace(moved, keys=keys)

    if found := reader.in_place(trusting=True):
        # An unseen NaN looks like divergence, so look at every row before believing it.
        with suppress(DivergenceError):
            return advance(state, *found[:2])
    for rows, moments in _windows(reader):
        state = advance(state, rows, moments)
    return state


def _windows(reader: Reader) -> Iterator[tuple[Rows, Moments]]:
    if found := reader.in_place():
        yield found[:2]
        return
    if reader.reads_matrices:
        yield from reader.matrices()
    waiting = []
    for table in reader.tables():
        waiting.append(table)
        if sum(part.nbytes for part in waiting) >= windows.WINDOW_BYTES:
            rows, waiting = reader.packer.rows(np.concatenate(waiting)), []
            yield rows, reader.measure(rows)
    if waiting:
        rows = reader.packer.rows(np.concatenate(waiting))
        yield rows, reader.measure(rows)


def _advance(
    solver: SGD,
    seed: int,
    penalty: Penalty,
    state: Descent | None,
    rows: Rows,
    own: Moments,
    roles: Roles,
    executor: Executor,
) -> Descent:
    """The state is in the data's units, so the standardisation is free to follow the rows."""
    size = len(roles.is_free)
    moments = own if state is None else state.moments.widened(size) + own
    seen = moments.rows - own.rows
    rng = np.random.default_rng([seed, 2, seen])
    coordinates = (Coordinates.raw if solver.plain else Coordinates.standard)(
        moments, roles, penalty
    )
    # Weights are taken relative to the mean of all so far, and a full batch is these rows.
    pooled = replace(own, weight=own.rows * moments.weight / moments.rows)
    objective = Objective(lambda: [rows], pooled, coordinates, executor)
    step = objective.choose_step(solver, rows)
    if solver.learning_rate == "auto" and not solver.plain:
        # A few small rows would suggest a step that the usual ones cannot bear.
        typical = float(coordinates.scale**2 @ _squares(moments, coordinates))
        step = step._replace(rate=min(step.rate, step.batch / (2 * typical or 1)))
    if state is None:
        theta = starting_point(solver, coordinates, moments, rng)
        average = theta.copy()
    else:
        theta, average = (
            coordinates.to_theta(np.pad(beta, (0, size - len(beta))))
            for beta in (state.iterate, state.beta)
        )
    # A short first window may be all the rows. Otherwise the loss only has to show a trend.
    is_measured = state is None and rows.size < MANY_ROWS
    sample = rows if is_measured else rows.sampled(SAMPLE_ROWS)
    measuring = replace(
        objective, windows=lambda: [sample], moments=replace(own, weight=sample.weight)
    )
    # Later losses are not measured against the one before, or they could rise for ever by steps.
    at_start = 0.0 if step.is_capped else _random_start_loss(solver, coordinates, moments)
    order = rows.shuffled(rng, not solver.plain) if solver.shuffle else rows
    objective.descend([order], step, theta, average, seen)

    model = theta if solver.plain else average
    history = state.history if state else ()
    number, loss = history[-1].epoch + 1 if history else 1, measuring.evaluate(model)[0]
    bound = WILD * max(at_start, moments.variance[-1] + moments.mean[-1] ** 2)
    if not np.isfinite(loss) or (loss > bound and not step.is_capped):
        raise step.diverged(number)
    shrinkage = float(coordinates.penalty @ model**2)
    return Descent(
        solver,
        seed,
        (),
        moments,
        coordinates.to_beta(model),
        coordinates.to_beta(theta),
        step.rate,
        step.batch,
        (*history[1 - _HISTORY_KEPT :], Epoch(number, loss, None)),
        loss=loss if is_measured else None,
        squared_error=max(2 * loss - shrinkage, 0.0) if is_measured else None,
    )


def _random_start_loss(solver: SGD, coordinates: Coordinates, moments: Moments) -> float:
    """On raw columns, the start from N(0, 0.01²) may be far worse than predicting nothing."""
    is_raw = solver.plain and solver.init == "random"
    return 1e-4 * float(_squares(moments, coordinates).sum()) if is_raw else 0.0


def _squares(moments: Moments, coordinates: Coordinates) -> np.typing.NDArray[np.float64]:
    return (moments.variance + (moments.mean - coordinates.centre) ** 2)[:-1]
