"""What a solver offers: what it refuses, what it costs, and a model.

The constants of the costs are fitted to `make bench SUITES=planner`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._errors import InputError, OptionError
from lineal._fitted import Curve, Fit
from lineal._message import Message, option
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._solvers.draft import Draft
from lineal._solvers.work import Work
from lineal._sources.batch import Level

# Up to this many terms, the normal equations are always the choice.
EXACT_TERMS = 1000
_NO_WORK = Work()
# Beyond this and its inverse, float64 lacks the ridges that would free a column, or flatten it.
_LEAST_VARIANCE = 1e-305


class Shape(NamedTuple):
    """The sizes and needs of a fit that are known before it starts."""

    rows: float = 1
    terms: int = 0
    # The columns that are stored densely, and the other values in a row.
    dense: int = 0
    entries: float = 0.0
    # Whether the other values are levels of categories, not those of a sparse matrix.
    is_coded: bool = False
    is_table: bool = False
    # One reading of a file.
    reading: Work = _NO_WORK
    folds: int = 0
    # Whether the means to impute differ from fold to fold.
    refills_folds: bool = False
    is_precise: bool = False
    # Whether the rows lie with workers, so that no one of them sees them all.
    is_distributed: bool = False
    is_on_spark: bool = False
    # What the solver would have to work through: absorbed effects, say.
    steps: str = ""
    has_client: bool = False
    has_held_out: bool = False
    # Standard errors: "wanted", "none", or "auto" for classical ones where they come cheap.
    errors: str = "auto"

    @property
    def nonzeros(self) -> float:
        return self.rows * (self.dense + self.entries)


@dataclass(frozen=True)
class Cost:
    complexity: str
    operations: float
    memory: float
    once: Work
    each_pass: Work | None = None
    passes: int = 1

    @property
    def work(self) -> Work:
        return self.once + (self.each_pass or _NO_WORK).times(self.passes)


class Sample(Protocol):
    """Some rows in the form that a solver's path reads. `points` have a column for each fit."""

    @property
    def coding(self) -> Coding: ...

    @property
    def weight(self) -> float: ...

    @property
    def rows(self) -> float:
        """The number of rows, or the sum of their frequencies."""

    @property
    def fold(self) -> Level:
        """The name of its fold, if it is a single fold."""

    @property
    def target_moments(self) -> tuple[float, float]:
        """The mean and the variance of the target."""

    def variances(self, standardize: bool) -> Floats:
        """Return the variances of the penalised columns, in the units that the penalty takes."""

    def by_fold(self) -> Sequence[tuple[Self, Self]]:
        """Return the training rows and the held-out rows of each fold that is scored."""

    def errors(self, points: Floats) -> Floats:
        """Return the mean squared error of each fit."""

    def estimates(self, points: Floats) -> Floats:
        """Return the intercept, or 0, and the slopes of each fit."""


class Scored(NamedTuple):
    """A stretch of a path: the held rows' errors by strength and by target, and any points."""

    errors: Floats
    converged: bool
    points: Floats | None = None


