"""A whole fit for each group, for all that the compiled loop does not do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lineal._batched.grouped import Grouped
from lineal._batched.members import Key, fit_member, split_by_group
from lineal._batched.predictor import UNFIT_GROUP
from lineal._cached import cached_property
from lineal._design.coding import Coding
from lineal._design.impute import joint_design, without_flags
from lineal._design.tally import Tally
from lineal._diagnosis import Diagnosis
from lineal._diagnostics.rules import missing_rows
from lineal._engines.progress import QUIET, Progress
from lineal._errors import InputError, OptionError, require_choice
from lineal._fitted import Fit
from lineal._flow.prepare import Opened
from lineal._flow.update import (
    about_repeats,
    files_of,
    merge_models,
    require_alike,
    require_updatable,
    with_rows,
)
from lineal._message import Message
from lineal._native.doubledouble import Floats
from lineal._native.groups import Groups
from lineal._prediction.predictor import Gaps, Predictor
from lineal._problem.problem import Problem
from lineal._rows.lookup import looked_up
from lineal._rows.rows import Rows
from lineal._rows.screen import gaps_in
from lineal._sources.batch import Batch, Field
from lineal._sources.scan import Fingerprint
from lineal._spec.penalties import objective_of, options_of
from lineal._spec.spec import Spec
from lineal._steps.step import Step

_ROWS_ARE_GONE = Message.of("Some of its rows had no model, and are gone. Fit all of them again.")


@dataclass(frozen=True, eq=False)
class Separate:
    """The fits of groups. A group that `fit` would refuse has the reason in place of one."""

    by: tuple[Field, ...]
    members: Mapping[Key, Fit | Message]
    # The options that a new group is fitted with. None if its folds would need a column.
    options: Mapping[str, Any] | None
    # What holds for all the groups alike.
    notes: tuple[Diagnosis, ...] = ()
    files: tuple[Fingerprint, ...] = ()

    @cached_property
    def fits(self) -> dict[Key, Fit]:
        return {key: member for key, member in self.members.items() if isinstance(member, Fit)}

    @cached_property
    def coding(self) -> Coding:
        """The design by which rows are read for predictions, with all the groups' levels."""
        return self._joint([fitted.coding for fitted in self.fits.values()])

    @cached_property
    def read(self) -> Coding:
        """The same for more rows to fit."""
        return self._joint([fitted.read for fitted in self.fits.values()])

    def _joint(self, codings: Sequence[Coding]) -> Coding:
        design = replace(joint_design([coding.design for coding in codings]), by=self.by)
        return Coding(design, sum((coding.tally for coding in codings), Tally()))

    @staticmethod
    def of_stacked(grouped: Grouped) -> Separate:
        keys = zip(*grouped.labels, strict=True)
        causes = [(Message.of(cause), groups) for cause, groups in grouped.refusals.items()]
        members = {
            key: next((cause for cause, groups in causes if groups[at]), None) or grouped.fitted(at)
            for at, key in enumerate(keys)
        }
        return Separate(
            grouped.design.by, members, options_of(grouped.objective), (), grouped.files
        )


def fit_separately(opened: Opened, spec: Spec, target: int = 0) -> Separate:
    rows, held, folding = opened.rows, opened.held_out, spec.folding
    groups, reading = split_by_group(rows, *opened.fields)
    if not groups:
        raise rows.no_rows(reading.tally)
    held_groups = split_by_group(held)[0] if isinstance(held, Rows) else None

    def fit(key: Key) -> Fit:
        if held_groups is not None and key not in held_groups:
            raise InputError("No usable row is left for validation.")
        validation = held if held_groups is None else held_groups[key]
        return fit_member(opened._replace(rows=groups[key], held_out=validation), spec, target)

    options = options_of(spec.objective) | {"seed": int(spec.execution.seed)}
    options |= {"folds": int(folding.folds)} if folding else {}
    is_repeatable = not (rows.design.folds or opened.fold_order)
    notes = (*reading.notes, *missing_rows(reading.tally))
    members = _each(groups, fit, Progress("Fitting groups", len(groups), spec.execution.progress))
    causes = [member for member in members.values() if isinstance(member, Message)]
    if len(causes) == len(members):
        raise InputError("No group has a model. " + causes[0])
    return Separate(
        rows.design.by,
        members,
        options if is_repeatable else None,
        notes,
        rows.source.fingerprints(),
    )


