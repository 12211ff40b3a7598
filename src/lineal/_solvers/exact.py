"""The normal equations, climbing to more precision only as far as the data demands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Literal

import numpy as np

from lineal._design.coding import columns_of, sorted_levels
from lineal._errors import require_choice
from lineal._executor import blas_threads_for
from lineal._machine import require_room_for
from lineal._solvers.factor import Factorisation
from lineal._solvers.folds import Curve, Search, validate
from lineal._solvers.solution import Accuracy, accuracy_of
from lineal._solvers.system import Penalty, system_of
from lineal._summary.fast import COMPILED_VALUES, summarise_fast
from lineal._summary.folds import Folds, require_few_folds, summarise_folds
from lineal._summary.high import summarise_high
from lineal._summary.passes import Passes, Reducer, Total
from lineal._summary.probe import probe_products
from lineal._summary.summary import Probe, Summary

WANTED_DIGITS = 10
WANTED_SUMMARY_DIGITS = 8
# Up to this many values, double-double takes only milliseconds.
_SMALL_VALUES = 2**18
# Up to this many columns, a precise summary is factored in double-double without a first try.
_CHEAP_FACTORISATION = 600
# More probes than this cost as much as accumulating everything precisely.
_MAX_PROBES = 8

_FAST = Reducer(summarise_high, in_place=summarise_fast)
_HIGH = Reducer(summarise_high)


@dataclass(frozen=True)
class Exact:
    """The exact solver: the normal equations, in O(nm² + m³) time and O(m²) memory.

    Args:
        precision: "auto" works in float64 where that gives at least 10 digits. "high" always
            accumulates in double-double.
    """

    precision: Literal["auto", "high"] = "auto"

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, ("auto", "high"))


@dataclass(frozen=True)
class Attempt:
    total: Total[Summary]
    factors: Factorisation
    accuracy: Accuracy
    curve: Curve | None = None

    @property
    def summary(self) -> Summary:
        assert self.total.value is not None
        return self.total.value

    @property
    def has_good_target(self) -> bool:
        accuracy = self.accuracy
        return (accuracy.slopes >= WANTED_DIGITS or accuracy.is_flat) and (
            accuracy.residual >= WANTED_SUMMARY_DIGITS or accuracy.is_perfect_fit
        )

    @property
    def has_good_summary(self) -> bool:
        return self.accuracy.summary >= WANTED_SUMMARY_DIGITS

    @property
    def is_good(self) -> bool:
        return self.has_good_target and self.has_good_summary and not self.factors.doubtful


def solve_exactly(
    solver: Exact, passes: Passes, penalty: Penalty, search: Search | None = None
) -> Attempt:
    source, width = passes.source, passes.design.width + 2
    is_small = source.rows is not None and source.rows * width <= _SMALL_VALUES
    ladder = _Ladder(passes, penalty, search)
    # Rows that cannot be read again get full precision at once: there is no second chance.
    if solver.precision == "auto" and source.repeatable and not is_small:
        attempt = ladder.factor(ladder.summarise(_FAST), precise=False)
        if not attempt.is_good and attempt.summary.is_precise:
            attempt = ladder.factor(attempt.total, precise=True)
        if attempt.has_good_summary and not attempt.is_good:
            attempt = ladder.probe(attempt)
        if attempt.is_good:
            return attempt
    total = ladder.summarise(_HIGH)
    if total.value is not None and total.value.size > _CHEAP_FACTORISATION:
        attempt = ladder.factor(total, precise=False)
        if attempt.is_good and solver.precision == "auto":
            return attempt
    attempt = ladder.factor(total, precise=True)
    return ladder.probe(attempt) if source.repeatable and not attempt.has_good_target else attempt


class _Ladder:
    def __init__(self, passes: Passes, penalty: Penalty, search: Search | None) -> None:
        self._passes, self._penalty, self._search = passes, penalty, search
        self._curve: Curve | None = None

    def summarise(self, reducer: Reducer[Summary]) -> Total[Summary]:
        """With a search, this also sets the penalty."""
        total: Total[Any] = self._passes.run(_by_folds(reducer) if self._search else reducer)
        if total.value is None:
            raise self._passes.no_rows(total.tally)
        if not self._search:
            return replace(total, value=total.value.normalised())
        design, folds = self._passes.design, list(total.value.summaries.values())
        require_few_folds(len(folds))
        columns = columns_of(design, sorted_levels(design, total.tally))
        require_room_for(len(columns), f" in each of {len(folds):,} folds", 8 + 2 * len(folds))
        with blas_threads_for(len(columns), self._passes.executor):
            self._curve = validate(
                folds, design, columns, self._search.strengths, self._penalty.standardize
            )
        self._penalty = replace(self._penalty, ridge=self._curve.best)
        return replace(total, value=reduce(add, folds).normalised())

    def factor(self, total: Total[Summary], precise: bool) -> Attempt:
        assert total.value is not None
        design = self._passes.design
        columns = columns_of(design, sorted_levels(design, total.tally))
        system = system_of(total.value, design, columns, self._penalty)
        if precise:
            require_room_for(system.size, " and needs double-double arithmetic", matrices=24)
        with blas_threads_for(system.size, self._passes.executor):
            factors = Factorisation(system, precise)
            return Attempt(total, factors, accuracy_of(factors), self._curve)

    def probe(self, attempt: Attempt) -> Attempt:
        """Iterative refinement: one O(nm) pass settles the slopes and any doubtful column."""
        factors, tally = attempt.factors, attempt.total.tally
        system, summary = factors.system, factors.system.summary
        wanted = dict(factors.doubtful)
        if not attempt.has_good_target:
            wanted[system.size - 1] = factors.target
        if len(wanted) > _MAX_PROBES:
            return attempt
        vectors = np.zeros((len(wanted), summary.size))
        for vector, (row, regression) in zip(vectors, wanted.items(), strict=True):
            vector[system.columns] = np.ldexp(
                regression.vector.hi, system.rescale - system.rescale[row]
            )
        large = tally.rows * summary.dense >= COMPILED_VALUES
        products = partial(probe_products, summary=summary, vectors=vectors, use_compiled=large)
        again = self._passes.run_again(Reducer(products), tally)
        probes = {
            int(system.columns[row]): Probe(vectors[index], again[index])
            for index, row in enumerate(wanted)
        }
        probed = replace(attempt.total, value=replace(attempt.summary, probes=probes))
        return self.factor(probed, factors.precise)


def _by_folds(reducer: Reducer[Summary]) -> Reducer[Folds]:
    in_place = reducer.in_place and partial(summarise_folds, reducer.in_place)
    return Reducer(partial(summarise_folds, reducer.on_small), in_place)
