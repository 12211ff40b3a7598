"""Fitting, updating and merging a model for each group."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from lineal._batched.columns import with_main_effects
from lineal._batched.grouped import Grouped
from lineal._batched.results import about_groups
from lineal._batched.robust import with_robust_errors
from lineal._batched.stack import Stacking, stacking_of
from lineal._design.coding import Coding
from lineal._design.design import Design
from lineal._design.formula import Formula
from lineal._errors import OptionError
from lineal._flow.prepare import Remarks, prepare_one
from lineal._flow.update import (
    about_new_rows,
    about_repeats,
    joined_design,
    require_alike,
    require_share,
    seen_by,
)
from lineal._inference.cautions import about_data, about_order
from lineal._problem.problem import Problem
from lineal._rows.inputs import NewData, listed_groupings, open_for
from lineal._rows.levels import require_few_levels
from lineal._rows.total import Total
from lineal._sources.read_options import ReadOptions
from lineal._spec.spec import FitOptions, refuse

_CLASSICAL_NOW = "Robust errors need the old rows, so the standard errors are now classical."


def prepare_small(
    data: Any, target: Any, options: FitOptions, beside: str
) -> tuple[Problem, Remarks]:
    """For many small models, which are all solved exactly from one pass."""
    solver = getattr(options.solver, "name", options.solver)
    parts = None if options.formula is None else Formula.parse(options.formula).parts
    refused = {
        f"--solver {solver}": solver not in ("auto", "exact", "cd"),
        "Cross-validation": options.has_folds,
        "--missing impute": options.missing == "impute",
        "--se hac": options.se == "hac",
        "Absorbing effects": options.absorb is not None or (parts and parts.absorbed),
        "An instrument": parts and parts.instruments,
    }
    refuse(refused, beside)
    rows, remarks = prepare_one(data, target, options, beside)
    refuse({"--cluster in several ways": rows.design.clusters[1:]}, beside)
    require_few_levels(rows)
    return rows, remarks


def fit_groups(data: Any, target: Any, options: FitOptions) -> Grouped:
    if not listed_groupings(options.by, data):
        raise OptionError("by names the columns whose values each get a model.")
    rows, remarks = prepare_small(data, target, options, "--by")
    design, total = rows.design, _read(rows)
    if total.value is None or not total.tally.rows:
        raise rows.no_rows(total.tally)
    coding, seen = Coding(design, total.tally), rows.source.fingerprints()
    grouped = Grouped(coding, options.objective, total.value.stacked(), options.se != "none")
    grouped = replace(grouped, seen=seen, threads=rows.engine.threads)
    grouped.require_bounds()
    if options.robust_kind:
        grouped = with_robust_errors(grouped, rows, options.robust_kind)
    return _warning(
        grouped, [*remarks.notes, *total.notes, *about_order(coding, remarks.unfollowed)]
    )


def update_groups(
    grouped: Grouped, new: NewData, refuse_seen: bool, forget: Any
) -> tuple[Grouped, list[str]]:
    """And the warnings that are news."""
    share, design = require_share(forget), grouped.design
    data = open_for(design, grouped.levels, replace(new, missing=design.missing), "Updating")
    news = about_repeats(grouped.seen, data.source, refuse_seen)
    design, total = joined_design(design, data), _read(data)
    old = grouped.remembered if share == 1 else grouped.faded(share)
    seen = seen_by([grouped.seen, data.source.fingerprints()])[0]
    updated = _joined([grouped], design, old + total, seen, [])
    news += [*about_new_rows(grouped.design, data), *[_CLASSICAL_NOW] * bool(grouped.robust)]
    return updated, [*news, *about_groups(updated)]


def merge_groups(parts: Sequence[Grouped], names: Sequence[str]) -> Grouped:
    first = parts[0]
    for other, name in zip(parts[1:], names[1:], strict=True):
        require_alike(
            (first.design, first.objective), (other.design, other.objective), names[0], name
        )
    design = replace(
        first.design,
        clusters=(),
        read_options=reduce(ReadOptions.joined, (own.design.read_options for own in parts)),
    )
    total = reduce(add, (own.remembered for own in parts))
    return _joined(parts, design, total, *seen_by(own.seen for own in parts))


def _read(data: Problem) -> Total[Stacking]:
    data.design = with_main_effects(data.design)
    with np.errstate(all="ignore"):
        total = (data.reduce(stacking_of, in_place=True) or Total()).judged()
    data.reading = replace(total, value=None)
    return total


def _joined(
    parts: Sequence[Grouped], design: Design, total: Total[Stacking], seen: Any, notes: list[str]
) -> Grouped:
    assert total.value
    has_errors = any(own.has_errors for own in parts)
    grouped = Grouped(
        Coding(design, total.tally),
        parts[0].objective,
        total.value.stacked(),
        has_errors,
        seen=seen,
    )
    return _warning(grouped, [*notes, *[_CLASSICAL_NOW] * any(own.robust for own in parts)])


def _warning(grouped: Grouped, notes: Iterable[str]) -> Grouped:
    # It is set in place, to keep what has been worked out.
    object.__setattr__(
        grouped, "warnings", (*notes, *about_data(grouped.coding), *about_groups(grouped))
    )
    return grouped
