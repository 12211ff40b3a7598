"""What a step offers, and the two that a formula can ask for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lineal._design.design import Design
from lineal._problem.problem import Problem


class Step(ABC):
    """A frozen dataclass whose fields JSON can hold: a fit keeps it, to take it again."""

    @classmethod
    def asked(cls, options: Mapping[str, Any]) -> Self | None:
        """Return the step, checked, if a user's options may call for it."""
        return cls()

    def applies(self, design: Design) -> bool:
        return True

    @abstractmethod
    def __call__(self, problem: Problem) -> Problem: ...


@dataclass(frozen=True)
class Absorb(Step):
    def applies(self, design: Design) -> bool:
        return bool(design.absorbed)

    def __call__(self, problem: Problem) -> Problem:
        from lineal._steps.absorbed import Absorbed

        return Absorbed(problem)


@dataclass(frozen=True)
class Instrument(Step):
    def applies(self, design: Design) -> bool:
        return bool(design.instruments)

    def __call__(self, problem: Problem) -> Problem:
        from lineal._steps.instrumented import Instrumented

        return Instrumented(problem)
