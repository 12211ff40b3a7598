"""Where a descent is: enough to report it, and to carry on from it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lineal._design.coding import Coding, LevelKey
from lineal._engines.progress import Progress
from lineal._engines.threads import blas_threads
from lineal._fitted import Epoch
from lineal._native.doubledouble import Floats
from lineal._rows.moments import Moments
from lineal._solvers.descent.steps import Steps


@dataclass(frozen=True, eq=False)
class Descent:
    """Parameters are in the data's units: the intercept, the dense terms, then one for each key."""

    solver: Steps
    seed: int
    keys: tuple[LevelKey, ...]
    moments: Moments
    # The model, and the noisier iterate that it is an average of.
    beta: Floats
    iterate: Floats
    learning_rate: float
    batch_size: int
    history: tuple[Epoch, ...]
    converged: bool = False
    # The loss at `beta` and its unpenalised part, if every row was there to measure them on.
    loss: float | None = None
    squared_error: float | None = None
    # Why it ended, if it has not converged: "epochs", "tol", "validation", "rising", "one pass".
    stopped: str | None = "one pass"


@dataclass(frozen=True, eq=False)
class Conjugate:
    """The end of conjugate gradients, with parameters as in `Descent`."""

    beta: Floats
    # The standard deviation of each parameter's column, and of the target.
    spread: Floats
    history: tuple[Epoch, ...]
    converged: bool
    tol: float
    loss: float
    # The mean squares of the residuals, and of the target about what an intercept alone explains.
    squared_error: float
    total_square: float
    keys: tuple[LevelKey, ...] = ()
    # Whether the dual system gave the solution, and the iterations only polished it.
    is_dual: bool = False


def in_model_order(
    coding: Coding, keys: Sequence[LevelKey], beta: Floats, spread: Floats
) -> tuple[Floats, Floats]:
    """The estimates and the spreads of a `Fitted`, from arrays over the parameters."""
    positions = coding.positions(keys)
    estimates = np.append(beta[: int(coding.design.intercept)], np.append(beta, 0.0)[positions])
    return estimates, np.append(np.append(spread[:-1], 0.0)[positions], spread[-1])


def loss_measures(
    coding: Coding, loss: float, squared_error: float, total: float
) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        r2 = float(1 - squared_error / np.float64(total))
    variance = squared_error * coding.tally.weight / coding.observations
    return {"loss": float(loss), "sigma2_mle": float(variance), "r2": r2}


@contextmanager
def reporting(
    progress: Progress, noun: str, total: int | None = None
) -> Iterator[Callable[[Epoch], None]]:
    """For the length of a descent, whose own threads leave none for BLAS."""
    with progress._replace(total=total).bar() as advance, blas_threads(1):
        yield lambda epoch: advance(1, f"{noun} {epoch.epoch:,}, loss {epoch.loss:.6g}")
