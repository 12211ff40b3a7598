"""Fitting, updating and merging groups by the compiled loop, where it agrees with `fit`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from lineal._batched.columns import with_main_effects
from lineal._batched.grouped import Grouped
from lineal._batched.scores import GroupScores
from lineal._covariance.covariance import MANY_DUMMIES, Classical, NoErrors
from lineal._design.coding import Coding
from lineal._design.design import Design
from lineal._diagnosis import Diagnosis
from lineal._errors import InputError
from lineal._estimators.estimator import LeastSquares
from lineal._flow import update
from lineal._flow.prepare import Opened
from lineal._inference.wald import about_gone_rows
from lineal._problem.problem import Problem
from lineal._rows.lookup import label_of
from lineal._rows.rows import Rows
from lineal._rows.stack import FAULTY, Stacking, stacking_of
from lineal._rows.total import Total
from lineal._sources.scan import Fingerprint
from lineal._spec.spec import Spec
from lineal._text import quote


def is_stackable(design: Design, spec: Spec) -> bool:
    """Return whether every member of a batch is one solution of its cross-products."""
    covariance = spec.covariance
    return (
        isinstance(spec.estimator, LeastSquares)
        and spec.loss is None
        and spec.method.solver_name in ("auto", "exact", "cd")
        and design.missing != "impute"
        and not spec.objective.factors
        and not any(step.applies(design) for step in spec.steps)
        and (isinstance(covariance, Classical | NoErrors) or covariance.suits_batch(design))
    )


def fit_stacked(opened: Opened, spec: Spec) -> Grouped | None:
    """Return the groups' models, or None if the rows turn out to need a whole fit for each."""
    design, remarks = opened.rows.design, opened.remarks
    rows, total = _read(opened.rows)
    if total.value is None or not total.tally.rows:
        raise rows.no_rows(total.tally)
    coding = Coding(design, total.tally)
    if design.clusters and any(len(levels) >= MANY_DUMMIES for levels in coding.levels.values()):
        return None
    grouped = Grouped(
        coding,
        spec.objective,
        total.value.stacked(),
        spec.covariance,
        notes=(*remarks.notes, *total.notes),
        files=rows.source.fingerprints(),
        float32_columns=Problem(opened.rows).float32_columns,
        threads=rows.engine.threads,
    )
    if not spec.covariance.needs_rows:
        return grouped
    with np.errstate(all="ignore"):
        return replace(grouped, meat=spec.covariance.for_member().meat(GroupScores(grouped, rows)))


def update_stacked(
    grouped: Grouped, new: Rows, refuses_seen: bool, forget: object
) -> tuple[Grouped, list[Diagnosis]]:
    """Return the new models, and the diagnoses of the new rows."""
    share = update.require_share(forget)
    repeats = update.about_repeats(grouped.files, new.source, refuses_seen)
    design, (_, total) = update.joined_design(grouped.design, new), _read(new)
    earlier = _stored_sums(grouped, share)
    files, _ = update.files_of([grouped.files, new.source.fingerprints()])
    updated = _joined([grouped], design, earlier + total, files, ())
    for at in np.flatnonzero(updated.counts[:, FAULTY]).tolist():
        key = tuple(labels[at] for labels in updated.labels)
        before = grouped.positions.get(key if key[1:] else key[0])
        if before is not None and not grouped.counts[before, FAULTY]:
            cause = "an infinite value or a negative weight"
            raise InputError(f"{new.source.name} has {cause} in the group {quote(label_of(key))}.")
    news = update.about_new_rows(grouped.design, new, replace(total, value=None))
    return updated, [*repeats, *news]


def merge_stacked(parts: Sequence[Grouped], names: Sequence[str]) -> Grouped:
    first = parts[0]
    for other, name in zip(parts[1:], names[1:], strict=True):
        pair = (first.design, first.objective), (other.design, other.objective)
        update.require_alike(*pair, names[0], name)
    design = update.merged_design([part.design for part in parts])
    total = reduce(add, map(_stored_sums, parts))
    return _joined(parts, design, total, *update.files_of(part.files for part in parts))


def _stored_sums(grouped: Grouped, share: float = 1.0) -> Total[Stacking]:
    stack, tally = grouped.stack, grouped.coding.tally
    if share != 1:
        stack, tally = stack.faded(share), tally.faded(share)
    return Total(Stacking(stack.dense, (stack,)), tally)


def _read(rows: Rows) -> tuple[Rows, Total[Stacking]]:
    rows = rows.under(with_main_effects(rows.design))
    with np.errstate(all="ignore"):
        return rows, (rows.reduce(stacking_of, in_place=True) or Total()).judged()


def _joined(
    parts: Sequence[Grouped],
    design: Design,
    total: Total[Stacking],
    files: tuple[Fingerprint, ...],
    notes: Iterable[Diagnosis],
) -> Grouped:
    assert total.value
    lead = max(parts, key=lambda part: update.robustness(part.covariance.asking))
    coding, covariance = Coding(design.depending_like(lead.design), total.tally), lead.covariance
    gone = about_gone_rows(covariance.name, is_faded=bool(total.tally.forgotten))
    notes, stack = (*notes, *[gone] * covariance.needs_rows), total.value.stacked()
    objective = update.merged_objective(part.objective for part in parts)
    return Grouped(coding, objective, stack, covariance, notes=notes, files=files)
