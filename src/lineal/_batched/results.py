"""The tables of a model for each group, and what a user should be told about the groups."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from lineal._batched.grouped import Grouped
from lineal._batched.stack import MISSING
from lineal._inference.wald import NO_VARIANCE, PER_TERM, require_level
from lineal._native.doubledouble import UNIT, Floats, Mask
from lineal._native.stacks import Solutions
from lineal._rows.lookup import label_of
from lineal._solvers.ladder import WANTED_SUMMARY_DIGITS
from lineal._sources.batch import Level, level_name
from lineal._sources.levels import taken, whole_numbers
from lineal._table import Table
from lineal._text import counted, quote, quoted_listing

_FEW_CLUSTERS = 10


def digits_of(solved: Solutions) -> Floats:
    with np.errstate(all="ignore"):
        return np.asarray(
            (np.floor(-10 * np.log10(4 / 3 * solved.error + 5 * UNIT)) / 10).clip(0, 15)
        )


def degrees_left(grouped: Grouped) -> Floats:
    return np.asarray((grouped.n - grouped.solved.rank).clip(0))


def noise_of(grouped: Grouped) -> Floats:
    left = degrees_left(grouped)
    return np.asarray(np.sqrt(grouped.solved.residual_squares / np.where(left > 0, left, np.nan)))


def errors_of(grouped: Grouped) -> Floats:
    """A row for the ones and for each column."""
    solved, robust = grouped.solved, grouped.robust
    variances = np.where(solved.variances > 0, solved.variances, np.nan)
    if not (grouped.has_errors and grouped.objective.is_unpenalised):
        return variances * np.nan
    if robust:
        own = np.einsum("ijg,gik,kjg->jg", solved.root, robust.meats, solved.root)
        variances = own * (own > NO_VARIANCE * variances) + 0 * variances
    return np.asarray(np.sqrt(variances) * noise_of(grouped))


def tidy(grouped: Grouped, level: float) -> Table:
    """A group has a row for each of its own terms."""
    from scipy.special import stdtr, stdtrit

    require_level(level)
    solved, has = grouped.solved, grouped.allowed[:, :-1].copy()
    has[:, 0] = grouped.design.intercept
    has[np.isnan(solved.rank) & ~has.any(axis=1), -1] = True
    groups, terms = np.nonzero(has)
    estimate, stderr = (
        np.where(solved.variances > 0, solved.estimates, np.nan).T[has],
        errors_of(grouped).T[has],
    )
    clusters = grouped.robust.clusters if grouped.robust else None
    df = degrees_left(grouped) if clusters is None else clusters - 1

    def t() -> Floats:
        return np.asarray(estimate / np.where(stderr > 0, stderr, np.nan))

    @cache
    def margin() -> Floats:
        distinct, places = np.unique(df, return_inverse=True)
        return np.asarray(-stdtrit(distinct, (1 - level) / 2)[places][groups] * stderr)

    numbers = (
        *(estimate, stderr, t, lambda: 2 * stdtr(df[groups], -np.abs(t()))),
        *(lambda: estimate - margin(), lambda: estimate + margin()),
    )
    columns = {"term": lambda: np.array(grouped.layout.names, object)[terms]}
    return led_by_keys(grouped, groups, columns | dict(zip(PER_TERM, numbers, strict=True)))


def stats(grouped: Grouped) -> Table:
    solved, n, left = grouped.solved, grouped.n, degrees_left(grouped)
    is_plain = 1.0 if grouped.objective.is_unpenalised else np.nan
    with np.errstate(all="ignore"):
        unexplained = solved.residual_squares / np.where(
            solved.total_squares > 0, solved.total_squares, np.nan
        )
        adjusted = 1 - unexplained * (n - grouped.design.intercept) / np.where(
            left > 0, left, np.nan
        )
    columns = {
        "n": n.astype(int) if (n % 1 == 0).all() else n,
        "n_missing": grouped.counts[:, MISSING].astype(int),
        "rank": solved.rank,
        "df_resid": left,
        "sigma": noise_of(grouped),
        "r2": 1 - unexplained,
        "adj_r2": adjusted * is_plain,
        "digits": digits_of(solved) if grouped.objective.is_smooth else n * np.nan,
        "note": partial(_notes, grouped),
    }
    return led_by_keys(grouped, np.arange(len(n)), columns)


def led_by_keys(grouped: Grouped, groups: Any, columns: dict[str, Any]) -> Table:
    pairs = zip(grouped.design.by, grouped.labels, strict=True)
    keys = {
        field.name + " (key)" * (field.name in columns): partial(key_column, own, groups)
        for field, own in pairs
    }
    return Table(keys | columns)


def key_column(levels: Sequence[Level], positions: Any) -> Any:
    if (own := whole_numbers(levels)) is None:
        # Numbers that no one type holds exactly are given as text.
        is_text = any(isinstance(level, str) or abs(level) >= 2**53 for level in levels)
        own = np.array(list(map(level_name, levels)), object) if is_text else np.array(levels)
    is_missing = positions < 0
    return np.where(is_missing, None, own[positions]) if is_missing.any() else own[positions]


def _cautions(grouped: Grouped) -> dict[str, Mask]:
    solved, robust, first = grouped.solved, grouped.robust, int(not grouped.design.intercept)
    is_plain, left = grouped.objective.is_unpenalised, degrees_left(grouped)
    found = {
        "It has aliased terms, which are given no slope.": (
            (solved.variances == 0) & grouped.allowed[:, :-1].T
        )[first:].any(axis=0),
        "No degrees of freedom are left for standard errors.": (left == 0) & is_plain,
        "Its target is constant, or is fitted perfectly.": (left > 0)
        & (solved.residual_squares == 0),
        f"Its slopes are known to fewer than {WANTED_SUMMARY_DIGITS} digits.": (
            (digits_of(solved) < WANTED_SUMMARY_DIGITS) & np.isfinite(solved.error)
        ),
        "Coordinate descent has not converged.": np.isinf(solved.error)
        & (not grouped.objective.is_smooth),
    }
    if robust:
        is_undefined = np.isnan(robust.meats).any(axis=(1, 2)) & (noise_of(grouped) > 0)
        cause = "a row has leverage 1" if robust.clusters is None else "it has one cluster"
        found[f"Its robust errors are undefined, since {cause}."] = is_undefined
        if robust.clusters is not None:
            is_few = (robust.clusters > 1) & (robust.clusters < _FEW_CLUSTERS)
            found[f"With under {_FEW_CLUSTERS} clusters, its errors tend to be too small."] = is_few
    for factor, weights in grouped.level_weights.items():
        lacks = (weights[:, 0] == 0) & np.isfinite(solved.weight)
        found[f"It lacks the first level of {quote(factor.name)}, and has its own baseline."] = (
            lacks
        )
    return found


def _notes(grouped: Grouped) -> Any:
    notes = np.full(len(grouped.order), "", object)
    for text, groups in (grouped.refusals | _cautions(grouped)).items():
        notes[groups] += f" {text}"
    return np.array([note.strip() or None for note in notes], object)


def about_groups(grouped: Grouped) -> Iterator[str]:
    """Each kind of trouble once, with the groups that have it."""
    for text, groups in (grouped.refusals | _cautions(grouped)).items():
        if len(places := np.flatnonzero(groups)):
            first = (taken(own, places[:3]) for own in grouped.labels)
            named = quoted_listing(map(label_of, zip(*first, strict=True))) + ", …" * (
                len(places) > 3
            )
            outcome = "No model for" if text in grouped.refusals else "Take care with"
            share = f"{len(places):,} of {counted(len(groups), 'group')}"
            yield f"{outcome} {share} ({named}). {text}"
