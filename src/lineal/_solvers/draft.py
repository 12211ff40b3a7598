"""A solver's first answer. Most fits are asked only for their estimates, so the rest can wait."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from lineal._design.coding import Coding
from lineal._fitted import Curve, Fit
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._summary.summary import Probe

# An estimate is given out at once if a bound puts it within this of the largest. Ten digits need
# 7e-11, and the finished model adds an error of its own to the bound.
ALLOWED_ERROR = 3e-11


class Estimated(NamedTuple):
    """What a short way to the exact solution finds, for each target."""

    estimates: Floats
    warnings: Sequence[tuple[str, ...]]
    probes: Mapping[int, Probe] = {}
    # If terms are aliased.
    rank: int | None = None
    # The bound that it has proved.
    digits: float = 10.0


class Draft(NamedTuple):
    """The fits of one or more targets. It refers to no rows of the caller's, which may change."""

    coding: Coding
    # A row for each target: the intercept if there is one, and the slopes.
    estimates: Floats
    # Of all the targets, each once.
    warnings: tuple[str, ...]
    # None for a solver that cannot tell.
    rank: int | None
    # The whole model of one target, with these very estimates.
    finish: Callable[[int], Fit]
    # Passes over the rows for each target, if the solver counts them.
    passes: Sequence[int] = ()

    @staticmethod
    def of(fits: Sequence[Fit], data: Problem | None = None) -> Draft:
        """Given the data of their targets, they keep its summary in place of one each."""
        first = fits[0]
        finish: Callable[[int], Any] = partial(getitem, fits)
        if data and first.summary and not data.earlier and (data.joint or fits[1:]):
            bare = [
                (replace(own, summary=None), own.summary and own.summary.probes) for own in fits
            ]
            finish = partial(_with_summary, data.kept_sums({}), bare)
        return Draft(
            _of_all([fitted.coding for fitted in fits]),
            np.array([fitted.estimates for fitted in fits]),
            tuple(dict.fromkeys(chain(*(fitted.warnings for fitted in fits)))),
            first.solution.rank if first.solution else None,
            finish,
            [len(fitted.evidence.history or ()) for fitted in fits],
        )

    @staticmethod
    def joined(drafts: Sequence[Draft]) -> Draft:
        """Of drafts of one target each."""
        return drafts[0]._replace(
            coding=_of_all([draft.coding for draft in drafts]),
            estimates=np.vstack([draft.estimates for draft in drafts]),
            warnings=tuple(dict.fromkeys(chain(*(draft.warnings for draft in drafts)))),
            finish=partial(_one_of, [draft.finish for draft in drafts]),
            passes=[sum(draft.passes) for draft in drafts],
        )

    @property
    def has_aliased(self) -> bool:
        return self.rank not in (None, self.estimates.shape[1])

    @property
    def is_plain(self) -> bool:
        """Whether its slopes are those of a matrix's columns, none of them aliased."""
        return bool(self.coding.design.whole_width) and not self.has_aliased

    def then(self, change: Callable[[Fit], Fit]) -> Draft:
        """`change` must pickle, as all of a draft does."""
        return self._replace(finish=partial(_changed, change, self.finish))

    def validated(self, curve: Curve | None, warnings: Sequence[str]) -> Draft:
        if curve is None:
            return self
        return self._replace(warnings=(*self.warnings, *warnings)).then(
            partial(_with_curve, curve, warnings)
        )


def _of_all(each: Sequence[Coding]) -> Coding:
    """The first, with the targets of all."""
    first, targets = each[0], tuple(own.design.target for own in each)
    return Coding(replace(first.design, targets=targets), first.tally) if each[1:] else first


def _with_summary(kept: Problem, bare: Sequence[tuple[Fit, Any]], at: int) -> Fit:
    fitted, probes = bare[at]
    return replace(fitted, summary=replace(kept.of_target(at).summary(False)[0], probes=probes))


def _one_of(finishes: Sequence[Callable[[int], Fit]], at: int) -> Fit:
    return finishes[at](0)


def _changed(change: Callable[[Fit], Fit], finish: Callable[[int], Fit], at: int) -> Fit:
    return change(finish(at))


def _with_curve(curve: Curve, warnings: Sequence[str], fitted: Fit) -> Fit:
    return replace(fitted, curve=curve, warnings=(*fitted.warnings, *warnings))


def with_estimates(fitted: Fit, estimates: Floats, proved: float) -> Fit:
    """With a draft's estimates for its own. `digits` counts the gap between the two as error."""
    solution, system = fitted.require_solution("digits"), fitted.system()
    first, error = int(system.intercept), 0.0
    scaled, own = (
        np.ldexp(values[system.present], system.exponent[:-1] - system.exponent[-1])[first:]
        for values in (estimates, fitted.estimates)
    )
    for spread in system.spreads:
        if gap := np.abs((scaled - own) * spread).max(initial=0):
            error = max(error, gap / np.abs(own * spread).max())
    digits = solution.digits
    if error and digits:
        digits = min(digits, math.floor(-10 * math.log10(min(error + 10**-digits, 1))) / 10)
    # Without the rows, the ladder may prove less than the draft did. It must not disagree.
    if error <= 10**-proved + 10**-solution.digits:
        digits = max(digits, proved)
    solution = replace(solution, estimates=estimates, digits=digits)
    covariance = fitted.covariance and replace(fitted.covariance, solution=solution)
    return replace(fitted, estimates=estimates, solution=solution, covariance=covariance)
