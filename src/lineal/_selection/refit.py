"""A model of the same rows with fewer terms or another penalty, from the summary alone."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._design.coding import Coding
from lineal._design.design import Design, Term, term_name
from lineal._errors import OptionError
from lineal._fitted import INTERCEPT_NAME, Fit
from lineal._flow.update import solve_again
from lineal._inference.terms import Span, spans_of, spellings_of, unknown
from lineal._native.doubledouble import Integers
from lineal._problem.problem import Problem
from lineal._rows.total import Total
from lineal._solvers.exact import Exact
from lineal._solvers.lasso.on_sums import OnSums
from lineal._spec.spec import FitOptions, require_known
from lineal._summary.summary import Summary


def refit_model(
    fitted: Fit, terms: Any, drop: Any, penalties: Mapping[str, Any]
) -> tuple[Fit, list[str]]:
    """The new model, and the warnings that are news to the caller."""
    fitted.require_summary("refitted")
    require_known("refit", penalties, ("ridge", "lasso", "bounds", "standardize"))
    before = fitted.objective
    own: dict[str, Any] = {key: getattr(before, key) for key in ("ridge", "lasso", "standardize")}
    own["bounds"] = {name: ends for name, *ends in before.bounds}
    options = FitOptions(**own | dict(penalties))
    if (objective := options.objective).search is not None:
        name = "lasso" if objective.searches_lasso else "ridge"
        raise OptionError(f"refit takes one {name}. Cross-validation needs the rows: use fit.")
    spans, design = spans_of(fitted), replace(fitted.design, clusters=())
    gone = _named(spans, () if drop is None else drop)
    kept = [span for span in spans if span.name not in gone]
    if terms is not None:
        wanted = _named(spans, terms)
        kept = [span for span in kept if span.name in wanted]
    design = replace(design, intercept=design.intercept and INTERCEPT_NAME not in gone)
    if not kept and not design.has_constant:
        raise OptionError("The model would have no terms and no intercept.")
    if fitted.structure:
        return _structured(fitted, [span.term for span in kept], design.intercept, options)
    summary, tally = fitted.summary, fitted.tally
    assert summary is not None
    if design.intercept != fitted.design.intercept:
        summary = replace(summary, probes={})
    if len(kept) < len(spans):
        whole = replace(design, terms=tuple(span.term for span in spans))
        design = replace(design, terms=tuple(span.term for span in kept))
        summary = summary.of_terms(*_positions(summary, whole, design))
        tally = replace(tally, levels={f.name: tally.levels[f.name] for f in design.categories})
    data = Problem.of_summaries(design, [Total(summary, tally)])
    solver = fitted.solver
    if objective.is_smooth != before.is_smooth:
        solver = Exact() if objective.is_smooth else OnSums()
    if "bounds" not in penalties:
        names = {
            None,
            *map(term_name, design.terms),
            *(c.name for c in Coding(design, tally).columns),
        }
        objective = replace(objective, bounds=tuple(b for b in objective.bounds if b.name in names))
    found, warnings = solve_again([fitted], solver, data, design, objective)
    return replace(found, seen=fitted.seen), warnings


def _structured(
    fitted: Fit, terms: list[Term], intercept: bool, options: FitOptions
) -> tuple[Fit, list[str]]:
    assert fitted.structure is not None
    fitted.structure.require_whole("refitted")
    (whole, tally), swept = (
        (fitted.structure.read.design, fitted.structure.read.tally),
        fitted.structure.swept,
    )
    options.require_fit_for(whole.structure_name)
    count = len(fitted.design.terms)
    if not set(fitted.design.terms[count - whole.instrumented :]) <= set(terms):
        raise OptionError("refit keeps the instrumented terms. To drop one, fit again.")
    design = replace(whole, terms=(*terms, *whole.terms[count:]), intercept=intercept, clusters=())
    tally = replace(tally, levels={f.name: tally.levels[f.name] for f in design.categories})
    swept = swept.of_terms(*_positions(swept.summary, whole, design))
    part = replace(
        fitted, structure=replace(fitted.structure, read=Coding(design, tally), swept=swept)
    )
    data = Problem.of_summaries(design, ())
    found, warnings = solve_again([part], fitted.solver, data, design, options.objective)
    return replace(found, seen=fitted.seen), warnings


def _named(spans: list[Span], names: Any) -> set[str]:
    known = {name: span.name for name, span in spellings_of(spans).items()}
    known[INTERCEPT_NAME] = INTERCEPT_NAME
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if name not in known:
            raise unknown("term", name, (span.name for span in spans))
    return {known[name] for name in listed}


def _positions(summary: Summary, whole: Design, part: Design) -> tuple[Integers, list[int]]:
    """Of the part's dense columns, and of its coded terms."""
    dense = {term: at for at, term in enumerate(whole.dense_terms, start=1)}
    coded = {term: at for at, term in enumerate(whole.coded_terms)}
    columns = np.array([0, *(dense[term] for term in part.dense_terms), summary.dense - 1])
    return columns, [coded[term] for term in part.coded_terms]
