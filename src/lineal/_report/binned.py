"""The target against one column in bins, with the other terms held fixed (as binsreg)."""

from dataclasses import replace
from functools import partial

import numpy as np

from lineal._design.design import Factor
from lineal._errors import OptionError
from lineal._fitted import Fit
from lineal._flow.errors import open_fitted
from lineal._flow.solve import solve
from lineal._flow.update import error_spec
from lineal._formula.settings import written
from lineal._formula.syntax import Call, Chain, Name, Node
from lineal._inference.statistics import target_mean
from lineal._inference.wald import Coefficients
from lineal._native.doubledouble import Floats
from lineal._prediction.averages import Combination, table_for
from lineal._prediction.curves import column_named
from lineal._problem.problem import Problem
from lineal._refusals import Feature, require_suitable
from lineal._report.levels import ByLevel
from lineal._rows.inputs import NewData
from lineal._rows.ranks import Spread, quantiles_of
from lineal._rows.screen import Piece
from lineal._sources.batch import CATEGORY_KINDS, Field
from lineal._text import quote

_MOST_BINS, _LEAST_ROWS = 20, 10


def binned(fitted: Fit, new: NewData, name: str | None) -> ByLevel:
    """Fit the rows with a dummy for each bin in place of the column's terms."""
    fitted.require_predictions()
    require_suitable(Feature.BINS, fitted)
    if new.data is None or name is None:
        raise OptionError('The plot "binned" needs data and a column, as in column="age".')
    if (column := column_named(fitted.design, name)).kind in CATEGORY_KINDS:
        raise OptionError(f'{quote(name)} is a category, so use the plot "effect".')
    spec = error_spec(fitted.errors if fitted.covariance else {}, fitted.design)
    rows = open_fitted(fitted.read, fitted.provenance.screens, new, spec).kept()
    spread = rows.reduce(partial(_spread, column))
    if not (spread and spread.low < spread.high):
        raise OptionError(f"{quote(name)} does not vary in these rows.")
    shares = np.linspace(0, 1, min(_MOST_BINS, max(spread.count // _LEAST_ROWS, 2)) + 1)[1:-1]
    edges = np.unique(
        quantiles_of(rows, partial(_values, column), {0: spread.counts}, shares.tolist())[0]
    )
    edges = edges[edges < spread.high] if edges[0] < spread.high else np.array([spread.low])
    first, *others = (Call("(", (Chain(Name(name), ((">", written([edge])),)),)) for edge in edges)
    count: Node = Chain(first, tuple(("+", one) for one in others)) if others else first
    bins, design = Factor("(bin)", Field("(bin)", "code"), count, (column,)), rows.design
    kept = [term for term in design.terms if not any(column in f.columns for f in term)]
    gone = [f.powers[0] for term in design.terms if term not in kept for f in term]
    design = replace(design, terms=((bins,), *kept), intercept=not design.absorbed, fills=())
    design = replace(design, missing="drop", every_level=False, screens=(*design.screens, *gone))
    again = solve(Problem(rows := rows.under(design), is_streamed=True), spec).finish(0)
    sums = rows.reduce(partial(_by_bin, column, edges))
    assert sums is not None
    weights, totals = sums[:, np.array(again.levels[bins], int)]
    model, start, size = Coefficients(again), int(design.intercept), len(weights)
    gradients = np.zeros((size, len(model.names)))
    gradients[:, start : start + size - 1] = (np.eye(size) - weights / weights.sum())[:, 1:]
    mean = target_mean(again) or 0.0
    means = [
        Combination(row, mean + float(row @ again.estimates), 1 / weights.sum())
        for row in gradients
    ]
    table = table_for(model, means, 0.95)
    values = np.array([table[key] for key in ("estimate", "conf_low", "conf_high")])
    return ByLevel(name, (totals / weights).tolist(), values)


def _values(column: Field, piece: Piece) -> dict[int, Floats]:
    values = np.asarray(piece.screened()[0].batch[column], float)
    return {0: values[np.isfinite(values)]}


def _spread(column: Field, piece: Piece) -> Spread:
    return Spread.of(_values(column, piece)[0])


def _by_bin(column: Field, edges: Floats, piece: Piece) -> Floats:
    batch, weights = piece.screened()[0].batch, piece.design.weights
    shares, bins = (
        batch[weights] if weights else np.ones(batch.rows),
        edges.searchsorted(batch[column]),
    )
    return np.array(
        [np.bincount(bins, one, len(edges) + 1) for one in (shares, shares * batch[column])], float
    )
