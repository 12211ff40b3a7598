"""The normal equations, climbing to more precision only as far as the data demands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Literal

import numpy as np

from lineal._design.coding import columns_of, sorted_levels
from lineal._design.design import Design
from lineal._errors import require_choice
from lineal._executor import blas_threads_for
from lineal._machine import require_room_for
from lineal._native.doubledouble import Floats
from lineal._solvers.factor import Factorisation
from lineal._solvers.folds import Curve, Search, validate
from lineal._solvers.solution import Accuracy, accuracy_of
from lineal._solvers.system import Penalty, system_of
from lineal._summary.fast import summarise_fast
from lineal._summary.folds import require_few_folds, summarise_folds
from lineal._summary.high import summarise_high
from lineal._summary.passes import Passes, Reducer, Total
from lineal._summary.probe import probe_in_place, probe_products
from lineal._summary.summary import Probe, Summary

WANTED_DIGITS = 10
WANTED_SUMMARY_DIGITS = 8
# Up to this many values, double-double takes only milliseconds.
_SMALL_VALUES = 2**18
# Up to this many columns, a precise summary is factored in double-double without a first try.
_CHEAP_FACTORISATION = 600
# More probes than this cost as much as accumulating everything precisely.
_MAX_PROBES = 8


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
    design: Design
    penalty: Penalty
    threads: int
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

    def wanted_probes(self) -> dict[int, Floats]:
        """For each column of the summary that is in doubt, its regression on the earlier ones."""
        system, wanted = self.factors.system, dict(self.factors.doubtful)
        if not self.has_good_target:
            wanted[system.size - 1] = self.factors.target
        vectors = np.zeros((len(wanted), system.summary.size))
        for vector, (row, regression) in zip(vectors, wanted.items(), strict=True):
            scaled = np.ldexp(regression.vector.hi, system.rescale - system.rescale[row])
            vector[system.columns] = scaled
        return dict(zip(system.columns[list(wanted)].tolist(), vectors, strict=True))

    def factored_again(self, precise: bool, probes: Mapping[int, Probe] | None = None) -> Attempt:
        total = replace(self.total, value=replace(self.summary, probes=probes or {}))
        return factor(total, self.design, self.penalty, self.threads, precise)


def solve_exactly(
    solver: Exact, passes: Passes, penalty: Penalty, search: Search | None = None
) -> Attempt:
    ladder, design, threads = (
        _Ladder(passes, penalty, search),
        passes.design,
        passes.executor.threads,
    )
    if may_start_fast(solver, passes):
        attempt = factor(
            ladder.summarise(fast=True), design, ladder.penalty, threads, precise=False
        )
        if not attempt.is_good and attempt.summary.is_precise:
            attempt = attempt.factored_again(precise=True)
        if attempt.has_good_summary and not attempt.is_good:
            attempt = ladder.probe(attempt)
        if attempt.is_good:
            return replace(attempt, curve=ladder.curve)
    attempt = factor_well(solver, ladder.summarise(fast=False), design, ladder.penalty, threads)
    if passes.source.repeatable and not attempt.has_good_target:
        attempt = ladder.probe(attempt)
    return replace(attempt, curve=ladder.curve)


def may_start_fast(solver: Exact, passes: Passes) -> bool:
    """Rows that cannot be read again get full precision at once: there is no second chance."""
    source, width = passes.source, passes.design.width + 2
    starts_high = source.rows is not None and is_small(source.rows, width)
    return solver.precision == "auto" and source.repeatable and not starts_high


def is_small(rows: int, width: int) -> bool:
    return rows * width <= _SMALL_VALUES


def summariser(passes: Passes, fast: bool) -> Reducer[Summary]:
    """In float64 where a block allows it, or else all in double-double."""
    return Reducer(summarise_high, summarise_fast if fast else summarise_high, copies_nothing=True)


def factor(
    total: Total[Summary], design: Design, penalty: Penalty, threads: int, precise: bool
) -> Attempt:
    assert total.value is not None
    columns = columns_of(design, sorted_levels(design, total.tally))
    system = system_of(total.value, design, columns, penalty)
    if precise:
        require_room_for(system.size, " and needs double-double arithmetic", matrices=24)
    with blas_threads_for(system.size, threads):
        factors = Factorisation(system, precise)
        return Attempt(total, design, penalty, threads, factors, accuracy_of(factors))


def factor_well(
    solver: Exact, total: Total[Summary], design: Design, penalty: Penalty, threads: int
) -> Attempt:
    """A precise summary, in double-double unless that is dear and float64 does."""
    assert total.value is not None
    if total.value.size > _CHEAP_FACTORISATION and solver.precision == "auto":
        attempt = factor(total, design, penalty, threads, precise=False)
        if attempt.is_good:
            return attempt
    return factor(total, design, penalty, threads, precise=True)


class _Ladder:
    def __init__(self, passes: Passes, penalty: Penalty, search: Search | None) -> None:
        self._passes, self.penalty, self._search = passes, penalty, search
        self.curve: Curve | None = None

    def summarise(self, fast: bool) -> Total[Summary]:
        """With a search, this also sets the penalty."""
        reducer: Reducer[Any] = summariser(self._passes, fast)
        if self._search:
            in_place = reducer.in_place and partial(summarise_folds, reducer.in_place)
            reducer = replace(
                reducer, on_small=partial(summarise_folds, reducer.on_small), in_place=in_place
            )
        total = self._passes.run(reducer)
        if total.value is None:
            raise self._passes.no_rows(total.tally)
        if not self._search:
            return replace(total, value=total.value.normalised())
        design, folds = self._passes.design, list(total.value.summaries.values())
        require_few_folds(len(folds))
        columns = columns_of(design, sorted_levels(design, total.tally))
        require_room_for(len(columns), f" in each of {len(folds):,} folds", 8 + 2 * len(folds))
        with blas_threads_for(len(columns), self._passes.executor.threads):
            self.curve = validate(
                folds, design, columns, self._search.strengths, self.penalty.standardize
            )
        self.penalty = replace(self.penalty, ridge=self.curve.best)
        return replace(total, value=reduce(add, folds).normalised())

    def probe(self, attempt: Attempt) -> Attempt:
        """Iterative refinement: one O(nm) pass settles the slopes and any doubtful column."""
        wanted, tally = attempt.wanted_probes(), attempt.total.tally
        if len(wanted) > _MAX_PROBES:
            return attempt
        summary, vectors = attempt.factors.system.summary, np.array(list(wanted.values()))
        products = partial(probe_products, summary=summary, vectors=vectors)
        in_place = partial(probe_in_place, summary=summary, vectors=vectors)
        again = self._passes.run_again(Reducer(products, in_place, copies_nothing=True), tally)
        probes = {column: Probe(vectors[at], again[at]) for at, column in enumerate(wanted)}
        return attempt.factored_again(attempt.factors.precise, probes)
