"""What a user should be told about a solution of the normal equations."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import compress

import numpy as np

from lineal._fitted import Fit
from lineal._native.doubledouble import rounded
from lineal._problem.problem import Problem
from lineal._solvers.collinearity import collinear_terms
from lineal._solvers.ladder import WANTED_SUMMARY_DIGITS, Attempt
from lineal._summary.cholesky import Cholesky
from lineal._summary.solution import Solution
from lineal._text import counted, listing, quote, quoted_listing

PERFECT_FIT = "The fit is perfect to rounding, so its standard errors and tests mean nothing."
_FLOAT32_ROUNDING = 2.0**-23


def about_solution(fitted: Fit, attempt: Attempt, data: Problem) -> Iterator[str]:
    solution, accuracy = fitted.require_solution("warnings"), attempt.accuracy
    df_resid = solution.df_resid(fitted.n)
    if not df_resid and fitted.objective.is_unpenalised:
        yield about_saturation(fitted.n, len(fitted.estimates))
    if solution.aliased.any():
        yield about_aliased(tuple(compress(fitted.coefficient_names, solution.aliased)))
    if fitted.objective.is_unpenalised and df_resid:
        first, present = int(fitted.design.intercept), attempt.cholesky.system.present
        columns, vif = (
            list(compress(fitted.columns, present[first:])),
            solution.vif[present][first:],
        )
        root = rounded(attempt.cholesky.inverse_root)[:, first:]
        yield from about_inflation(collinear_terms(columns, vif, root))
    if fitted.objective.is_unpenalised:
        yield from _about_float32(fitted, attempt.cholesky, data)
    if not solution.residual_norm and not solution.explained_norm:
        yield f"{quote(fitted.design.target.name)} is constant: R² and tests are not estimable."
    elif accuracy.is_perfect_fit and df_resid:
        yield PERFECT_FIT
    if solution.digits < WANTED_SUMMARY_DIGITS and not accuracy.is_flat:
        yield (
            f"The terms are so nearly dependent that the slopes are only known to "
            f"{solution.digits:g} digits. Centre or drop the terms that repeat others."
        )
    if data.earlier:
        yield from _about_stored_sums(fitted, solution, attempt)


def about_saturation(rows: float, terms: int) -> str:
    return (
        f"With {counted(rows, 'row')} for {counted(terms, 'term')}, "
        "no degrees of freedom are left: standard errors and tests are not estimable."
    )


@lru_cache(maxsize=4)
def about_aliased(names: tuple[str, ...]) -> str:
    return (
        f"Aliased, so not estimable and given no slope: {quoted_listing(names)}. "
        f"{'It is' if len(names) == 1 else 'Each is'} constant, or a combination of earlier terms."
    )


def about_inflation(collinear: Mapping[str, float]) -> Iterator[str]:
    if collinear:
        shown = listing(f"{quote(name)} {vif:.3g}" for name, vif in collinear.items())
        yield (
            "Nearly collinear, so their separate slopes are uncertain "
            f"(variance inflation: {shown})."
        )


def _about_float32(fitted: Fit, cholesky: Cholesky, data: Problem) -> Iterator[str]:
    if not len(rows := np.flatnonzero(cholesky.kept & (cholesky.independence < _FLOAT32_ROUNDING))):
        return
    float32 = {factor.name for factor in fitted.design.factors if data.is_float32(factor)}
    names = list(compress(fitted.coefficient_names, cholesky.system.present))
    is_float32, suspects = np.array([name in float32 for name in names] + [False]), []
    for row in rows:
        # A row of R⁻ᵀ is the column's regression vector over the norm of its residual.
        vector = np.append(rounded(cholesky.inverse_root[row]), 0.0)
        if _FLOAT32_ROUNDING * cholesky.parts_norm(vector)[is_float32].sum() >= 1:
            suspects.append(names[row])
    if suspects:
        yield (
            f"{quoted_listing(suspects)}: a combination of earlier terms to within float32's "
            "rounding, so the slopes fit that rounding and may be huge. Add a small ridge "
            "(--ridge 1e-6, or Ridge), drop the term, or use float64 data."
        )


def _about_stored_sums(fitted: Fit, solution: Solution, attempt: Attempt) -> Iterator[str]:
    """The old rows cannot be read again to win digits back."""
    remedy = "Fit all the rows at once, or the parts with --precision high."
    names = np.array(fitted.coefficient_names, dtype=object)[attempt.cholesky.system.present]
    accuracy = attempt.accuracy
    if doubtful := list(attempt.cholesky.doubtful):
        yield (
            f"The stored sums cannot tell whether {quoted_listing(names[doubtful])} "
            f"is aliased or only nearly so, so no digit is certain. {remedy}"
        )
    elif not accuracy.is_flat:
        errors = (
            solution.digits
            if accuracy.is_perfect_fit or not solution.df_resid(fitted.n)
            else solution.summary_digits
        )
        if (digits := min(solution.digits, errors)) < WANTED_SUMMARY_DIGITS:
            yield f"The stored sums give the results only {digits:g} digits. {remedy}"
