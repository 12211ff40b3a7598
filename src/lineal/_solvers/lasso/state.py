"""Where coordinate descent has ended, and the model that follows."""

from dataclasses import dataclass

import numpy as np

from lineal._design.coding import Coding, LevelKey
from lineal._design.objective import Objective
from lineal._diagnosis import Code
from lineal._errors import InputError
from lineal._fitted import Evidence, Fit
from lineal._message import Message, option
from lineal._native.doubledouble import Floats
from lineal._solvers.descent.state import loss_measures
from lineal._solvers.solver import Solver
from lineal._summary.summary import Summary

# Converged means a duality gap within this share of the loss that no slopes would give.
ALLOWED_GAP = 1e-10


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The end of coordinate descent. `sds` are the sds of the columns and then the target."""

    estimates: Floats
    sds: Floats
    means: Floats
    loss: float
    # The mean squares of the residuals, and of the target about what an intercept alone explains.
    squared_error: float
    total_square: float
    gap: float
    sweeps: int
    keys: tuple[LevelKey, ...]

    @property
    def converged(self) -> bool:
        return bool(self.gap <= ALLOWED_GAP * max(self.total_square / 2, self.loss))


def model_of(
    solver: Solver,
    coding: Coding,
    objective: Objective,
    end: Coordinate,
    summary: Summary | None = None,
) -> Fit:
    if not np.isfinite([*end.estimates, end.loss, end.gap, end.total_square]).all():
        raise InputError("The squares of the data lie beyond float64. Rescale it.")
    slopes = end.estimates[int(coding.design.intercept) :]
    measures = loss_measures(coding, end.loss, end.squared_error, end.total_square)
    count = f"{np.count_nonzero(slopes):,} of {len(slopes):,} slopes are not zero"
    evidence = Evidence(
        f"coordinate descent, {'' if end.converged else 'not '}converged",
        (Message.of(f"{count}; duality gap {end.gap:.1g}"),),
        end.converged,
        measures | {"duality_gap": end.gap, "iterations": end.sweeps},
        sds=end.sds,
        means=end.means,
    )
    fitted = Fit(coding, objective, solver, end.estimates, evidence, end.keys, summary, state=end)
    if end.converged:
        return fitted
    doubt = (
        f"Coordinate descent has not converged: the loss may be {end.gap:.2g} above the best. "
        "Drop terms that nearly repeat others, or add a small " + option("ridge") + "."
    )
    return fitted.with_findings(notes=(Code.NOT_CONVERGED.saying(doubt),))
