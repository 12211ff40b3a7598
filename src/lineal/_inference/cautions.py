"""What a user should be told about a fit."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from lineal._fitted import ConjugateFit, DescentFit, ExactFit, Fitted
from lineal._inference.collinearity import collinear_terms
from lineal._native.doubledouble import rounded
from lineal._solvers.exact import WANTED_SUMMARY_DIGITS, Attempt
from lineal._sources.base import Level, level_name
from lineal._sources.names import loosely
from lineal._sources.totals import TOTAL_LABEL
from lineal._text import counted, listing, quote, quoted_listing

_FEW_CLUSTERS = 10
# More levels than this are identifiers, which nobody typed.
_COMPARED_LEVELS = 100_000
_FLOAT32_ROUNDING = 2.0**-23


def about_data(fitted: Fitted) -> Iterator[str]:
    yield from fitted.tally.warnings()
    yield from _about_levels(fitted)


def about_descent(fitted: DescentFit) -> Iterator[str]:
    descent = fitted.descent
    epochs = counted(len(descent.history), "epoch")
    if descent.stopped == "one pass":
        yield "SGD learned in one pass, which gives no evidence that it has converged."
    elif descent.stopped == "validation":
        kept = min(descent.history, key=lambda epoch: epoch.validation_loss or 0.0).epoch
        yield (
            f"SGD kept the model of epoch {kept:,}, which had the best validation loss of "
            f"{epochs}. As usual with early stopping, it has not converged on the training rows."
        )
    elif descent.stopped == "rising":
        yield (
            f"SGD has not converged after {epochs}, and the loss is above where it began. "
            f"Lower --learning-rate from {descent.learning_rate:g}."
        )
    elif descent.stopped:
        remedy = {"tol": "Lower --tol", "epochs": "Raise --epochs"}[descent.stopped]
        yield (
            f"SGD has not converged after {epochs}: the loss may be well above the best. "
            f"{remedy}{', drop --plain' if descent.solver.plain else ''}, or use the exact solver."
        )


def about_conjugate(fitted: ConjugateFit) -> Iterator[str]:
    end, terms = fitted.conjugate, len(fitted.estimates)
    if not end.converged:
        yield (
            f"CG has not converged to {end.tol:g} after {counted(len(end.history), 'iteration')}: "
            "the loss may be well above the best. Use the exact solver or a stronger --ridge, "
            "centre the columns or drop those that repeat others. If it ended at "
            "--max-iterations, raise that."
        )
    if not fitted.penalty.ridge and terms > fitted.tally.rows:
        yield (
            f"With {counted(fitted.tally.rows, 'row')} for {counted(terms, 'term')}, the solution "
            "is not unique. This is the one of least norm on standardised columns. See --ridge."
        )


def about_curve(fitted: Fitted) -> Iterator[str]:
    curve = fitted.curve
    if curve and len(curve.ridge) > 1 and curve.best == curve.ridge[-1]:
        yield f"Cross-validation chose the strongest ridge that it tried, {curve.best:g}."


def about_exact(fitted: ExactFit, attempt: Attempt, float32: Collection[str]) -> Iterator[str]:
    yield from _about_rows(fitted)
    yield from _about_terms(fitted, attempt, float32)
    yield from _about_accuracy(fitted, attempt)


def about_merge(fitted: ExactFit, attempt: Attempt) -> Iterator[str]:
    """The old rows cannot be read again to win digits back."""
    remedy = "Fit all the rows at once, or the parts with --precision high."
    names = np.array(fitted.coefficient_names, dtype=object)[attempt.factors.system.present]
    solution, accuracy = fitted.solution, attempt.accuracy
    if doubtful := list(attempt.factors.doubtful):
        yield (
            f"The stored sums cannot tell whether {quoted_listing(names[doubtful])} "
            f"is aliased or only nearly so, so no digit is certain. {remedy}"
        )
    elif not accuracy.is_flat:
        errors = (
            solution.digits
            if accuracy.is_perfect_fit or not fitted.df_resid
            else solution.summary_digits
        )
        if (digits := min(solution.digits, errors)) < WANTED_SUMMARY_DIGITS:
            yield f"The stored sums give the results only {digits:g} digits. {remedy}"


def _about_rows(fitted: ExactFit) -> Iterator[str]:
    if not fitted.df_resid and not fitted.penalty.ridge:
        terms = counted(len(fitted.coefficient_names), "term")
        yield (
            f"With {counted(fitted.n, 'row')} for {terms}, "
            "no degrees of freedom are left: standard errors and tests are not estimable."
        )


def _about_levels(fitted: Fitted) -> Iterator[str]:
    for factor, levels in fitted.levels.items():
        name = quote(factor.field.name)
        if len(levels) == 1 and not any(factor in column.term for column in fitted.columns):
            yield (
                f"{name} has the one level {quote(level_name(levels[0]))}, "
                "so its effect is not estimable."
            )
        if len(levels) > _COMPARED_LEVELS:
            continue
        totals = [level for level in levels if TOTAL_LABEL.fullmatch(str(level))]
        if any("total" in str(level).lower() for level in totals):
            yield (
                f"{name} has the level {quoted_listing(totals)}. If those rows add up others, "
                "delete them."
            )
        spellings: defaultdict[Level, list[Level]] = defaultdict(list)
        for level in levels:
            spellings[loosely(level).removesuffix(".") if isinstance(level, str) else level].append(
                level
            )
        alike = [" and ".join(map(quote, group)) for group in spellings.values() if len(group) > 1]
        if alike:
            yield (
                f"{name} has levels that differ only in case or form, kept apart: {listing(alike)}."
            )


def _about_terms(fitted: ExactFit, attempt: Attempt, float32: Collection[str]) -> Iterator[str]:
    names = np.array(fitted.coefficient_names, dtype=object)
    aliased = names[fitted.solution.aliased]
    if len(aliased):
        yield (
            f"Aliased, so not estimable and given no slope: {quoted_listing(aliased)}. "
            f"{'It is' if len(aliased) == 1 else 'Each is'} constant, "
            "or a combination of earlier terms."
        )
    collinear = {} if fitted.penalty.ridge else collinear_terms(fitted, attempt.factors)
    if collinear:
        factors_shown = listing(f"{quote(name)} {vif:.3g}" for name, vif in collinear.items())
        yield (
            "Nearly collinear, so their separate slopes are uncertain "
            f"(variance inflation: {factors_shown})."
        )
    if not float32 or fitted.penalty.ridge:
        return
    factors = attempt.factors
    names = names[factors.system.present]
    is_float32 = np.array([name in float32 for name in names] + [False])
    suspects = []
    for row in np.flatnonzero(factors.kept & (factors.independence < _FLOAT32_ROUNDING)):
        # A row of R⁻ᵀ is the column's regression vector over the norm of its residual.
        vector = np.append(rounded(factors.inverse_root[row]), 0.0)
        if _FLOAT32_ROUNDING * factors.parts_norm(vector)[is_float32].sum() >= 1:
            suspects.append(names[row])
    if suspects:
        yield (
            f"{quoted_listing(suspects)}: a combination of earlier terms to within float32's "
            "rounding, so the slopes fit that rounding. Drop the term, or use float64 data."
        )


def _about_accuracy(fitted: ExactFit, attempt: Attempt) -> Iterator[str]:
    solution, accuracy = fitted.solution, attempt.accuracy
    if not solution.residual_norm and not solution.explained_norm:
        yield f"{quote(fitted.design.target.name)} is constant: R² and tests are not estimable."
    elif accuracy.is_perfect_fit and fitted.df_resid:
        yield "The fit is perfect to rounding, so its standard errors and tests mean nothing."
    robust = fitted.robust
    if robust and robust.meat is None:
        yield f"{fitted.se} errors are undefined, since a row has leverage 1. Use --se hc1."
    elif robust and not solution.summary_digits and accuracy.residual:
        yield (
            "Some robust errors are zero by construction, as for a term that is nested in one "
            "cluster. Their tests mean nothing."
        )
    if robust and robust.clusters and robust.clusters < _FEW_CLUSTERS:
        yield f"With only {robust.clusters} clusters, clustered errors tend to be too small."
    if solution.digits < WANTED_SUMMARY_DIGITS and not accuracy.is_flat:
        yield (
            f"The terms are so nearly dependent that the slopes are only known to "
            f"{solution.digits:g} digits. Centre or drop the terms that repeat others."
        )
