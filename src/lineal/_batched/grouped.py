"""A model for each group: all their results as arrays, and any one of them as a whole model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from lineal._batched.columns import SharedColumns
from lineal._batched.stack import (
    FAULTY,
    FORGOTTEN,
    LOG_WEIGHT,
    MISSING,
    ROWS,
    WEIGHTLESS,
    Stack,
    Stacking,
)
from lineal._cached import cached_property
from lineal._design.coding import Coding, Levels
from lineal._design.design import Design, Factor
from lineal._design.objective import Objective
from lineal._design.tally import Tally
from lineal._engines.threads import side_by_side
from lineal._errors import InputError
from lineal._fitted import Fit
from lineal._inference.cautions import about_data
from lineal._inference.robust import with_meat
from lineal._machine import usable_cores
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.stacks import Solutions, solve_stack
from lineal._problem.problem import Problem
from lineal._rows.total import Total
from lineal._solvers.exact import Exact
from lineal._solvers.lasso.on_sums import OnSums
from lineal._solvers.lasso.scaled import bounds_of
from lineal._sources.batch import Level, level_name
from lineal._sources.levels import taken, whole_numbers
from lineal._sources.scan import Fingerprint
from lineal._summary.summary import EMPTY_EXPONENT, NO_PAIRS, Summary
from lineal._summary.swept import keyed
from lineal._summary.vcov import Vcov
from lineal._text import quote

# Positions and residuals are taken in float64.
_ROBUST_DIGITS = 9


@dataclass(frozen=True, eq=False)
class Robust:
    """Arrays run over the groups, and then over the ones and the columns."""

    kind: str
    # As a `Vcov`'s. NaN where it is undefined.
    meats: Floats
    clusters: Floats | None = None


@dataclass(frozen=True, eq=False)
class Grouped:
    """Its arrays run over the groups in the order of their keys."""

    # With all the groups' rows and levels.
    coding: Coding
    objective: Objective
    stack: Stack
    has_errors: bool = True
    robust: Robust | None = None
    warnings: tuple[str, ...] = ()
    seen: tuple[Fingerprint, ...] = ()
    threads: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def design(self) -> Design:
        return self.coding.design

    @property
    def levels(self) -> Levels:
        return self.coding.levels

    @property
    def remembered(self) -> Total[Stacking]:
        return Total(Stacking(self.stack.dense, (self.stack,)), self.coding.tally)

    def faded(self, share: float) -> Total[Stacking]:
        return Total(
            Stacking(self.stack.dense, (self.stack.faded(share),)), self.coding.tally.faded(share)
        )

    @cached_property
    def layout(self) -> SharedColumns:
        return SharedColumns(self.coding, self.stack.keys)

    @cached_property
    def order(self) -> Integers:
        """Each group's record."""
        used = np.flatnonzero(self.stack.counts.any(axis=1))
        return np.asarray(
            used[np.lexsort([_ranks(taken(own, used)) for own in self.stack.labels[::-1]])]
        )

    @cached_property
    def labels(self) -> list[Sequence[Level]]:
        return [taken(own, self.order) for own in self.stack.labels]

    @cached_property
    def positions(self) -> dict[Any, int]:
        keys = zip(*self.labels, strict=True) if len(self.labels) > 1 else self.labels[0]
        return {key: at for at, key in enumerate(keys)}

    @cached_property
    def counts(self) -> Floats:
        return self.stack.counts[self.order]

    @cached_property
    def level_weights(self) -> dict[Factor, Floats]:
        return {
            factor: np.column_stack([self.stack.entries(self.order, 0, at) for at in columns])
            for factor, columns in self.layout.level_columns.items()
        }

    @cached_property
    def allowed(self) -> Mask:
        """For the ones, the columns and the target."""
        present = {factor: weights > 0 for factor, weights in self.level_weights.items()}
        return self.layout.allowed(present, len(self.order))

    def solve(self, wants_root: bool) -> Solutions:
        given = self.stack.records, self.order, self.counts[:, ROWS]
        allowed, sharing = (
            self.allowed if self.stack.keys else None,
            (self.threads or usable_cores(), side_by_side),
        )
        return solve_stack(
            self.layout.equations(self.objective), *given, allowed, wants_root, sharing
        )

    @cached_property
    def solved(self) -> Solutions:
        """With NaN for a group that is refused."""
        with np.errstate(all="ignore"):
            found = self.solve(wants_root=self.robust is not None)
        for at in [] if self.objective.is_smooth else np.flatnonzero(~self._is_unfit).tolist():
            self._descend(at, found)
        for own in found[:-1]:
            own[..., self._is_unfit | np.isnan(found.residual_squares)] = np.nan
        return found

    def _descend(self, at: int, found: Solutions) -> None:
        """One group under a lasso or bounds, in place of its least squares."""
        try:
            fitted = self._solved_alone(at)
        except InputError:
            found.residual_squares[at] = np.nan
            return
        estimates = dict(zip(fitted.coefficient_names, fitted.estimates.tolist(), strict=True))
        found.estimates[:, at] = [estimates.get(name, 0.0) for name in self.layout.names]
        found.variances[:, at], found.blind[:, at], found.rank[at] = 1.0, 0.0, np.nan
        found.residual_squares[at] = fitted.state.squared_error * fitted.tally.weight
        found.error[at] = np.nan if fitted.evidence.converged else np.inf

    @property
    def n(self) -> Floats:
        if self.design.weight_kind == "frequency":
            return self.stack.entries(self.order, 0, 0)
        return np.asarray(self.counts[:, ROWS] - self.counts[:, FORGOTTEN])

    @cached_property
    def _refusals(self) -> dict[str, Mask]:
        found = {
            "It has an infinite value or a negative weight.": self.counts[:, FAULTY] > 0,
            "It has no rows to fit.": self.counts[:, ROWS] == 0,
        }
        for factor, weights in self.level_weights.items():
            if factor.baseline is not None:
                level = quote(level_name(factor.baseline))
                found[f"{quote(factor.field.name)} has no level {level} to be its baseline."] = (
                    weights[:, 0] == 0
                )
        return found

    @cached_property
    def _is_unfit(self) -> Mask:
        return np.asarray(np.any(list(self._refusals.values()), axis=0))

    @cached_property
    def refusals(self) -> dict[str, Mask]:
        """Why `fit` would refuse a group's rows."""
        is_beyond = np.isnan(self.solved.residual_squares) & ~self._is_unfit
        return self._refusals | {"Its squares lie beyond float64.": is_beyond}

    def fitted(self, at: int) -> Fit:
        for cause in (cause for cause, groups in self.refusals.items() if groups[at]):
            key = ", ".join(level_name(own[at]) for own in self.labels)
            raise InputError(f"The group {quote(key)} has no model. {cause}")
        fitted = self._solved_alone(at)
        fitted = replace(fitted, warnings=(*about_data(fitted.coding), *fitted.warnings))
        if self.robust and fitted.covariance:
            return self._with_robust(fitted, at, self.robust)
        return fitted if self.has_errors else replace(fitted, covariance=None)

    def _with_robust(self, fitted: Fit, at: int, robust: Robust) -> Fit:
        clusters = None if robust.clusters is None else int(robust.clusters[at])
        covariance = Vcov(robust.kind, fitted.require_solution("errors"), fitted.n, None, clusters)
        if not covariance.sigma > 0:
            return replace(fitted, covariance=covariance)
        cholesky, place = (
            fitted.factorise(),
            {name: at for at, name in enumerate(self.layout.names)},
        )
        own = [place[name] for name in compress(fitted.coefficient_names, cholesky.system.present)]
        if not np.isfinite(meat := robust.meats[at][np.ix_(own, own)]).all():
            return replace(fitted, covariance=replace(covariance, is_defined=False))
        with np.errstate(all="ignore"):
            return with_meat(fitted, cholesky, replace(covariance, meat=meat), _ROBUST_DIGITS, ())

    def _solved_alone(self, at: int) -> Fit:
        design, counts = replace(self.design, by=()), self.counts[at].tolist()
        levels = {
            factor.name: +Counter(
                dict(zip(self.coding.levels[factor], own[at].tolist(), strict=True))
            )
            for factor, own in self.level_weights.items()
        }
        tally = Tally(
            int(counts[ROWS]),
            int(counts[MISSING]),
            int(counts[WEIGHTLESS]),
            weight=float(self.stack.entries(self.order[at : at + 1], 0, 0)[0]),
            log_weight=counts[LOG_WEIGHT],
            levels=levels,
            forgotten=counts[FORGOTTEN],
        )
        objective = self.objective
        if any(bound.name for bound in objective.bounds):
            # A bound on a level that this group lacks is no error.
            own = {column.name for column in Coding(design, tally).columns}
            others = {column.name for column in self.coding.columns} - own
            objective = replace(
                objective, bounds=tuple(b for b in objective.bounds if b.name not in others)
            )
        with np.errstate(all="ignore"):
            data = Problem.of_summaries(design, [Total(self._summary(at), tally)])
            return (Exact() if objective.is_smooth else OnSums()).solve(data, objective)

    def _summary(self, at: int) -> Summary:
        stack, terms = self.stack, self.design.coded_terms
        matrix, rows = stack.matrix(int(self.order[at])), self.counts[at, ROWS]
        squares = matrix.hi.diagonal()
        kept = [
            *range(stack.dense),
            *(
                at
                for at, key in enumerate(stack.keys, start=stack.dense)
                if key[0] < len(terms) and squares[at]
            ),
        ]
        matrix, squares = matrix[np.ix_(kept, kept)], squares[kept]
        error = np.sqrt(2.0**-104 * (4 + rows**0.5) * squares)
        exponent = np.where(squares > 0, 0, EMPTY_EXPONENT)
        whole = Summary(np.zeros(len(kept)), exponent, error, (), matrix, NO_PAIRS)
        summary = keyed(
            whole, [stack.keys[at - stack.dense] for at in kept[stack.dense :]]
        ).normalised()
        means = np.append(0.0, (matrix[0] / matrix[0, :1]).hi[1 : stack.dense])
        summary = summary.shifted(means)
        # Of a constant column, only rounding is left.
        varies = 1.0 * (summary.diagonal > 4 * summary.error**2)
        panel = summary.panel * (varies[:, None] * varies[: stack.dense])
        return replace(summary, panel=panel, error=summary.error * varies).normalised()

    def require_bounds(self) -> None:
        bounds_of(self.coding, self.objective, len(self.coding.columns))


def _ranks(levels: Sequence[Level]) -> Any:
    if (numbers := whole_numbers(levels)) is not None:
        return numbers
    return np.argsort(sorted(range(len(levels)), key=list(levels).__getitem__))
