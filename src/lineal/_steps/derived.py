"""What the problems that steps derive from a summary share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

from lineal._covariance.covariance import Covariance
from lineal._covariance.sandwich import with_errors
from lineal._design.block import Block
from lineal._diagnosis import Diagnosis
from lineal._fitted import Fit, StoredSums
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._rows.streams import Stream
from lineal._rows.total import Total
from lineal._steps.record import recorded
from lineal._summary.folds import Fold
from lineal._summary.summary import Probe, Summary
from lineal._summary.swept import Swept


class Derived(Problem):
    """A problem of one target whose columns are linear in those of its `parent`."""

    is_derived = True
    # The step, as a message names it.
    title = ""

    def __init__(self, parent: Problem) -> None:
        super().__init__(
            parent.rows,
            model_design=parent.model_design,
            split=parent.split,
            clusters=parent.clusters,
        )
        self.parent = parent

    def within(self, most_terms: float) -> Self:
        limited = copy(self)
        limited.parent = self.parent.within(most_terms)
        return limited

    def stored_sums(self) -> StoredSums:
        """Return the sums that `update` and `refit` start again from."""
        if isinstance(self.parent, Derived):
            return self.parent.stored_sums()
        summary, coding = self.parent.summary(precise=False)
        return StoredSums.of(coding, Swept.of(summary))

    def finish(self, fitted: Fit, covariance: Covariance) -> Fit:
        """Return a solver's fit with its errors, and with what the steps know."""
        fitted = recorded(with_errors([(self, fitted)], covariance)[0], self.stored_sums())
        return fitted.with_findings(notes=(*fitted.findings.notes, *self.notes))

    @property
    def notes(self) -> tuple[Diagnosis, ...]:
        """What the step has seen in the rows that a user should know."""
        return ()

    def probe(self, whole: Summary, vectors: Mapping[int, Floats]) -> dict[int, Probe]:
        return {}

    def whole(self) -> None:
        return None

    @property
    def has_additive_folds(self) -> bool:
        return False

    @property
    def steps_title(self) -> str:
        return " and ".join(filter(None, (self.parent.steps_title, self.title)))

    # The rest is the parent's, unless a step says otherwise.

    @property
    def reading(self) -> Total[None]:
        return self.parent.reading

    @reading.setter
    def reading(self, total: Total[Any]) -> None:
        self.parent.reading = total

    @property
    def has_earlier_rows(self) -> bool:
        return self.parent.has_earlier_rows

    @property
    def float32_columns(self) -> frozenset[str]:
        return self.parent.float32_columns

    @property
    def folds(self) -> list[Fold]:
        return self.parent.folds

    @property
    def runs(self) -> Sequence[Block]:
        return self.parent.runs

    @property
    def spent(self) -> int:
        return self.parent.spent

    @property
    def spent_beside_clusters(self) -> int:
        return self.parent.spent_beside_clusters

    @property
    def spent_leverage(self) -> Callable[[Block], Floats] | None:
        return self.parent.spent_leverage

    @property
    def swept(self) -> Swept | None:
        return self.parent.swept

    def stream(self, *, as_panel: bool = False) -> Stream:
        return self.parent.stream(as_panel=as_panel)