class Solver(ABC):
    # In options and results; in a sentence; and for one entry of a history.
    name: ClassVar[str]
    title: ClassVar[str]
    step: ClassVar[str] = "Iteration"
    # Whether it ends at the best loss, as one that "auto" picks must.
    reaches_optimum: ClassVar[bool] = True
    # Whether its memory is that of a summary, which levels found on the way may make too much.
    summarises: ClassVar[bool] = False
    # Whether it takes up `Problem.earlier`.
    updates: ClassVar[bool] = False
    # Whether one `sample` serves several targets.
    shares_folds: ClassVar[bool] = False
    # Whether it takes a lasso, bounds and factors on the penalty.
    takes_kinks: ClassVar[bool] = False
    # The strengths that cross-validation tries by default.
    path_length: ClassVar[int] = 30

    def refuses(self, objective: Objective, shape: Shape) -> str | Message | None:
        """Return why it cannot do this fit, if it cannot."""
        if objective.factors and not self.takes_kinks:
            refusal = f" does not go with {self.title}. Use "
            return option("penalize") + refusal + option("solver", "cd") + "."
        if not (objective.is_smooth or self.takes_kinks):
            refusal = f"{objective.penalty_name} does not go with {self.title}. Use "
            return refusal + option("solver", "cd") + "."
        if shape.steps and not self.summarises:
            cause = f" does not go with {shape.steps}, which take a summary of the rows."
            return option("solver", self.name) + cause
        if shape.refills_folds and not self.summarises:
            cause = f" is cross-validated on summaries, which {self.title} lacks."
            return option("missing", "impute") + cause
        if shape.has_held_out:
            return "validation goes with the SGD solver, which stops early on it."
        if shape.errors == "wanted" and not self.summarises:
            return f"{self.title} gives no standard errors: se and cluster need the exact solver."
        return None

    @abstractmethod
    def cost(self, objective: Objective, shape: Shape) -> Cost: ...

    @abstractmethod
    def solve(self, problem: Problem, objective: Objective) -> Fit:
        """Return the fit of one target, under fixed penalties."""

    def draft(self, problem: Problem, objective: Objective) -> Draft:
        """Return the fits of all the targets. A solver may put off all but their estimates."""
        return Draft.of([self.solve(one, objective) for one in problem.named().by_target()])

    def draft_at_best(self, problem: Problem, searched: Objective, curve: Curve) -> Draft:
        """Return the fits at the strength that cross-validation has chosen."""
        return self.draft(problem, searched.at(curve.best)).then(partial(replace, curve=curve))

    def within(self, passes: int) -> Self | None:
        """Return a copy that gives up after that many passes, or None if it never would."""
        return None

    # The `sample` that the later methods take is of whatever class this one returns.
    def sample(self, problem: Problem) -> Sample:
        raise OptionError(f"{self.title} does not cross-validate.")

    def repays_threads(self, sample: Any) -> bool:
        """Tell whether the folds' paths are better followed side by side."""
        return self.takes_kinks

    def default_strengths(self, sample: Any, objective: Objective) -> list[float]:
        return self.ridges_for(sample.variances(objective.standardize))

    def ridges_for(self, variances: Floats) -> list[float]:
        """Return ridges from too weak to move any slope to strong enough to flatten them all."""
        varying = variances[variances > 0] if variances.any() else np.ones(1)
        if not _LEAST_VARIANCE < varying.min() <= varying.sum() < 1 / _LEAST_VARIANCE:
            raise beyond_penalty()
        low, high = varying.min() * 1e-8, varying.sum() * 1e2
        return [float(f"{value:.3g}") for value in np.geomspace(low, high, self.path_length)]

    def path(
        self, sample: Any, objective: Objective, strengths: Floats
    ) -> Iterator[tuple[Floats, bool]]:
        """Yield the points for falling strengths, some at a time, and whether they converged."""
        raise OptionError(f"{self.title} does not cross-validate.")

    def scored_path(
        self, training: Any, held: Any, objective: Objective, strengths: Floats
    ) -> Iterator[Scored]:
        """Yield the held rows' errors along `path`."""
        for points, converged in self.path(training, objective, strengths):
            yield Scored(held.errors(points)[:, None], converged, points)


def beyond_penalty() -> InputError:
    return InputError(
        "A penalty in the units of these columns lies beyond float64. Rescale them, or use "
        + option("standardize", True)
        + "."
    )


def pass_work(
    shape: Shape, dense_factor: float, sparse_factor: float, python_share: float = 1
) -> Work:
    # The vectors of a wide matrix outgrow the fastest cache.
    dense_factor *= 1 + min(shape.dense / 6e4, 1)
    in_order = 8 * shape.rows * shape.dense * dense_factor + 600 * shape.terms * python_share
    scattered = shape.rows * (3 + shape.entries * sparse_factor) + 3e5 * python_share
    return Work(0, in_order, scattered).times(0.8)


def loading_work(shape: Shape) -> Work:
    naming = shape.terms * 1e4 * shape.is_coded
    return shape.reading + Work(0, 8 * shape.nonzeros * (30 if shape.is_table else 3), naming)


def resident_memory(shape: Shape) -> float:
    """Estimate the bytes held. All but a few windows of a table's rows can wait on disk."""
    rows = min(48 * shape.nonzeros, 2**28) if shape.is_table else 0.0
    return rows + shape.terms * (1500.0 if shape.is_coded else 300.0)
