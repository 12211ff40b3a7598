"""A fitted model as plain, immutable data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lineal._design.coding import Coding, Column, LevelKey, Levels
from lineal._design.design import Design
from lineal._design.objective import Objective
from lineal._design.tally import Tally
from lineal._errors import LinealError
from lineal._native.doubledouble import Floats
from lineal._rows.total import Total
from lineal._sources.scan import Fingerprint
from lineal._summary.cholesky import Cholesky
from lineal._summary.solution import Solution
from lineal._summary.summary import Summary
from lineal._summary.swept import Swept
from lineal._summary.system import Selection, System, system_of
from lineal._summary.vcov import Vcov

INTERCEPT_NAME = "(Intercept)"


class Epoch(NamedTuple):
    epoch: int
    loss: float
    validation_loss: float | None


@dataclass(frozen=True)
class Evidence:
    """What a solver says of its answer."""

    # For the table's heading, and for lines below it.
    outcome: str
    remarks: tuple[str, ...] = ()
    converged: bool = True
    # The entries of `to_dict` that only the solver knows.
    measures: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[Epoch, ...] | None = None
    seed: int = 0


@dataclass(frozen=True)
class Curve:
    """Rising strengths, with the held-out mean squared error and its standard error over folds."""

    ridge: list[float]
    mse: list[float]
    stderr: list[float]
    folds: int
    # If that is what was searched.
    lasso: list[float] | None = None
    rule: str = "min"
    # Where no summary can give the path: the slopes that are ever not 0, and their values.
    terms: list[int] | None = None
    slopes: list[list[float]] | None = None

    @property
    def strengths(self) -> list[float]:
        return self.ridge if self.lasso is None else self.lasso

    @property
    def chosen(self) -> int:
        least = int(np.argmin(self.mse))
        if self.rule == "min":
            return least
        return int(np.flatnonzero(np.array(self.mse) <= self.mse[least] + self.stderr[least])[-1])

    @property
    def best(self) -> float:
        return self.strengths[self.chosen]


@dataclass(frozen=True, eq=False)
class Structure:
    """What a model with absorbed effects or instruments has besides its own summary."""

    # The rows as they were read: with the instruments among the terms, and with singletons.
    read: Coding
    swept: Swept
    # Its column of the swept summary. A first stage's is not the target's.
    target: int
    # The target's norm about its mean, and what the effects leave of it.
    total_norm: float
    within_norm: float
    first_stages: Mapping[str, "Fit"] = field(default_factory=dict)
    # For `to_dict`.
    tests: Mapping[str, Any] = field(default_factory=dict)

    def require_whole(self, action: str) -> None:
        if self.target != self.swept.summary.dense - 1:
            raise LinealError(f"A first stage cannot be {action} by itself. Use its model.")


@dataclass(frozen=True, eq=False)
class Fit:
    coding: Coding
    objective: Objective
    # The `Solver` that would fit it again.
    solver: Any
    # The intercept if there is one, and the slopes.
    estimates: Floats
    evidence: Evidence
    # The combinations of levels that the rows had.
    keys: tuple[LevelKey, ...]
    # From the normal equations.
    summary: Summary | None = None
    solution: Solution | None = None
    covariance: Vcov | None = None
    # From passes over the rows: where they ended, which only the solver and the model file read;
    # and the standard deviation of each slope's column and of the target.
    state: Any = None
    spreads: Floats | None = None
    # The mean of each slope's column, where the state has it.
    means: Floats | None = None
    curve: Curve | None = None
    # The search that chose SGD's settings, from the best trial to the worst.
    trials: tuple[dict[str, Any], ...] = ()
    left_out: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # The files that the rows came from.
    seen: tuple[Fingerprint, ...] = ()
    # How its terms were selected from those of a larger model.
    selection: str | None = None
    # With one, `summary` has a dense column for the ones, for each slope, and for the target.
    structure: Structure | None = None

    @property
    def design(self) -> Design:
        return self.coding.design

    @property
    def tally(self) -> Tally:
        return self.coding.tally

    @property
    def levels(self) -> Levels:
        return self.coding.levels

    @property
    def columns(self) -> list[Column]:
        """The columns that have a slope."""
        return self.coding.columns

    @property
    def coefficient_names(self) -> list[str]:
        return [INTERCEPT_NAME] * self.design.intercept + [column.name for column in self.columns]

    @property
    def slopes(self) -> Floats:
        return self.estimates[int(self.design.intercept) :]

    @property
    def intercept(self) -> float:
        return float(self.estimates[0]) if self.design.intercept else 0.0

    @property
    def n(self) -> int | float:
        return self.coding.observations

    @property
    def se(self) -> str:
        return self.covariance.kind if self.covariance else "none"

    @property
    def remembered(self) -> Total[Any]:
        """What stands in for its rows in an update."""
        return Total(self.summary or self.state, self.tally)

    def require_solution(self, wanted: str) -> Solution:
        if not self.objective.is_smooth:
            raise LinealError(f"A model with {self.objective.penalty_name} has no {wanted}.")
        if self.solution is None:
            raise LinealError(
                f"A model fitted by {self.solver.title} has no {wanted}. "
                "That takes the normal equations: see --solver exact."
            )
        return self.solution

    def require_summary(self, action: str) -> None:
        if self.summary is None:
            raise LinealError(
                f"A model fitted by {self.solver.title} keeps no summary of its rows, so it cannot "
                f"be {action}. Fit all the rows again."
            )

    def require_plain(self, wanted: str) -> None:
        if self.structure:
            has = self.structure.read.design.structure_name
            raise LinealError(f"A model with {has} has no {wanted}.")

    @property
    def digits(self) -> tuple[float | None, float | None]:
        """Bounds for the slopes and for the summary. An iteration gives only estimates."""
        if not self.solution or (self.structure and not self.structure.swept.is_proven):
            return None, None
        return self.solution.digits, self.solution.summary_digits

    def system(self) -> System:
        assert self.summary is not None
        if self.structure:
            return system_of(
                self.summary, Selection.whole(self.summary, self.design), self.objective
            )
        return system_of(self.summary, Selection.of(self.summary, self.coding), self.objective)

    def factorise(self) -> Cholesky:
        """The result is as large as the summary and follows from it, so it is not stored."""
        return Cholesky(self.system(), self.require_solution("factorisation").precise)
