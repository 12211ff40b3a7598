"""The tables of a model for each group, and what a user should be told about the groups."""

from functools import cache, partial
from typing import Any

import numpy as np

from lineal._batched.flags import (
    FLOAT32_INFLATION,
    Flags,
    digits_of,
    gist,
    has_lone_terms,
    of_levels,
    of_robust_errors,
    of_solutions,
    robust_variances,
    summarised,
)
from lineal._batched.grouped import Grouped
from lineal._batched.keys import key_column
from lineal._batched.scores import TILE_VALUES, centred_equations, centred_products
from lineal._batched.stack import MISSING
from lineal._covariance.covariance import NoErrors
from lineal._diagnosis import Code, Diagnosis
from lineal._diagnostics.rules import diagnose_rows
from lineal._inference.wald import PER_TERM, require_level
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._rows.lookup import label_of
from lineal._sources.levels import taken
from lineal._table import Table
from lineal._text import quoted_listing


def errors_of(grouped: Grouped) -> Floats:
    """Return the standard errors, with a row for the ones and for each column."""
    solved = grouped.solved
    variances = robust_variances(solved, grouped.meat) if grouped.meat else solved.variances
    has_errors = grouped.objective.is_unpenalised and not isinstance(grouped.covariance, NoErrors)
    return np.where((solved.variances > 0) & has_errors, np.sqrt(variances) * grouped.sigma, np.nan)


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
    clusters = grouped.meat.clusters if grouped.meat else None
    df = grouped.df_resid if clusters is None else np.asarray(clusters) - 1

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


def stats(grouped: Grouped, flags: Flags) -> Table:
    solved, n, left = grouped.solved, grouped.n, grouped.df_resid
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
        "sigma": grouped.sigma,
        "r2": 1 - unexplained,
        "adj_r2": adjusted * is_plain,
        "digits": digits_of(solved) if grouped.objective.is_smooth else n * np.nan,
        "note": partial(_notes, flags),
    }
    return led_by_keys(grouped, np.arange(len(n)), columns)


def led_by_keys(grouped: Grouped, groups: Any, columns: dict[str, Any]) -> Table:
    pairs = zip(grouped.design.by, grouped.labels, strict=True)
    keys = {
        field.name + " (key)" * (field.name in columns): partial(key_column, own, groups)
        for field, own in pairs
    }
    return Table(keys | columns)


def flags_of(grouped: Grouped) -> Flags:
    """Return why groups have no model, and what the rules find in the others."""
    layout, solved, count = grouped.layout, grouped.solved, len(grouped.order)
    sizes = grouped.n, layout.coefficient_counts(grouped.present, count)
    with np.errstate(all="ignore"):
        flags = {gist(Code.MISSING_ROWS): grouped.counts[:, MISSING] > 0}
        flags |= of_levels(layout, grouped.present)
        flags |= of_solutions(layout, grouped.objective, solved, sizes, grouped.solve)
        if grouped.meat:
            is_lone = _has_lone_terms(grouped, grouped.meat.matrix)
            flags |= of_robust_errors(solved, grouped.meat, is_lone, grouped.sigma > 0)
    if grouped.float32_columns and grouped.objective.is_unpenalised:
        is_rounding = solved.inflation > FLOAT32_INFLATION
        suspects = (grouped.fitted(at) for at in np.flatnonzero(is_rounding).tolist())
        is_rounding[is_rounding] = [bool(fitted.findings.float32_terms) for fitted in suspects]
        flags[gist(Code.FLOAT32_ROUNDING)] = is_rounding
    has_model = np.isfinite(solved.residual_squares)
    refusals = {Code.NO_MODEL.saying(cause): groups for cause, groups in grouped.refusals.items()}
    return refusals | {diagnosis: groups & has_model for diagnosis, groups in flags.items()}


def _has_lone_terms(grouped: Grouped, meats: Floats) -> Mask:
    roots, _ = centred_equations(grouped.solved, grouped.sigma, grouped.design.intercept)
    step = max(TILE_VALUES // 8 // grouped.stack.width**2, 1)
    tiles = (slice(start, start + step) for start in range(0, len(meats), step))
    return np.concatenate(
        [
            has_lone_terms(
                grouped.layout, roots[tile], meats[tile], centred_products(grouped, tile)
            )
            for tile in tiles
        ]
    )


def _notes(flags: Flags) -> np.ndarray:
    notes = np.full(len(next(iter(flags.values()))), "", object)
    for diagnosis, groups in flags.items():
        if diagnosis.code is not Code.MISSING_ROWS:
            notes[groups] += f" {diagnosis}"
    return np.array([note.strip() or None for note in notes], object)


def diagnoses_table(grouped: Grouped, flags: Flags) -> Table:
    flags = dict.fromkeys(grouped.notes, np.isfinite(grouped.solved.residual_squares)) | flags
    groups, kinds = np.nonzero(np.column_stack(list(flags.values())))
    codes, messages = np.array([(one.code.label, str(one)) for one in flags], object).T
    return led_by_keys(grouped, groups, {"code": codes[kinds], "message": messages[kinds]})


def about_groups(grouped: Grouped, flags: Flags) -> list[Diagnosis]:
    """Return each kind of trouble once. What all the rows together show is said of them."""

    def name(places: Integers) -> str:
        first = (taken(labels, places[:3]) for labels in grouped.labels)
        shown = quoted_listing(map(label_of, zip(*first, strict=True)))
        return f" ({shown}{', …' * (len(places) > 3)})"

    together = diagnose_rows(grouped.coding)
    said = {diagnosis.code for diagnosis in together} - {Code.ONE_LEVEL}
    apart = {diagnosis: groups for diagnosis, groups in flags.items() if diagnosis.code not in said}
    return [*together, *summarised(apart, "group", name)]
