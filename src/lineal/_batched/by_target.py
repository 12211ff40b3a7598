"""A model for each of several targets. Those that have the same rows share their sums."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lineal._design.design import Design
from lineal._design.objective import Objective
from lineal._errors import InputError, OptionError, UnevenTargetsError
from lineal._fitted import Curve, Fit
from lineal._flow.plan import planned
from lineal._flow.prepare import Remarks, filled
from lineal._flow.solve import fit_prepared
from lineal._flow.update import about_repeats, faded, with_rows
from lineal._problem.problem import Problem
from lineal._rows.inputs import NewData, open_for
from lineal._rows.screen import Piece
from lineal._rows.total import T
from lineal._solvers.draft import Draft
from lineal._solvers.exact import Exact
from lineal._solvers.ridge_curves import errors_by_target, pooled_curve
from lineal._solvers.validation import about_curve, curve_from
from lineal._spec.spec import FitOptions
from lineal._text import quote

_UNEVEN_FILLS = (
    "--missing impute does not go with targets that are missing in different rows, since each "
    "would take other means. Fit them one by one."
)


class Drafted(NamedTuple):
    """One target's model, which is finished when it is asked."""

    draft: Draft
    at: int = 0

    @property
    def name(self) -> str:
        return self.draft.coding.design.targets[self.at].name

    @property
    def warnings(self) -> Sequence[str]:
        """The draft's, but for those that name only other targets."""
        return [own for own in self.draft.warnings if self._is_about(own)]

    def _is_about(self, warning: str) -> bool:
        names = (quote(target.name) for target in self.draft.coding.design.targets)
        return quote(self.name) in str(warning) or not any(name in str(warning) for name in names)


def fit_targets(data: Problem, remarks: Remarks, options: FitOptions) -> list[Drafted]:
    """In the order of the targets."""
    solver, objective = planned(data, options), options.objective
    searches_ridge = isinstance(solver, Exact) and objective.search is not None
    if options.cv_targets == "all" and not searches_ridge:
        raise OptionError(f"--cv-targets all does not go with {solver.title}. Use --solver exact.")
    is_apart = bool(data.design.structure_name) or not (solver.summarises or _is_complete(data))
    if is_apart or data.design.missing == "impute" or not data.source.repeatable:
        data.keep_rows()
    if data.design.missing == "impute":
        next(_by_own_rows(data, lambda whole: deque(whole.mapped(_screen), maxlen=0)))
        data = filled(data)
    if searches_ridge:
        found = list(_with_best_ridges(data, remarks, options, solver))
    else:
        parts = _by_own_rows(data, partial(_drafts, remarks, options), is_apart)
        found = [
            Drafted(d, at) for drafts in parts for d in drafts for at in range(len(d.estimates))
        ]
    by_name = {own.name: own for own in found}
    return [by_name[target.name] for target in data.design.targets]


def _screen(piece: Piece) -> None:
    piece.usable()


def _is_complete(data: Problem) -> bool:
    whole = None if data.design.makes_columns else data.whole()
    return whole is not None and all(
        np.isfinite(whole.batch[f]).all() for f in data.design.target_fields
    )


def _by_own_rows(
    data: Problem, work: Callable[[Problem], T], is_apart: bool = False
) -> Iterator[T]:
    """All the targets together, until rows show that some lack different ones."""
    places = range(len(data.design.targets))
    waiting: list[Sequence[int]] = [[at] for at in places] if is_apart else [places]
    while waiting:
        own = waiting.pop(0)
        try:
            yield work(data if own is places else data.of_targets(own))
        except UnevenTargetsError as error:
            if data.design.missing == "impute":
                raise InputError(_UNEVEN_FILLS) from None
            data.keep_rows()
            waiting += [[own[at] for at in alike] for alike in error.args[0]]
        except InputError as error:
            if len(own) == len(places) or isinstance(error, OptionError):
                raise
            raise InputError(
                f"For the target {quote(data.design.targets[own[0]].name)}: {error}"
            ) from None


def _drafts(remarks: Remarks, options: FitOptions, data: Problem) -> list[Draft]:
    is_shared = options.objective.search is None and not options.robust_kind
    return [
        fit_prepared(own, remarks, options) for own in ([data] if is_shared else data.by_target())
    ]


def _with_best_ridges(
    data: Problem, remarks: Remarks, options: FitOptions, solver: Any
) -> Iterator[Drafted]:
    objective, is_pooled = options.objective, options.cv_targets == "all"

    def scored(part: Problem) -> tuple[Problem, Objective, Any]:
        nonlocal objective
        with np.errstate(all="ignore"):
            whole = solver.sample(part)
            part.require_row_for_each_fold()
            strengths = objective.search or solver.default_strengths(whole, objective)
            own = replace(objective, search=tuple(strengths))
            objective = own if is_pooled else objective
            return part, own, errors_by_target(whole, own)

    def fitted(part: Problem, curve: Curve) -> list[Drafted]:
        draft = fit_prepared(part, remarks, options, objective.at(curve.best))
        draft = draft.validated(curve, about_curve(curve))
        return [Drafted(draft, at) for at in range(len(draft.estimates))]

    parts = list(_by_own_rows(data, scored))
    with np.errstate(all="ignore"):
        pooled = pooled_curve(objective, [found for *_, found in parts]) if is_pooled else None
        for part, own, (errors, weights) in parts:
            if pooled:
                yield from fitted(part, pooled)
                continue
            for one, scores in zip(part.by_target(), errors, strict=True):
                yield from fitted(one, curve_from(own, np.array(own.search), scores, weights))


def joint_design(fits: Sequence[Fit]) -> Design:
    """As new rows are read for all of them."""
    designs = [
        fitted.structure.read.design if fitted.structure else fitted.design for fitted in fits
    ]
    return replace(designs[0], targets=tuple(design.target for design in designs))


def update_targets(
    fits: Sequence[Fit], new: NewData, refuse_seen: bool, forget: Any
) -> list[tuple[Fit, list[str]]]:
    """Each new model, with the warnings that are news."""
    waiting, design = (
        {fitted.design.target.name: faded(fitted, forget) for fitted in fits},
        joint_design(fits),
    )
    data = open_for(design, fits[0].levels, replace(new, missing=design.missing), "Updating")
    repeats = about_repeats(fits[0].seen, data.source, refuse_seen)
    is_apart = design.missing == "impute" or any(own.structure or not own.summary for own in fits)
    if is_apart or not data.source.repeatable:
        data.keep_rows()

    def updated(part: Problem) -> list[tuple[Fit, list[str]]]:
        return [with_rows(waiting[own.design.target.name], own) for own in part.by_target()]

    found = {
        own.design.target.name: (own, repeats + news)
        for part in _by_own_rows(data, updated, is_apart)
        for own, news in part
    }
    require_same_fills([own for own, _ in found.values()])
    return [found[name] for name in waiting]


def require_same_fills(fits: Sequence[Fit]) -> None:
    means = np.array([[fill.mean for fill in fitted.design.fills] for fitted in fits])
    if (means != means[0]).any():
        raise InputError(_UNEVEN_FILLS)
