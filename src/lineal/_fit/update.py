"""A model for more rows, without the old ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lineal._data.passes import Passes, Total
from lineal._design.compare import difference
from lineal._engines.progress import executor_for
from lineal._errors import InputError, LinealError, TooWideError
from lineal._fit.descent import update_by_descent
from lineal._fit.exact import model_of
from lineal._fit.predict import NewData, open_for
from lineal._fitted import DescentFit, ExactFit, Fitted
from lineal._inference.cautions import about_data, about_exact, about_merge
from lineal._machine import usable_cores, usable_memory
from lineal._solvers.ladder import Attempt, Exact, may_start_fast, summariser
from lineal._solvers.merged import solve_merged
from lineal._sources.scan import Fingerprint
from lineal._sources.source import Source
from lineal._summary.summary import Summary
from lineal._text import listing, printable


def update_model(
    fitted: Fitted, new: NewData, refuse_seen: bool = False
) -> tuple[Fitted, list[str]]:
    """The new model, and the warnings that are news to the caller."""
    if not isinstance(fitted, DescentFit):
        fitted = require_summary(fitted, "updated")
    source, design = open_for(fitted.design, new)
    repeats = list(_repeats(fitted.seen, source))
    if repeats and refuse_seen:
        raise InputError(f"{listing(repeats, 3)}. To count those rows again, add --force.")
    passes = Passes(source, design, executor_for(source, "Updating", new.threads, new.progress))
    with np.errstate(all="ignore"):
        if isinstance(fitted, DescentFit):
            updated, warnings = update_by_descent(fitted, passes)
        else:
            updated, warnings = _update_exactly(fitted, passes)
    if fitted.design.weights and not design.weights:
        warnings.append("The model was fitted with weights. The new rows have none, so each is 1.")
    if repeats:
        warnings.insert(0, f"{listing(repeats, 3)}. Those rows now count twice.")
    seen = tuple(dict.fromkeys((*fitted.seen, *source.fingerprints())))
    return replace(updated, seen=seen), warnings


def merge_models(models: Sequence[Fitted], names: Sequence[str]) -> Fitted:
    if not models:
        raise InputError("There are no models to merge.")
    first, *others = parts = [require_summary(model, "merged") for model in models]
    for other, name in zip(others, names[1:], strict=True):
        if cause := difference(first.design, other.design) or _other_penalty(first, other):
            raise InputError(f"{names[0]} and {name} cannot be merged: {cause}.")
    is_high = any(part.solver.precision == "high" for part in parts)
    with np.errstate(all="ignore"):
        solver, design = Exact("high" if is_high else "auto"), replace(first.design, cluster=None)
        totals = list(map(_total_of, parts))
        attempt = solve_merged(solver, totals, design, first.penalty, usable_cores())
        merged, warnings = _combined(parts, attempt, solver)
    seen = Counter(file for part in parts for file in part.seen)
    if any(count > 1 for count in seen.values()):
        warnings.append("Some of the models have seen the same file, whose rows now count twice.")
    return replace(merged, seen=tuple(seen), warnings=(*about_data(merged), *warnings))


def _update_exactly(fitted: ExactFit, passes: Passes) -> tuple[Fitted, list[str]]:
    design, solver = replace(fitted.design, cluster=None), fitted.solver
    design = replace(design, weights=design.weights or passes.design.weights)
    passes = replace(passes, most_terms=(usable_memory() / 64) ** 0.5)
    # What the old rows needed a probe for, the new ones need double-double for.
    is_easy = may_start_fast(solver, passes) and not fitted.summary.probes
    for fast in (True, False) if is_easy else (False,):
        try:
            fresh = passes.run(summariser(passes, fast))
        except TooWideError as error:
            raise InputError(
                f"The new levels make at least {error.args[0]:,} terms, too many for the exact "
                "solver's memory. Fit all the rows with --solver cg."
            ) from None
        totals = [_total_of(fitted), fresh]
        attempt = solve_merged(solver, totals, design, fitted.penalty, passes.executor.threads)
        if attempt.is_good:
            break
    updated, warnings = _combined([fitted], attempt, solver)
    news = [*fresh.notes, *fresh.tally.warnings(), *warnings]
    if not fresh.tally.rows:
        news.append(f"{passes.source.name} has no rows to fit.")
    return replace(updated, warnings=(*about_data(updated), *warnings)), news


def merged_model(attempt: Attempt, solver: Exact, se: str) -> ExactFit:
    """With the warnings that follow from having only sums."""
    model = model_of(attempt, solver, se)
    warnings = (*about_exact(model, attempt, ()), *about_merge(model, attempt))
    if attempt.factors.doubtful:
        model = replace(model, solution=replace(model.solution, digits=0.0, summary_digits=0.0))
    return replace(model, warnings=warnings)


def _combined(
    parts: Sequence[ExactFit], attempt: Attempt, solver: Exact
) -> tuple[ExactFit, list[str]]:
    se = "none" if all(part.se == "none" for part in parts) else "classical"
    model = replace(merged_model(attempt, solver, se), left_out=parts[0].left_out)
    warnings = list(model.warnings)
    if robust := sorted({part.se for part in parts} - {"classical", "none"}):
        warnings.append(
            f"Robust errors ({listing(robust)}) need the old rows, so the standard errors are now "
            "classical. Fit all the rows to get them back."
        )
    return model, warnings


def _total_of(fitted: ExactFit) -> Total[Summary]:
    return Total(fitted.summary, fitted.tally)


def require_summary(fitted: Fitted, action: str) -> ExactFit:
    if not isinstance(fitted, ExactFit):
        raise LinealError(
            f"A model fitted by {fitted.method} keeps no summary of its rows, so it cannot be "
            f"{action}. Fit all the rows again."
        )
    return fitted


def _other_penalty(first: Fitted, second: Fitted) -> str | None:
    a, b = first.penalty, second.penalty
    if a.ridge != b.ridge:
        return f"the ridge is {a.ridge:g} and {b.ridge:g}"
    return "only one is standardized" if a.ridge and a.standardize != b.standardize else None


def _repeats(seen: Sequence[Fingerprint], source: Source) -> Iterator[str]:
    known = dict.fromkeys(seen)
    for file in source.files:
        own, name = file.fingerprint(), printable(file.name)
        if own in known:
            yield f"The model has already seen {name}"
        # A log that has grown is the likeliest, and it was among the last to be read.
        elif own and any(file.fingerprint(old.size) == old for old in seen[-20:] if old < own):
            yield f"{name} begins with a file that the model has already seen"
        if own:
            known[own] = None
