"""A model of the same rows with fewer terms or another penalty, from the summary alone."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._data.data import Data
from lineal._data.total import Total
from lineal._design.design import Design
from lineal._errors import OptionError
from lineal._fit.options import FitOptions, require_known
from lineal._fit.update import solve_again
from lineal._fitted import INTERCEPT_NAME, Fitted
from lineal._inference.terms import Span, spans_of, spellings_of, unknown
from lineal._summary.summary import Summary


def refit_model(
    fitted: Fitted, terms: Any, drop: Any, penalties: Mapping[str, Any]
) -> tuple[Fitted, list[str]]:
    """The new model, and the warnings that are news to the caller."""
    fitted.require_summary("refitted")
    require_known("refit", penalties, ("ridge", "standardize"))
    own = {"ridge": fitted.objective.ridge, "standardize": fitted.objective.standardize}
    objective = FitOptions(**own | dict(penalties)).objective  # type: ignore[arg-type]
    if objective.search is not None:
        raise OptionError("refit takes one ridge. Cross-validation needs the rows: use fit.")
    spans, design = spans_of(fitted), replace(fitted.design, clusters=None)
    gone = _named(spans, () if drop is None else drop)
    kept = [span for span in spans if span.name not in gone]
    if terms is not None:
        wanted = _named(spans, terms)
        kept = [span for span in kept if span.name in wanted]
    design = replace(design, intercept=design.intercept and INTERCEPT_NAME not in gone)
    if not kept and not design.intercept:
        raise OptionError("The model would have no terms and no intercept.")
    summary, tally = fitted.summary, fitted.tally
    assert summary is not None
    if design.intercept != fitted.design.intercept:
        summary = replace(summary, probes={})
    if len(kept) < len(spans):
        whole = replace(design, terms=tuple(span.term for span in spans))
        design = replace(design, terms=tuple(span.term for span in kept))
        summary = _of_terms(summary, whole, design)
        tally = replace(tally, levels={f.name: tally.levels[f.name] for f in design.categories})
    data = Data.of_summaries(design, [Total(summary, tally)])
    found, warnings = solve_again([fitted], fitted.solver, data, design, objective)
    return replace(found, seen=fitted.seen), warnings


def _named(spans: list[Span], names: Any) -> set[str]:
    known = {name: span.name for name, span in spellings_of(spans).items()}
    known[INTERCEPT_NAME] = INTERCEPT_NAME
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if name not in known:
            raise unknown("term", name, (span.name for span in spans))
    return {known[name] for name in listed}


def _of_terms(summary: Summary, whole: Design, part: Design) -> Summary:
    dense = {term: at for at, term in enumerate(whole.dense_terms, start=1)}
    coded = {term: at for at, term in enumerate(whole.coded_terms)}
    columns = np.array([0, *(dense[term] for term in part.dense_terms), summary.dense - 1])
    return summary.of_terms(columns, [coded[term] for term in part.coded_terms])
