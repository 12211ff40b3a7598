"""One rung of the precision ladder: the best that a summary gives, with a probe if need be."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal._engines.threads import blas_threads_for
from lineal._machine import require_room_for
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._summary.cholesky import CHEAP_FACTORISATION, Cholesky, factorised
from lineal._summary.solution import Accuracy, accuracy_of
from lineal._summary.system import System

WANTED_DIGITS = 10
WANTED_SUMMARY_DIGITS = 8

# More probes than this cost as much as summing all the rows precisely.
MAX_PROBES = 8


@dataclass(frozen=True)
class Attempt:
    cholesky: Cholesky
    accuracy: Accuracy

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
        return self.has_good_target and self.has_good_summary and not self.cholesky.doubtful

    def probe_vectors(self) -> dict[int, Floats]:
        """Return the regression of each doubtful column of the summary on the earlier ones."""
        system, doubtful = self.cholesky.system, dict(self.cholesky.doubtful)
        if not self.has_good_target:
            doubtful[system.size - 1] = self.cholesky.target
        vectors = np.zeros((len(doubtful), system.summary.size))
        for vector, (row, regression) in zip(vectors, doubtful.items(), strict=True):
            scaled = np.ldexp(regression.vector.hi, system.rescale - system.rescale[row])
            vector[system.columns] = scaled
        return dict(zip(system.columns[list(doubtful)].tolist(), vectors, strict=True))


def climb(problem: Problem, system: System, *, is_last: bool, is_high: bool) -> Attempt:
    """Solve the system as well as its sums allow. `is_last` if no more precise sums will follow."""
    summary, threads = system.summary, problem.engine.threads
    is_cheap = system.size <= CHEAP_FACTORISATION
    is_worthy = summary.is_precise and (is_high or (is_last and is_cheap))
    # A step's rounding has used up some of the digits that float64 could spare.
    attempt = _attempt(system, threads, precise=is_worthy or (problem.is_derived and is_cheap))
    if not attempt.is_good and summary.is_precise and not attempt.cholesky.precise:
        # Each attempt holds several m × m matrices, so only one is kept at a time.
        del attempt
        attempt = _attempt(system, threads, precise=True)
    # Several targets would each take a pass, where one precise pass serves them all.
    if attempt.is_good or not (is_last or (attempt.has_good_summary and not problem.joint)):
        return attempt
    # Iterative refinement: one O(nm) pass settles the slopes and any doubtful column.
    vectors = attempt.probe_vectors()
    if not vectors or (len(vectors) > MAX_PROBES and not problem.earlier):
        return attempt
    if not (probes := problem.probe(summary, vectors)):
        return attempt
    probed = replace(system, summary=replace(summary, probes=probes))
    precise = attempt.cholesky.precise
    del attempt
    return _attempt(probed, threads, precise=precise)


def _attempt(system: System, threads: int, *, precise: bool) -> Attempt:
    if precise:
        require_room_for(system.size, " and needs double-double arithmetic", matrices=24)
    with blas_threads_for(system.size, threads):
        cholesky = factorised(system, precise)
        return Attempt(cholesky, accuracy_of(cholesky))
