"""Where a descent ended: enough to report it, and to carry on from it."""

from dataclasses import dataclass
from typing import NamedTuple

from lineal._descent.moments import Moments
from lineal._descent.settings import SGD
from lineal._native.doubledouble import Floats
from lineal._summary.summary import LevelKey


class Epoch(NamedTuple):
    epoch: int
    loss: float
    validation_loss: float | None


@dataclass(frozen=True, eq=False)
class Descent:
    """Parameters are in the data's units: the intercept, the dense terms, then one for each key."""

    solver: SGD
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
