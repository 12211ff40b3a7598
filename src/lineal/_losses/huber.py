"""Huber's loss by reweighted least squares, with the scale and the errors of `MASS::rlm`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lineal._covariance.covariance import Covariance
from lineal._design.objective import Objective
from lineal._diagnosis import Code
from lineal._fitted import Estimand, Fit
from lineal._losses.working import (
    Residuals,
    Worked,
    Working,
    precision_roots,
    with_bread,
    without_errors,
)
from lineal._native.doubledouble import UNIT, Floats
from lineal._rows.ranks import CLOSER_CELLS, FIRST_CELLS, Counts, ValueRange, at_ranks
from lineal._rows.rows import Rows, changed
from lineal._rows.screen import Piece
from lineal._rows.total import added_in_pairs

# In units of the scale: where the loss turns linear. It is 95% efficient for Gaussian noise.
BEND = 1.345
# The median of |noise| over its standard deviation, to the digits that `rlm` takes.
_MEDIAN_SIZE = 0.6745
# A step's mean change of the predictions, over the scale: when the iteration is near its end; when
# it has converged; and below which one that no longer shrinks is rounding.
_NEAR, _TOLERANCE, _ROUNDING = 0.05, 1e-9, 1e-7
_MOST_STEPS, _SEARCHES = 1000, 2
# Near the end, outliers get this share of their weight, which brings a step close to Newton's.
_NEWTON_SHARE = 0.05


class _Iterate(NamedTuple):
    fitted: Fit
    scale: float
    converged: bool


def fit_huber(working: Working, objective: Objective, covariance: Covariance) -> Fit:
    fitted, scale, converged = _iterated(working, working.base)
    for _ in range(_SEARCHES if objective.search is not None and scale else 0):
        # Outliers would choose the strength too, so the folds get the targets as they are clipped.
        searched = working.fit(partial(_clipped, BEND * scale, 1.0), [fitted], objective)
        fitted, scale, converged = _iterated(working, searched)
        fitted = replace(fitted, curve=searched.curve, findings=searched.findings)
    limit, rows = BEND * scale, working.problem.rows
    totals = rows.reduce(partial(_totals, Residuals(fitted), limit))
    assert totals is not None
    count, inside, loss = totals.tolist()
    has_sandwich, stretch = covariance.needs_rows, 1.0
    if fitted.objective.is_unpenalised and fitted.solution and inside and not has_sandwich:
        # Huber's correction. Least squares on these working residuals then has his errors.
        share, rank = inside / count, fitted.solution.rank + fitted.solution.spent
        stretch = (1 + rank * (1 - share) / share / max(count - 1, 1)) / share
    final = working.fit(partial(_clipped, limit, stretch), [fitted], fitted.objective, covariance)
    if not scale and not working.base.findings.is_perfect:
        final = without_errors(final, "most rows lie exactly on the fit, so Huber's scale is 0")
    elif final.covariance and (meat := final.covariance.meat) is not None:
        # Where some term has only outliers, the loss is flat, and their weights stand in.
        breads = (
            working.inverse_products(final, partial(_reweighted, limit, share), [fitted])
            for share in (0.0, 1.0)
        )
        bread = next((one for one in breads if one is not None), meat * math.nan)
        final = with_bread(final, bread, meat, covariance)
    notes = (*final.findings.notes, *fitted.findings.notes * bool(fitted.curve))
    if not converged:
        unsettled = f"Huber's reweighting has not converged in {_MOST_STEPS:,} steps."
        notes += (Code.NOT_CONVERGED.saying(unsettled),)
    final = replace(final, curve=fitted.curve).with_findings(notes=tuple(dict.fromkeys(notes)))
    measures = {"sigma": scale, "loss": loss / final.tally.weight}
    estimand = Estimand("huber", "Huber's loss", measures, {"loss": "huber"})
    return working.finished(final, estimand, converged=converged)


def _iterated(working: Working, fitted: Fit) -> _Iterate:
    """Reweight until the predictions settle, taking the scale anew at each step."""
    rows, objective = working.problem.rows, fitted.objective
    earlier, last, is_near, is_newton = None, math.inf, False, True
    for _ in range(_MOST_STEPS):
        residuals = Residuals(fitted)
        scale, change, size = _measured(rows, residuals, earlier)
        if scale <= (rounding := 16 * UNIT * size):
            return _Iterate(fitted, 0.0, converged=True)
        is_stalled = last <= change <= _ROUNDING * scale + 16 * rounding
        if (is_near or not objective.shrinks) and (change <= _TOLERANCE * scale or is_stalled):
            return _Iterate(fitted, scale, converged=True)
        is_newton = is_newton and not (is_near and change > last / 2)
        is_near, earlier, last = is_near or change <= _NEAR * scale, residuals, change
        if is_near and objective.shrinks:
            # Other weights would change the penalty's meaning, so they only make a start.
            fitted = working.fit(partial(_clipped, BEND * scale, 1.0), [fitted], objective)
        else:
            share = _NEWTON_SHARE if is_near and is_newton else 1.0
            rule = partial(_reweighted, BEND * scale, share)
            fitted = working.fit(rule, [fitted], objective, reweights=True)
    return _Iterate(fitted, scale, converged=False)


def _clipped(limit: float, stretch: float, roots: Floats | float, residuals: Floats) -> Worked:
    """`roots` are those of any precision weights, by which a residual is judged."""
    return stretch * residuals.clip(-limit / roots, limit / roots), None


def _reweighted(limit: float, share: float, roots: Floats | float, residuals: Floats) -> Worked:
    ratios = limit / (np.abs(residuals) * roots)
    is_outlier = ratios < 1
    working = np.where(is_outlier, residuals / (share or 1), residuals)
    return working, np.where(is_outlier, share * ratios, 1.0)


def _usable(piece: Piece, residuals: Residuals) -> tuple[Piece, Floats, Floats | None]:
    """Return the fitted rows, their residuals in units of one noise, and their multiplicities."""
    values = residuals(piece.batch)
    if not (piece.batch.rows and piece.looks_complete and np.isfinite(values.sum())):
        rows = piece.usable()[0]
        rows = rows[np.isfinite(values[rows])]
        piece, values = piece.take(rows), values[rows]
    if not (weights := piece.design.weights):
        return piece, values, None
    if piece.design.weight_kind == "precision":
        return piece, values * precision_roots(piece.design, piece.batch), None
    return piece, values, np.asarray(piece.batch[weights], float)


def _measured(
    rows: Rows, residuals: Residuals, earlier: Residuals | None
) -> tuple[float, float, float]:
    """Return the scale, the mean change of the residuals, and the median size of the target."""
    first = rows.reduce(partial(_first_look, residuals, earlier), added_in_pairs)
    assert first is not None
    counts, sizes, (count, change) = first
    half = counts.counts.sum() / 2

    def closer(spans: Sequence[tuple[int, ValueRange]]) -> list[Counts]:
        return rows.reduce(partial(_closer_look, residuals, spans), added_in_pairs) or []

    try:
        middle = at_ranks({0: counts}, [(0, half * (1 + side)) for side in (-1e-12, 1e-12)], closer)
    except LookupError:
        raise changed(rows.source.name) from None
    median = float(np.mean(list(middle.values())))
    size = sizes.locate(0.75 * sizes.counts.sum())[0].low
    return median / _MEDIAN_SIZE, change / count if earlier else math.inf, size


def _first_look(residuals: Residuals, earlier: Residuals | None, piece: Piece) -> list[Any]:
    piece, values, copies = _usable(piece, residuals)
    roots, count = precision_roots(piece.design, piece.batch), len(values)
    change = np.abs(values - roots * earlier(piece.batch)).sum() if earlier else 0.0
    some = (roots * piece.batch[piece.design.target.field])[:: count // 256 + 1]
    sizes = Counts.of(np.abs(some, dtype=float), FIRST_CELLS)
    return [Counts.of(np.abs(values), FIRST_CELLS, copies), sizes, np.array([count, change])]


def _closer_look(
    residuals: Residuals, spans: Sequence[tuple[int, ValueRange]], piece: Piece
) -> list[Counts]:
    _, values, copies = _usable(piece, residuals)
    sizes = np.abs(values)
    masks = ((sizes >= low) & (sizes <= high) for _, (low, high) in spans)
    return [Counts.of(sizes[m], CLOSER_CELLS, None if copies is None else copies[m]) for m in masks]


def _totals(residuals: Residuals, limit: float, piece: Piece) -> Floats:
    """Return the count of the rows, that of those within the limit, and their loss."""
    _, values, copies = _usable(piece, residuals)
    sizes = np.abs(values)
    near = np.minimum(sizes, limit)
    parts = np.ones(len(sizes)), sizes <= limit, near * (sizes - near / 2)
    return np.array([part.sum() if copies is None else part @ copies for part in parts])
