"""The one list of rules. Each reads facts, and yields a diagnosis with its remedy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from lineal._design.coding import Coding
from lineal._design.design import effect_name
from lineal._design.tally import Tally, count_by_column
from lineal._diagnosis import Code, Diagnosis
from lineal._fitted import NO_FINDINGS, Findings
from lineal._message import Message, option, solver_option
from lineal._sources.batch import Level, level_name
from lineal._sources.names import loosely
from lineal._sources.text.totals import TOTAL_LABEL
from lineal._text import counted, listing, quote, quoted_listing

FEW_CLUSTERS = 10
# Staiger and Stock's rule of thumb.
_WEAK_F = 10
# More levels than this are identifiers, which nobody typed.
_COMPARED_LEVELS = 100_000
_TRUTHS: dict[Level, Level] = {"true": "t", "false": "f"}
Diagnoses = Iterator[Diagnosis]
# What depends on the kind of standard error.
OF_ERRORS = {
    *(Code.UNDEFINED_ERRORS, Code.ZERO_ERRORS, Code.REPAIRED_VARIANCE, Code.NESTED_DUMMIES),
    *(Code.UNREPLICATED_TERMS, Code.FEW_CLUSTERS, Code.FEW_EFFECTIVE_CLUSTERS, Code.NEEDS_ROWS),
    *(Code.CLASSICAL_ERRORS, Code.WEAK_INSTRUMENTS, Code.UNTESTED_INSTRUMENTS),
}


def diagnose_rows(coding: Coding) -> tuple[Diagnosis, ...]:
    """Return what the rows of a fit call for, whatever its solver."""
    if not (coding.tally.missing_rows or coding.design.fills or coding.design.categories):
        return ()
    return (*missing_rows(coding.tally), *_imputed(coding), *_levels(coding))


def diagnose_solution(coding: Coding, findings: Findings) -> tuple[Diagnosis, ...]:
    if findings is NO_FINDINGS:
        return ()
    return (*(one for rule in RULES for one in rule(coding, findings)), *findings.notes)


def missing_rows(tally: Tally) -> Diagnoses:
    if tally.missing_rows:
        rows, columns = counted(tally.missing_rows, "row"), count_by_column(tally.missing_by_column)
        where = f" ({columns})" * bool(columns)
        yield Code.MISSING_ROWS.saying(f"Dropped {rows} with missing values{where}.")


def total_levels(levels: Sequence[Level]) -> list[Level]:
    """Return the levels that are named like a total. None count unless one says "total"."""
    totals = [level for level in levels if TOTAL_LABEL.fullmatch(str(level))]
    return totals if any("total" in str(level).lower() for level in totals) else []


def alike_levels(levels: Sequence[Level]) -> list[list[Level]]:
    """Return the sets of levels that differ only in case or form."""
    spellings: defaultdict[Level, list[Level]] = defaultdict(list)
    for level in levels:
        plain = loosely(level).removesuffix(".") if isinstance(level, str) else level
        spellings[_TRUTHS.get(plain, plain)].append(level)
    return [alike for alike in spellings.values() if len(alike) > 1]


def _imputed(coding: Coding) -> Diagnoses:
    if gaps := [fill.name for fill in coding.design.fills if fill.has_gaps]:
        yield Code.IMPUTED.saying(
            f"Imputed the mean, beside a flag, where values are missing: {quoted_listing(gaps)}."
        )


def _levels(coding: Coding) -> Diagnoses:
    for factor, levels in coding.levels.items():
        name = quote(factor.field.name)
        if len(levels) == 1 and not any(factor in column.term for column in coding.columns):
            level = quote(level_name(levels[0]))
            yield Code.ONE_LEVEL.saying(
                f"{name} has the one level {level}, so its effect is not estimable."
            )
        if len(levels) > _COMPARED_LEVELS:
            continue
        if totals := total_levels(levels):
            yield Code.TOTAL_LEVEL.saying(
                f"{name} has the level {quoted_listing(totals)}. If those rows add up others, "
                "delete them."
            )
        if alike := [" and ".join(map(quote, group)) for group in alike_levels(levels)]:
            yield Code.ALIKE_LEVELS.saying(
                f"{name} has levels that differ only in case or form, kept apart: {listing(alike)}."
            )


def _effects(coding: Coding, findings: Findings) -> Diagnoses:
    if findings.has_unconverged_effects:
        yield Code.NOT_CONVERGED.saying(
            "The absorbed effects did not converge, so the slopes may be far off. Their levels are "
            "too weakly linked, or the weights too uneven."
        )
    if findings.singletons:
        yield Code.SINGLETONS.saying(
            f"Dropped {counted(findings.singletons, 'singleton')}: a row that is alone in a level "
            "of an effect tells nothing about the slopes."
        )


def _saturation(coding: Coding, findings: Findings) -> Diagnoses:
    if findings.saturating:
        rows, terms = counted(coding.observations, "row"), counted(findings.saturating, "term")
        yield Code.SATURATED.saying(
            f"With {rows} for {terms}, no degrees of freedom are left: standard errors and tests "
            "are not estimable."
        )


# Fits of one shape come in loops.
@lru_cache(maxsize=16)
def _first_of(names: tuple[str, ...], count: int) -> str:
    return quoted_listing(names) + f" and {count - len(names):,} more" * (count > len(names))


def _aliasing(coding: Coding, findings: Findings) -> Diagnoses:
    def aliased(names: Sequence[str], cause: str) -> Diagnosis:
        shown = _first_of(tuple(names[:8]), len(names))
        return Code.ALIASED.saying(
            f"Aliased, so not estimable and given no slope: {shown}. {cause}."
        )

    for effects, names in findings.explained.items():
        named, them = quoted_listing(effects), "it" if len(names) == 1 else "them"
        subject = f"effects {named} explain" if effects[1:] else f"effect {named} explains"
        yield aliased(names, f"The absorbed {subject} {them}")
    if others := findings.aliased:
        cause = f"{'Each' if others[1:] else 'It'} is constant, or a combination of earlier terms"
        named = quoted_listing(map(effect_name, coding.design.absorbed))
        yield aliased(others, cause + f" and the absorbed effects ({named})" * bool(named))


def _near_dependence(coding: Coding, findings: Findings) -> Diagnoses:
    if findings.collinear:
        shown = listing(f"{quote(name)} {vif:.3g}" for name, vif in findings.collinear.items())
        yield Code.COLLINEAR.saying(
            "Nearly collinear, so their separate slopes are uncertain "
            f"(variance inflation: {shown})."
        )
    if findings.float32_terms:
        yield Code.FLOAT32_ROUNDING.saying(
            f"{quoted_listing(findings.float32_terms)}: a combination of earlier terms to within "
            "float32's rounding, so the slopes fit that rounding and may be huge. Add a small "
            "ridge (" + option("ridge", 1e-6) + ", or Ridge), drop the term, or use float64 data."
        )


def _residuals(coding: Coding, findings: Findings) -> Diagnoses:
    if findings.constant_target is not None:
        name = quote(findings.constant_target)
        yield Code.CONSTANT_TARGET.saying(
            f"The absorbed effects explain all of {name}."
            if coding.design.absorbed
            else f"{name} is constant: R² and tests are not estimable."
        )
    if findings.is_perfect:
        yield Code.PERFECT_FIT.saying(
            "The fit is perfect to rounding, so its standard errors and tests mean nothing."
        )


def _digits(coding: Coding, findings: Findings) -> Diagnoses:
    if findings.few_digits is not None:
        yield Code.FEW_DIGITS.saying(
            "The terms are so nearly dependent that the slopes are only known to "
            f"{findings.few_digits:g} digits. Centre or drop the terms that repeat others."
        )
    if findings.doubtful:
        doubt = (
            f"The stored sums cannot tell whether {quoted_listing(findings.doubtful)} is aliased "
            "or only nearly so, so no digit is certain."
        )
    elif findings.stored_digits is not None:
        doubt = f"The stored sums give the results only {findings.stored_digits:g} digits."
    else:
        return
    remedy = " Fit all the rows at once, or the parts with "
    yield Code.FEW_DIGITS.saying(doubt + remedy + solver_option("Exact", "precision", "high") + ".")


def _robust_errors(coding: Coding, findings: Findings) -> Diagnoses:
    if findings.has_zero_errors:
        yield Code.ZERO_ERRORS.saying(
            "Some robust errors are zero by construction, as for a term that is nested in one "
            "cluster. Their tests mean nothing."
        )
    for name, count in findings.nested_levels.items():
        yield Code.NESTED_DUMMIES.saying(
            f"{quote(name)} has {count:,} levels, each within one cluster. Their dummies count "
            "against the degrees of freedom, which widens the errors. "
            f'Absorb it, as in "y ~ x | {name}".'
        )
    if findings.unreplicated_terms:
        yield Code.UNREPLICATED_TERMS.saying(
            f"Only one {'cluster' if coding.design.clusters else 'row'} tells the effect of "
            f"{quoted_listing(findings.unreplicated_terms)}, or only rows that are fitted "
            "exactly, so the errors that rest on it are far too small."
        )
    if findings.clusters and findings.clusters < FEW_CLUSTERS:
        yield Code.FEW_CLUSTERS.saying(
            f"With only {findings.clusters} clusters, clustered errors tend to be too small. "
            + _for_few(coding)
        )
    elif findings.concentrated:
        shown = listing(
            f"{quote(name)} {count:.1f}" for name, count in findings.concentrated.items()
        )
        yield Code.FEW_EFFECTIVE_CLUSTERS.saying(
            f"Of the {findings.clusters:,} clusters, few tell some effects (in effect: {shown}), "
            "so those errors are too small, and their tests reject too often. " + _for_few(coding)
        )


def _for_few(coding: Coding) -> Message:
    if coding.design.clusters[1:]:
        return "Use " + option("se", "cr3") + "."
    return (
        "Use "
        + option("se", "cr2")
        + ", or test by "
        + Message("bootstrap", "lineal bootstrap")
        + "."
    )


def _instruments(coding: Coding, findings: Findings) -> Diagnoses:
    for name, (robust, classical) in findings.strengths.items():
        if robust is None:
            yield Code.UNTESTED_INSTRUMENTS.saying(
                f"The clusters or residuals are too few to test the instruments of {quote(name)} "
                f"robustly. Their classical F is {classical:.3g}."
                if classical
                else f"The instruments fit {quote(name)} perfectly, as if it were one of them."
            )
    tests = {"first-stage": findings.strengths, "conditional": findings.conditional_strengths}
    for test, strengths in tests.items():
        fs = {name: plain if f is None else f for name, (f, plain) in strengths.items()}
        if weak := [f"{quote(k)} {f:.3g}" for k, f in fs.items() if f is not None and f < _WEAK_F]:
            call = Message("anderson_rubin()", "lineal show --anderson-rubin")
            yield Code.WEAK_INSTRUMENTS.saying(
                f"The instruments are weak ({test} F below {_WEAK_F}: {listing(weak)}), so the "
                "slopes lean toward least squares and their intervals are too narrow."
                + (" Use " + call + " for one that holds." if len(strengths) == 1 else "")
            )
            return


RULES = (
    _effects,
    _saturation,
    _aliasing,
    _near_dependence,
    _residuals,
    _digits,
    _robust_errors,
    _instruments,
)
