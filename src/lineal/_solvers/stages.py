"""Least squares on swept rows, in one stage or two, as algebra on their summary.

With X̂ the instrumented terms as the first stages fit them, and β the slopes of y on X̂, the model
is the regression of y* = y − (X − X̂)β on X̂. It has the same slopes, and the residuals y − Xβ.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from operator import contains
from typing import Any, NamedTuple

import numpy as np

from lineal._cached import cached_property
from lineal._design.coding import Coding, Column, LevelKey, column_counts
from lineal._design.design import (
    Design,
    Factor,
    categories_of,
    effect_name,
    number_factor,
    numerics_of,
    term_name,
)
from lineal._design.objective import Objective
from lineal._errors import InputError
from lineal._fitted import Evidence, Fit, Structure
from lineal._native.doubledouble import Mask, rounded
from lineal._solvers.cautions import PERFECT_FIT, about_aliased, about_inflation, about_saturation
from lineal._solvers.collinearity import collinear_terms
from lineal._solvers.exact import Exact
from lineal._solvers.ladder import WANTED_SUMMARY_DIGITS
from lineal._sources.batch import Level
from lineal._summary.mixtures import Mixtures, Regressed
from lineal._summary.solution import Solution
from lineal._summary.swept import Swept, norms_of
from lineal._summary.system import variation_of
from lineal._text import counted, listing, quote, quoted_listing

_NOT_CONVERGED = (
    "The absorbed effects did not converge, so the slopes may be far off. Their levels are too "
    "weakly linked, or the weights too uneven."
)


class Stage(NamedTuple):
    fitted: Fit
    regressed: Regressed


class Solved(NamedTuple):
    model: Stage
    first_stages: Mapping[str, Stage] = {}
    # A first stage's coefficients before its instruments.
    controls: int = 0
    # Each statistic, with its degrees of freedom.
    wu_hausman: tuple[float, ...] = ()
    sargan: tuple[float, ...] = ()


class Stages:
    """`read` has the instruments among its terms, and singletons in its tally."""

    def __init__(self, read: Coding, swept: Swept, solver: Exact) -> None:
        self._read, self._swept, self._solver = read, swept, solver
        design, tally, gone = read.design, read.tally, swept.singletons
        if gone.rows == tally.rows:
            raise all_singletons(design)
        self._tally = replace(
            tally,
            rows=tally.rows - gone.rows,
            weight=tally.weight - gone.weight,
            log_weight=tally.log_weight - gone.log_weight,
            levels=_levels_left(read, swept) if gone.rows else tally.levels,
        )
        summary = swept.settled()
        self.source = summary if design.intercept else summary.uncentred()
        edge = len(design.terms) - design.instruments
        self._controls = design.terms[: edge - design.instrumented]
        self._coding = Coding(
            replace(design, terms=design.terms[:edge], instruments=0), self._tally
        )
        self._terms = self._columns(self._coding)
        self._target = Mixtures.of(self.source, np.array([summary.dense - 1]))

    @cached_property
    def solved(self) -> Solved:
        plain, design = self._regressed(self._terms, self._target), self._read.design
        if not design.instrumented:
            return Solved(self._stage(self._coding, plain))
        columns, counts = (
            self._coding.columns,
            column_counts(self._coding.design, self._coding.levels),
        )
        controls, is_aliased = (
            sum(counts[: len(self._controls)]),
            plain.solution.aliased[design.intercept :],
        )
        own = [at for at in range(controls, len(columns)) if not is_aliased[at]]
        terms = (*self._controls, *design.terms[-design.instruments :])
        outer = Coding(replace(design, terms=terms, instrumented=0, instruments=0), self._tally)
        instruments = self._columns(outer)
        firsts = {at: self._regressed(instruments, self._terms.at([at])) for at in own}
        count = self._count_instruments(
            outer, controls, [*firsts.values()], [columns[a] for a in own]
        )
        projected = self._projected(controls, firsts)
        main, overfit = self._second_stage(projected, instruments, is_aliased)
        both = self._regressed(self._terms.beside(projected.at(own)), self._target).solution
        n, added = self._coding.observations, both.rank - plain.solution.rank
        df = n - both.rank - self._swept.absorbed
        gain = np.float64(plain.solution.residual_norm) ** 2 / both.residual_norm**2 - 1
        sargan = n * (overfit.explained_norm / np.float64(main.solution.residual_norm)) ** 2
        stages = {}
        for at, first in firsts.items():
            own_design = replace(outer.design, targets=(_as_target(columns[at], design),))
            stages[columns[at].name] = self._stage(Coding(own_design, self._tally), first)
        tests = (gain * df / np.float64(added), added, df), (sargan, count - len(own))
        return Solved(self._stage(self._coding, main), stages, design.intercept + controls, *tests)

    def _projected(self, controls: int, firsts: Mapping[int, Regressed]) -> Mixtures:
        """X̂. An aliased term stays out, as zeros."""
        terms = Mixtures(self._terms.weights.copy(), self._terms.like, self._terms.doubt.copy())
        terms.weights[:, controls:] = 0.0
        for at, first in firsts.items():
            values = first.fitted_values()
            terms.weights[:, at : at + 1], terms.doubt[at] = values.weights, values.doubt[0]
        return terms

    def _second_stage(
        self, projected: Mixtures, instruments: Mixtures, is_aliased: Mask
    ) -> tuple[Regressed, Solution]:
        """And the regression of its residuals on the instruments."""
        second = self._regressed(projected, self._target)
        if (is_lost := second.solution.aliased[self._read.design.intercept :] & ~is_aliased).any():
            names = quoted_listing(_names(compress(self._coding.columns, is_lost)))
            raise InputError(
                f"The instruments do not move {names} apart from the other terms, so the model "
                "is not identified."
            )
        gap = (self._terms.weights - projected.weights) @ second.slopes()[:, None]
        target = self._target._replace(weights=self._target.weights - gap)
        overfit = self._regressed(instruments, self._regressed(projected, target).residual)
        # The first stages' errors reach the slopes through what the instruments see of that.
        doubt = self.source.error @ np.abs(overfit.fitted_values().weights.hi)
        return self._regressed(projected, target._replace(doubt=doubt)), overfit.solution

    def _columns(self, coding: Coding) -> Mixtures:
        return Mixtures.of(self.source, coding.positions(self.source.keys, 1, self._read.design))

    def _regressed(self, terms: Mixtures, target: Mixtures) -> Regressed:
        return Regressed(self.source, self._read.design, terms.beside(target))

    def _count_instruments(
        self, outer: Coding, edge: int, firsts: Sequence[Regressed], wanted: Sequence[Column]
    ) -> int:
        design = self._read.design
        if not firsts:
            names = quoted_listing(_names(self._coding.columns[edge:]))
            raise InputError(f"The controls or effects explain {names}: nothing is instrumented.")
        is_kept, start = ~firsts[0].solution.aliased[design.intercept + edge :], 0
        counts = column_counts(outer.design, outer.levels)[-design.instruments :]
        for term, count in zip(design.terms[-design.instruments :], counts, strict=True):
            if not is_kept[start : (start := start + count)].any():
                raise InputError(
                    f"The instrument {quote(term_name(term))} is constant, or the controls"
                    f"{', the effects' * bool(design.absorbed)} or earlier instruments explain it."
                )
        if (count := int(is_kept.sum())) < len(wanted):
            given = quoted_listing(_names(compress(outer.columns[edge:], is_kept)))
            raise InputError(
                f"{counted(len(wanted), 'term')} ({quoted_listing(_names(wanted))}) cannot be "
                f"instrumented by only {count:,} ({given}). Give an instrument for each."
            )
        return count

    def _stage(self, coding: Coding, regressed: Regressed) -> Stage:
        swept, design, column = self._swept, coding.design, int(regressed.columns.like[-1])
        solution = replace(regressed.solution, absorbed=swept.absorbed)
        if not np.isfinite(solution.estimates + solution.unit_errors).all():
            raise InputError("The results lie beyond the range of float64. Rescale the data.")
        total = within = float(norms_of(self.source)[column])
        if design.absorbed:
            total = swept.spread(column)
        elif design.intercept:
            squares = variation_of(self.source, np.array([column]))[0].hi[0]
            total = math.ldexp(math.sqrt(squares), int(self.source.exponent[column]))
        fitted = replace(
            self._solver.model_of(coding, Objective(), regressed.summary, solution),
            evidence=evidence_of(design, swept),
            keys=keys_of(coding, self._read, swept),
            structure=Structure(self._read, swept, column, total, within),
        )
        return Stage(replace(fitted, warnings=tuple(self._cautions(fitted, regressed))), regressed)

    def _cautions(self, fitted: Fit, regressed: Regressed) -> Iterator[str]:
        swept, solution, design = self._swept, regressed.solution, fitted.design
        first, like = int(design.intercept), regressed.columns.like
        if not swept.converged:
            yield _NOT_CONVERGED
        if count := swept.singletons.rows:
            yield (
                f"Dropped {counted(count, 'singleton')}: a row that is alone in a level of an "
                "effect tells nothing about the slopes."
            )
        is_explained = swept.is_explained[like] & (like >= 0)
        by_effect: dict[str, list[str]] = {}
        for name, column in compress(zip(_names(fitted.columns), like, strict=False), is_explained):
            by_effect.setdefault(self._explainers(column), []).append(name)
        for effects, names in by_effect.items():
            yield (
                f"Aliased, so not estimable and given no slope: {quoted_listing(names)}. "
                f"The absorbed {effects} explain{'s' * effects.startswith('effect ')} "
                f"{'it' if len(names) == 1 else 'them'}."
            )
        if others := _names(
            compress(fitted.columns, solution.aliased[first:] & ~is_explained[:-1])
        ):
            named = listing(quote(effect_name(term)) for term in design.absorbed)
            ending = f" and the absorbed effects ({named})." if named else "."
            yield about_aliased(tuple(others)).removesuffix(".") + ending
        if not (df_resid := fitted.require_solution("warnings").df_resid(fitted.n)):
            yield about_saturation(fitted.n, solution.rank + swept.absorbed)
        elif not design.instrumented:
            root = rounded(regressed.cholesky.inverse_root)[:, first:]
            yield from about_inflation(collinear_terms(fitted.columns, solution.vif[first:], root))
        if is_explained[-1]:
            yield f"The absorbed effects explain all of {quote(design.target.name)}."
        elif df_resid and not solution.residual_norm:
            yield PERFECT_FIT
        elif solution.digits < WANTED_SUMMARY_DIGITS and solution.explained_norm:
            yield (
                "The terms are so nearly dependent that the slopes are only known to "
                f"{solution.digits:g} digits. Centre or drop the terms that repeat others."
            )

    def _explainers(self, column: int) -> str:
        """The effects in which a column varies."""
        spreads = [
            np.ptp(effect.table[effect.is_known, column - 1]) for effect in self._swept.effects
        ]
        is_named = np.array(spreads) >= 1e-6 * max(spreads)
        names = [effect_name(term) for term in compress(self._read.design.absorbed, is_named)]
        return f"effect{'s' * (len(names) > 1)} {quoted_listing(names)}"


def _levels_left(read: Coding, swept: Swept) -> dict[str, Counter[Level]]:
    """Without those that only singletons have, whose dummies are zero in all that is left."""
    is_used = (swept.summary.diagonal > 0) & ~swept.is_explained
    for effect in swept.effects:
        if swept.summary.keys:
            is_used[swept.summary.dense :] |= effect.table[
                effect.is_known, swept.summary.dense - 1 :
            ].any(axis=0)
    used: dict[str, set[Level]] = {}
    for (number, levels), at in swept.summary.position.items():
        if not numerics_of(term := read.design.coded_terms[number]):
            for factor, level in zip(term, levels, strict=True):
                used.setdefault(factor.name, set()).update([level] if is_used[at] else [])
    return {
        name: Counter(
            {level: weight for level, weight in own.items() if level in used.get(name, own)}
        )
        for name, own in read.tally.levels.items()
    }


def evidence_of(design: Design, swept: Swept) -> Evidence:
    outcome = "two-stage least squares" if design.instrumented else "exact solver"
    if not swept.is_proven:
        outcome += ", effects converged" if swept.converged else ", effects NOT converged"
    return Evidence(outcome, converged=swept.converged)


def all_singletons(design: Design) -> InputError:
    names = quoted_listing(map(effect_name, design.absorbed))
    return InputError(
        f"No rows are left to fit: each is alone in a level of {names}, or is once such singletons "
        "are dropped. Absorb a column whose values repeat."
    )


def _names(columns: Any) -> list[str]:
    return [column.name for column in columns]


def keys_of(coding: Coding, read: Coding, swept: Swept) -> tuple[LevelKey, ...]:
    design = coding.design
    coded = list(map(read.design.coded_terms.index, design.coded_terms))
    keys = swept.summary.of_terms(np.zeros(1, np.intp), coded).keys
    known = [[set(coding.levels[f]) for f in categories_of(term)] for term in design.coded_terms]
    return tuple(key for key in keys if all(map(contains, known[key[0]], key[1])))


def _as_target(column: Column, design: Design) -> Factor:
    factor, *others = column.term
    is_own = not (others or factor.is_category or factor.degree) and (factor,) in design.terms
    return factor if is_own else number_factor(column.name)
