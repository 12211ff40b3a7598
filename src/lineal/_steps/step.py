"""What a step offers, and the two that a formula can ask for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from lineal._design.design import Design
from lineal._problem.problem import Problem


class Step(ABC):
    """A value whose attributes JSON can hold: a fit keeps it, to take it again."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    @classmethod
    def asked(cls, options: Mapping[str, Any]) -> Self | None:
        """Return the step, checked, if a user's options may call for it."""
        return cls()

    def applies(self, design: Design) -> bool:
        return True

    @abstractmethod
    def __call__(self, problem: Problem) -> Problem: ...


class Absorb(Step):
    def applies(self, design: Design) -> bool:
        return bool(design.absorbed)

    def __call__(self, problem: Problem) -> Problem:
        from lineal._steps.absorbed import Absorbed

        return Absorbed(problem)


class Instrument(Step):
    def applies(self, design: Design) -> bool:
        return bool(design.instruments)

    def __call__(self, problem: Problem) -> Problem:
        from lineal._steps.instrumented import Instrumented

        return Instrumented(problem)
