"""A fit for each of several targets. Those that have the same rows share their sums."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from lineal._design.coding import Coding
from lineal._design.impute import joint_design
from lineal._diagnosis import Code, Diagnosis
from lineal._errors import InputError, OptionError, UnevenTargetsError
from lineal._estimators.search import pooled_search
from lineal._fitted import Fit
from lineal._flow.prepare import Opened
from lineal._flow.search_again import fold_columns, present
from lineal._flow.solve import solve, stepped
from lineal._flow.update import (
    about_repeats,
    chosen_together,
    open_update,
    require_updatable,
    with_rows,
)
from lineal._problem.problem import Problem
from lineal._rows.inputs import NewData
from lineal._rows.rows import Rows
from lineal._rows.total import T
from lineal._solvers.draft import Draft
from lineal._solvers.lasso.scaled import require_bounded_terms
from lineal._spec.spec import Spec
from lineal._text import quote


class Drafted(NamedTuple):
    """One target's fit, which is finished when it is asked for."""

    draft: Draft
    at: int = 0

    @property
    def name(self) -> str:
        return self.draft.coding.design.targets[self.at].name


def fit_targets(opened: Opened, spec: Spec) -> list[Drafted]:
    """Return the fit of each target, in their order."""
    targets = opened.rows.design.targets
    drafts = _fit_several(opened, spec) if targets[1:] else [opened.solved(spec)]
    if spec.objective.bounds or spec.objective.factors:
        require_bounded_terms(spec.objective, drafts[0].coding)
    each = [Drafted(draft, at) for draft in drafts for at in range(len(draft.estimates))]
    if len(drafts) == 1:
        return each
    by_name = {one.name: one for one in each}
    return [by_name[target.name] for target in targets]


def _fit_several(opened: Opened, spec: Spec) -> list[Draft]:
    rows, spec = opened.rows, spec.for_design(opened.rows.design)
    is_apart = any(step.applies(rows.design) for step in spec.steps)
    is_apart = is_apart or not (spec.method.planned(Problem(rows)).summarises or _is_complete(rows))
    if not spec.pools_targets:
        return list(on_even_rows(opened, lambda part: part.solved(spec), is_apart))

    def summed(part: Opened) -> Problem:
        problem = part.posed(spec)
        if not is_apart and (solver := spec.method.planned(problem)).summarises:
            solver.sample(problem)
        return problem

    with np.errstate(all="ignore"):
        problems = list(on_even_rows(opened, summed, is_apart))
        pooled = pooled_search([stepped(problem, spec)[0] for problem in problems], spec.method)
    return [solve(one, replace(spec, estimator=pooled), opened.remarks) for one in problems]


def _is_complete(rows: Rows) -> bool:
    whole = None if rows.design.makes_columns else rows.whole
    fields = rows.design.target_fields
    return whole is not None and all(np.isfinite(whole.batch[field]).all() for field in fields)


def on_even_rows(opened: Opened, work: Callable[[Opened], T], is_apart: bool) -> Iterator[T]:
    """Work on all the targets together, until rows show that some lack different ones."""
    targets = opened.rows.design.targets
    opened = opened.stored() if is_apart or not opened.rows.source.repeatable else opened
    waiting = [(target,) for target in targets] if is_apart else [targets]
    while waiting:
        some = waiting.pop(0)
        try:
            yield work(opened if some is targets else opened.of_targets(some))
        except UnevenTargetsError as error:
            opened = opened.stored()
            waiting += [tuple(some[at] for at in alike) for alike in error.args[0]]
        except InputError as error:
            if len(some) == len(targets) or isinstance(error, OptionError):
                raise
            raise InputError(f"For the target {quote(some[0].name)}: " + error.message) from None


def update_targets(
    fits: Sequence[Fit], new: NewData, refuses_seen: bool, forget: object
) -> list[tuple[Fit, list[Diagnosis]]]:
    """Return each new model, with the diagnoses that are news."""
    (share,) = {require_updatable(fitted, forget) for fitted in fits}
    design = joint_design([fitted.read.design for fitted in fits])
    rows = open_update(Coding(design, fits[0].read.tally), new)
    repeats = about_repeats(fits[0].provenance.files, rows.source, refuses_seen)
    is_apart = design.missing == "impute" or any(f.steps or not f.summary for f in fits)
    splits = [f.stored_folds.split for f in fits if f.stored_folds and f.stored_folds.folds]
    columns = present(fold_columns(fits[0]), rows)
    opened = Opened(rows, split=splits[0] if splits and columns else None)
    by_target = dict(zip(rows.design.targets, fits, strict=True))

    def updated(part: Opened) -> list[tuple[Fit, list[Diagnosis]]]:
        shared = Problem(part.rows)
        pairs = enumerate(map(by_target.__getitem__, part.rows.design.targets))
        return [with_rows(fitted, shared.of_target(at), share) for at, fitted in pairs]

    each = chain.from_iterable(on_even_rows(opened, updated, is_apart or bool(splits)))
    by_name = {fitted.design.target.name: (fitted, repeats + news) for fitted, news in each}
    alone, news = zip(*(by_name[fitted.design.target.name] for fitted in fits), strict=True)
    return [
        (new, notes if new is old else _with_other_choice(notes, new))
        for new, old, notes in zip(chosen_together(alone), alone, news, strict=True)
    ]


def _with_other_choice(news: list[Diagnosis], fitted: Fit) -> list[Diagnosis]:
    """Return the news with what is said of that model's strength, in place of another's."""
    kept = [one for one in news if one.code is not Code.STRONGEST_PENALTY]
    return kept + [one for one in fitted.diagnoses if one.code is Code.STRONGEST_PENALTY]
