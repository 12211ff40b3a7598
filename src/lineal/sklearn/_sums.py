"""One summary for all the targets, which grows by batches and is solved when asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np

from lineal._data.passes import Passes, Total
from lineal._design.design import Design, number_factor
from lineal._engines.threads import reduce_pairwise
from lineal._fit.options import FitOptions
from lineal._fit.plan import shape_of
from lineal._fit.planner import choose
from lineal._fit.prepare import prepare
from lineal._fit.update import merged_model
from lineal._fitted import ExactFit, Fitted
from lineal._machine import require_room_for, usable_cores, usable_memory
from lineal._solvers.ladder import Attempt, Exact, may_start_fast, summariser
from lineal._solvers.merged import solve_merged
from lineal._sources.attached import Attached
from lineal._sources.memory.sparse import Sparse
from lineal._summary.summary import Summary
from lineal._summary.system import Penalty
from lineal.sklearn._sample import Sample


@dataclass(frozen=True)
class Sums:
    # One for each target.
    designs: Sequence[Design]
    # Of ones, the features and every target.
    total: Total[Summary]
    # Each target's rows from a fit that came before.
    earlier: Sequence[ExactFit] = ()

    def __add__(self, later: "Sums") -> "Sums":
        return replace(self, total=self.total + later.total)

    def attempts(self, alphas: Sequence[float]) -> list[Attempt]:
        return [self._attempt(target, alpha) for target, alpha in enumerate(alphas)]

    def _attempt(self, target: int, alpha: float) -> Attempt:
        summary = self.total.value
        assert summary is not None
        shared = summary.dense - len(self.designs)
        own = summary.of_dense(np.array([*range(shared), shared + target]))
        before = [Total(fit.summary, fit.tally) for fit in self.earlier[target : target + 1]]
        parts = [*before, Total(own, self.total.tally)]
        penalty = Penalty(alpha / sum(part.tally.weight for part in parts))
        with np.errstate(all="ignore"):
            return solve_merged(Exact(), parts, self.designs[target], penalty, usable_cores())


def models_of(attempts: Sequence[Attempt]) -> list[Fitted]:
    with np.errstate(all="ignore"):
        return [
            merged_model(a, Exact(), "none" if a.penalty.ridge else "classical") for a in attempts
        ]


def pooled(parts: Sequence[Sums]) -> Sums:
    total = reduce_pairwise(parts, add)
    assert total is not None
    return total


class Summariser:
    """Reads the other targets as if they were features, so one pass serves them all."""

    def __init__(self, sample: Sample, options: FitOptions) -> None:
        self._sample, self._options = sample, sample.options(options)
        self._passes = prepare(sample.table(-1), sample.targets[-1], self._options)[0]
        factors = [number_factor(name) for name in sample.targets]
        self._designs = [replace(self._passes.design, target=factor) for factor in factors]

    @property
    def solver(self) -> str:
        """The planner's choice: "exact", "dual" or "cg"."""
        shape = shape_of(self._passes, self._options)
        solver = choose(shape, usable_memory(), self._options.solver_name, "auto").solver
        return "dual" if solver == "exact" and shape.suits_dual else solver

    def precise(self) -> Sums:
        return self._run(fast=False)

    def fit(self, alphas: Sequence[float]) -> list[Fitted]:
        if may_start_fast(Exact(), self._joint):
            attempts = self._run(fast=True).attempts(alphas)
            if all(attempt.is_good for attempt in attempts):
                return models_of(attempts)
        return models_of(self.precise().attempts(alphas))

    def _run(self, fast: bool) -> Sums:
        require_room_for(self._joint.design.width, "", matrices=8)
        with self._sample.reading(), np.errstate(all="ignore"):
            total = self._joint.run(summariser(self._joint, fast))
        assert total.value is not None
        return Sums(self._designs, replace(total, value=total.value.normalised()))

    @cached_property
    def _joint(self) -> Passes:
        sample, passes = self._sample, self._passes
        if not (others := [design.target for design in self._designs[:-1]]):
            return passes
        if not passes.design.whole_width:
            vectors = {factor.name: sample.Y[:, at] for at, factor in enumerate(others)}
            design = replace(passes.design, terms=passes.design.terms + tuple(zip(others)))
            return replace(passes, source=Attached(passes.source, vectors), design=design)
        # A matrix that is read whole has no columns beside it.
        from scipy.sparse import hstack

        parts = sample.X, sample.Y[:, :-1]
        is_sparse = passes.source.is_sparse
        wider = Sparse(hstack(parts, "csr")) if is_sparse else np.hstack(parts)
        return prepare(wider, sample.Y[:, -1], self._options)[0]