def update_separately(
    separate: Separate, new: Rows, refuses_seen: bool, forget: object
) -> tuple[Separate, dict[Key, list[Diagnosis]]]:
    """Return the new models, and each group's diagnoses that are news."""
    first, news = next(iter(separate.fits.values())), dict[Key, list[Diagnosis]]()
    share = require_updatable(first, forget)
    repeats = about_repeats(separate.files, new.source, refuses_seen)
    groups, reading = split_by_group(new)

    def update(key: Key) -> Fit | Message:
        member = separate.members.get(key)
        if isinstance(member, Message):
            return _ROWS_ARE_GONE if key in groups else member
        if member is None:
            fitted = _fit_new_group(separate, first, groups[key])
            news[key] = list(fitted.diagnoses)
        elif key in groups:
            fitted, news[key] = with_rows(member, Problem(groups[key]), share)
        elif share < 1 or member.se not in ("classical", "none"):
            fitted, _ = with_rows(member, Problem.of_sums(member.read.design, ()), share)
        else:
            return member
        return fitted

    # New rows that cannot be added are an error: the group would lose the model that it has.
    old = {key: update(key) for key in separate.members}
    members = old | _each([key for key in groups if key not in old], update)
    files, _ = files_of([separate.files, new.source.fingerprints()])
    notes = (*repeats, *reading.notes, *missing_rows(reading.tally))
    return replace(separate, members=dict(sorted(members.items())), notes=notes, files=files), news


def _fit_new_group(separate: Separate, model: Fit, rows: Rows) -> Fit:
    if separate.options is None:
        raise InputError("It is new, and choosing its penalty needs the column of the folds.")
    solver = model.solver if separate.options.get("folds") is None else "auto"
    spec = Spec.of(
        {**separate.options, "solver": solver, "se": "auto" if model.covariance else "none"}
    )
    steps = tuple(step for step in model.steps if isinstance(step, Step))
    return fit_member(Opened(rows.under(without_flags(rows.design))), replace(spec, steps=steps))


def merge_separately(parts: Sequence[Separate], names: Sequence[str]) -> Separate:
    for part, name in zip(parts[1:], names[1:], strict=True):
        first, other = ((p.read.design, objective_of(p.options or {})) for p in (parts[0], part))
        require_alike(first, other, names[0], name)
    members: dict[Key, Fit | Message] = {}
    for key in sorted({key for part in parts for key in part.members}):
        having = {
            n: part.members[key]
            for part, n in zip(parts, names, strict=True)
            if key in part.members
        }
        fits = {name: member for name, member in having.items() if isinstance(member, Fit)}
        if len(fits) == len(having):
            members[key] = merge_models(list(fits.values()), list(fits))
        else:
            members[key] = _ROWS_ARE_GONE if len(having) > 1 else next(iter(having.values()))
    files, twice = files_of(part.files for part in parts)
    return replace(parts[0], members=members, notes=tuple(twice), files=files)


def _each(
    keys: Iterable[Key], fit: Callable[[Key], Fit | Message], progress: Progress = QUIET
) -> dict[Key, Fit | Message]:
    members: dict[Key, Fit | Message] = {}
    with progress.bar() as advance:
        for key in keys:
            try:
                members[key] = fit(key)
            except OptionError:
                raise
            except InputError as error:
                members[key] = error.message
            advance(1)
    return members


class SeparatePredictor:
    """Each row under its group's model. It stands in for a `Predictor`."""

    outputs = ("prediction",)

    def __init__(self, separate: Separate, unseen: str) -> None:
        require_choice("unseen", unseen, ("blank", "average", "error"))
        self.coding, self.unseen = separate.coding, unseen
        self._members = list(separate.members.values())
        self._predictors: dict[tuple[int, str], Predictor] = {}
        self._positions = {k if k[1:] else k[0]: at for at, k in enumerate(separate.members)}

    def __call__(self, batch: Batch) -> tuple[Floats, Gaps]:
        by, unseen = self.coding.design.by, Counter[tuple[str, str | None]]()
        positions = looked_up(self._positions, batch, by, unseen, self.unseen == "error")
        values, gaps = np.full(batch.rows, np.nan), Gaps(unseen=unseen, notes=batch.notes)
        groups = Groups(positions + 2)
        for at, rows in zip((groups.codes - 2).tolist(), groups.members(), strict=True):
            some = batch.take(rows)
            if at == -1:
                lacking = gaps_in(some, by, (), np.ones(len(rows), bool))
                gaps += Gaps(
                    len(rows), Counter({name: int(m.sum()) for name, m in lacking.items()})
                )
            elif at == -2:
                values[rows] = self._average(some) if self.unseen == "average" else np.nan
            elif isinstance(self._members[at], Fit):
                values[rows], more = self._predictor(at, self.unseen)(some)
                gaps += more
            else:
                gaps += Gaps(notes=(UNFIT_GROUP,))
        return values, gaps

    def _average(self, batch: Batch) -> Floats:
        """Return the mean prediction of the groups that can predict each row, by their weights."""
        sums, weights = np.zeros((2, batch.rows))
        for at, member in enumerate(self._members):
            if isinstance(member, Fit):
                values, _ = self._predictor(at, "blank")(batch)
                sums += np.nan_to_num(values) * member.tally.weight
                weights += np.isfinite(values) * member.tally.weight
        return sums / np.where(weights > 0, weights, np.nan)

    def _predictor(self, at: int, unseen: str) -> Predictor:
        if (at, unseen) not in self._predictors:
            member = self._members[at]
            assert isinstance(member, Fit)
            self._predictors[at, unseen] = Predictor(member, unseen)
        return self._predictors[at, unseen]
