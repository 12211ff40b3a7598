"""A model for more rows, without the old ones."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from lineal._design.coding import Coding
from lineal._design.compare import difference
from lineal._design.design import Design
from lineal._design.impute import with_fills, without_flags
from lineal._design.objective import Objective
from lineal._errors import InputError, OptionError, TooWideError
from lineal._fitted import Fit
from lineal._inference.cautions import about_data
from lineal._machine import usable_memory
from lineal._problem.problem import Problem
from lineal._rows.fills import fills_by_fold, has_its_flags, pooled_fills, refilled_model
from lineal._rows.inputs import NewData, open_for
from lineal._solvers.exact import Exact
from lineal._solvers.solver import Solver
from lineal._sources.read_options import ReadOptions
from lineal._sources.scan import Fingerprint
from lineal._sources.source import Source
from lineal._text import listing, printable


def update_model(
    fitted: Fit, new: NewData, refuse_seen: bool = False, forget: Any = 1.0
) -> tuple[Fit, list[str]]:
    """The new model, and the warnings that are news to the caller."""
    fitted = faded(fitted, forget)
    read = _as_read(fitted, "updated")
    data = open_for(read.design, read.levels, replace(new, missing=read.design.missing), "Updating")
    repeats = about_repeats(fitted.seen, data.source, refuse_seen)
    updated, news = with_rows(fitted, data)
    return updated, repeats + news


def about_repeats(seen: Sequence[Fingerprint], source: Source, refuses: bool) -> list[str]:
    if (repeats := list(_repeats(seen, source))) and refuses:
        raise InputError(f"{listing(repeats, 3)}. To count those rows again, add --force.")
    return [f"{listing(repeats, 3)}. Those rows now count twice."] if repeats else []


def about_new_rows(design: Design, data: Problem) -> Iterator[str]:
    yield from (*data.reading.notes, *data.reading.tally.warnings())
    if not data.reading.tally.rows:
        yield f"{data.source.name} has no rows to fit."
    if design.weights and not data.design.weights:
        yield "The model was fitted with weights. The new rows have none, so each is 1."


def joined_design(design: Design, data: Problem) -> Design:
    return replace(
        design,
        weights=design.weights or data.design.weights,
        clusters=(),
        read_options=design.read_options.joined(data.source.read_options(data.design.fields)),
    )


def with_rows(fitted: Fit, data: Problem) -> tuple[Fit, list[str]]:
    read = _as_read(fitted, "updated")
    keeps_means = fitted.design.missing == "impute" and not has_its_flags(fitted.design)
    if fitted.design.missing == "impute" and fitted.summary and not keeps_means:
        fitted = _refilled_for(data, fitted)
        read = fitted.coding
    data.earlier, data.most_terms = (fitted.remembered,), (usable_memory() / 64) ** 0.5
    design = joined_design(read.design, data)
    try:
        updated, warnings = solve_again([fitted], fitted.solver, data, design, fitted.objective)
    except TooWideError as error:
        raise InputError(
            f"The new levels make at least {error.args[0]:,} terms, too many for the exact "
            "solver's memory. Fit all the rows with --solver cg."
        ) from None
    # That one pass proves no convergence is no news.
    news = [*about_new_rows(fitted.design, data), *warnings * updated.evidence.converged]
    news += [
        "The model has lost terms or their flags, so gaps still take the old means."
    ] * keeps_means
    seen = tuple(dict.fromkeys((*fitted.seen, *data.source.fingerprints())))
    return replace(updated, seen=seen, trials=fitted.trials), news


def merge_models(models: Sequence[Fit], names: Sequence[str]) -> Fit:
    if not models:
        raise InputError("There are no models to merge.")
    for model in models:
        model.require_summary("merged")
    (first, *others), designs = models, [_as_read(model, "merged").design for model in models]
    for other, design, name in zip(others, designs[1:], names[1:], strict=True):
        require_alike((designs[0], first.objective), (design, other.objective), names[0], name)
    if first.design.missing == "impute":
        fills = pooled_fills(first.design, [model.design.fills for model in models])
        models = [refilled_model(model, fills) for model in models]
        designs[0] = models[0].design
    # The strictest settings hold for the whole.
    solver = next((model.solver for model in models if model.solver == Exact("high")), first.solver)
    missing = (
        "error" if any(model.design.missing == "error" for model in models) else designs[0].missing
    )
    design = replace(
        designs[0],
        clusters=(),
        missing=missing,
        read_options=reduce(ReadOptions.joined, (model.design.read_options for model in models)),
    )
    data = Problem.of_summaries(design, (model.remembered for model in models))
    merged, _ = solve_again(models, solver, data, design, first.objective)
    seen, twice = seen_by(model.seen for model in models)
    return replace(merged, seen=seen, warnings=(*merged.warnings, *twice))


def require_alike(
    first: tuple[Design, Objective], second: tuple[Design, Objective], *names: str
) -> None:
    cause = difference(without_flags(first[0]), without_flags(second[0]))
    if cause := cause or _other_penalty(first[1], second[1]):
        raise InputError(f"{' and '.join(names)} cannot be merged: {cause}.")


def seen_by(each: Iterable[Sequence[Fingerprint]]) -> tuple[tuple[Fingerprint, ...], list[str]]:
    """All their files, and any warning."""
    seen = Counter(chain.from_iterable(each))
    twice = "Some of the models have seen the same file, whose rows now count twice."
    return tuple(seen), [twice] * any(count > 1 for count in seen.values())


def solve_again(
    parts: Sequence[Fit], solver: Solver, data: Problem, design: Design, objective: Objective
) -> tuple[Fit, list[str]]:
    """The model under `design`, and those of its warnings that are not about the rows."""
    with np.errstate(all="ignore"):
        if design.structure_name:
            from lineal._flow.structured import solved_again

            fitted = solved_again(parts, solver, data, design)
        else:
            fitted = solver.solve(data, objective)
            fitted = replace(fitted, coding=Coding(design, fitted.tally))
    warnings = list(fitted.warnings)
    if fitted.covariance and (
        robust := sorted({part.se for part in parts} - {"classical", "none"})
    ):
        warnings.append(
            f"Robust errors ({listing(robust)}) need the old rows, so the standard errors are now "
            "classical. Fit all the rows to get them back."
        )
    covariance = (
        fitted.covariance
        if any(part.covariance or not part.objective.is_unpenalised for part in parts)
        else None
    )
    said = (*about_data(fitted.coding), *warnings)
    return replace(
        fitted,
        covariance=covariance,
        left_out=parts[0].left_out,
        warnings=said,
        selection=parts[0].selection,
    ), warnings


def require_share(forget: Any) -> float:
    if not isinstance(forget, Real) or not 0 < float(forget) <= 1:
        raise OptionError(f"forget must be above 0 and up to 1, as 0.9, not {forget!r}.")
    return float(forget)


def faded(fitted: Fit, forget: Any) -> Fit:
    """For updating. Its rows count for less in the degrees of freedom too."""
    if not fitted.solver.updates:
        fitted.require_summary("updated")
    if (share := require_share(forget)) == 1:
        return fitted
    if fitted.structure or fitted.summary is None:
        cause = (
            fitted.structure.read.design.structure_name if fitted.structure else fitted.solver.title
        )
        raise OptionError(f"forget does not go with {cause}.")
    fills = tuple(fill._replace(weight=share * fill.weight) for fill in fitted.design.fills)
    coding = Coding(replace(fitted.design, fills=fills), fitted.tally.faded(share))
    return replace(fitted, coding=coding, summary=fitted.summary.faded(share))


def _refilled_for(data: Problem, fitted: Fit) -> Fit:
    """Both it and the data take the means of all the rows, which costs a pass."""
    if not data.source.repeatable:
        from lineal._sources.spooled import Spooled

        data.source = Spooled(data.source, data.design.fields, is_needed=True)
    fills = pooled_fills(fitted.design, [fitted.design.fills, *fills_by_fold(data).values()])
    data.design = with_fills(data.design, fills)
    return refilled_model(fitted, fills)


def _as_read(fitted: Fit, action: str) -> Coding:
    if not fitted.structure:
        return fitted.coding
    fitted.structure.require_whole(action)
    if len(fitted.design.absorbed) > 1:
        raise InputError(
            f"A model with several absorbed effects cannot be {action}: new rows change how the "
            "levels are linked. Fit all the rows again."
        )
    return fitted.structure.read


def _other_penalty(a: Objective, b: Objective) -> str | None:
    if a.ridge != b.ridge:
        return f"the ridge is {a.ridge:g} and {b.ridge:g}"
    if a.lasso != b.lasso:
        return f"the lasso is {a.lasso:g} and {b.lasso:g}"
    if a.bounds != b.bounds:
        return "they have different bounds"
    return (
        "only one is standardized"
        if (a.ridge or a.lasso) and a.standardize != b.standardize
        else None
    )


def _repeats(seen: Sequence[Fingerprint], source: Source) -> Iterator[str]:
    known = dict.fromkeys(seen)
    for file in source.files:
        own, name = file.identity, printable(file.name)
        if own in known:
            yield f"The model has already seen {name}"
        # A log that has grown is the likeliest, and it was among the last to be read.
        elif own and any(file.fingerprint(old.size) == old for old in seen[-20:] if old < own):
            yield f"{name} begins with a file that the model has already seen"
        if own:
            known[own] = None
