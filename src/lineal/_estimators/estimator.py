"""What an estimator offers, and the simplest one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from lineal._design.objective import Objective
from lineal._estimators.method import Method
from lineal._problem.problem import Problem
from lineal._solvers.draft import Draft


class Estimator(ABC):
    """A way from a problem to estimates, by as many calls of a solver as it takes."""

    @classmethod
    @abstractmethod
    def asked(cls, options: Mapping[str, Any], objective: Objective) -> Self | None:
        """Return the estimator, checked, if a user's options call for it."""

    @abstractmethod
    def draft(self, problem: Problem, method: Method) -> Draft:
        """Return the fits of the problem's targets."""


class LeastSquares(Estimator):
    """One call of a solver, under fixed penalties."""

    @classmethod
    def asked(cls, options: Mapping[str, Any], objective: Objective) -> Self:
        return cls()

    def draft(self, problem: Problem, method: Method) -> Draft:
        return method.run(problem, lambda solver, part: solver.draft(part, method.objective))
