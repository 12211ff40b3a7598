"""The least check loss of any number of rows (Portnoy and Koenker, 1997).

A sample gives a plane. The rows near it are kept, and those above it and those below are added up
to one row each. That can only lower the loss, so if all the rows reach it too, it is the least.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import Coding
from lineal._design.matrix import model_matrix
from lineal._fitted import Fit
from lineal._losses.interior import Optimum, check_loss, least_check_loss
from lineal._machine import require_memory
from lineal._native.doubledouble import Floats, Mask
from lineal._problem.problem import Problem
from lineal._rows.total import Reducer
from lineal._summary.solution import unshifted_root

# The band's half width, in standard errors of the sample's plane.
_MARGIN = 3.1
_FEW_ROWS, _MOST_ROUNDS = 10_000, 12
# The solver's memory, in copies of the rows and in vectors.
_COPIES, _VECTORS = 2, 20


class Solved(NamedTuple):
    estimates: Floats
    # The weighted mean.
    loss: float
    is_proved: bool
    # In coordinates whose norm is the root mean square of the predictions.
    optimum: Optimum


@dataclass(frozen=True)
class _Kept:
    """Some rows as they are, and sums over others."""

    rows: list[Floats]
    sums: Floats

    def __add__(self, later: _Kept) -> _Kept:
        rows = self.rows + later.rows
        if rows:
            count = sum(part.shape[1] for part in rows)
            require_memory(
                8.0 * count * (_COPIES * len(rows[0]) + _VECTORS),
                f"A quantile with {count:,} rows or more near its plane",
                "Merge equal rows under frequency weights, or fit a sample.",
            )
        return _Kept(rows, self.sums + later.sums)

    def taken(self) -> Floats:
        """Return the rows as one array, freeing each part as it is copied."""
        end = sum(part.shape[1] for part in self.rows)
        whole = np.empty((len(self.rows[0]), end))
        while self.rows:
            part = self.rows.pop()
            whole[:, end - part.shape[1] : end], end = part, end - part.shape[1]
        return whole


class _Frame(NamedTuple):
    """Coordinates in which the columns are uncorrelated, each with a mean square of 1."""

    coding: Coding
    root: Floats
    mean_weight: float

    def read(self, use: Callable[[Floats, Floats], _Kept], block: Block) -> _Kept | None:
        """Give a function the rows, transposed and with the target last, and their weights."""
        given = model_matrix(self.coding, block)
        rows = np.empty((len(self.root) + 1, block.rows))
        np.matmul(self.root, given[:-1], out=rows[:-1])
        rows[-1] = given[-1]
        if not np.isfinite(rows[0].sum() + rows[-1].sum()):
            return None
        weights = np.ones(1) if block.weights is None else block.weights / self.mean_weight
        return use(rows, weights)


def solve_quantiles(problem: Problem, base: Fit, quantiles: Sequence[float]) -> list[Solved]:
    """Solve at some quantiles that lie close about the first. `base` is by least squares."""
    cholesky, tally, first = base.factorise(), base.tally, quantiles[0]
    root = np.zeros((int(cholesky.kept[:-1].sum()), len(base.estimates)))
    scaled = np.ldexp(unshifted_root(cholesky), -cholesky.system.exponent[:-1])
    root[:, cholesky.system.present] = scaled[cholesky.kept[:-1]] * math.sqrt(tally.weight)
    frame, rank = _Frame(base.coding, root, tally.weight / tally.rows), max(len(root), 1)

    def passed(use: Callable[[Floats, Floats], _Kept]) -> _Kept:
        return problem.rows.add_up_again(Reducer(partial(frame.read, use)), problem.reading)

    # A far quantile needs a sample with some rows beyond it.
    size = max(1.5 * math.sqrt(rank) * tally.rows ** (2 / 3), 20 * rank / min(first, 1 - first))
    is_whole = tally.rows <= max(_FEW_ROWS, 4 * size) or not len(root)
    plane, places, shares = np.zeros(len(root)), np.zeros(1), np.ones(1)
    if not is_whole:
        sample = passed(partial(_sampled, size / tally.rows, problem.seed)).taken()
        plane = least_check_loss(
            np.multiply(sample[:-1], sample[-1], out=sample[:-1]), first
        ).coefficients
        places = _places(np.divide(sample[:-1], sample[-1], out=sample[:-1]), plane)
        order = np.argsort(places)
        places, shares = places[order], np.cumsum(sample[-1, order]) / sample[-1].sum()
        del sample
    margin, tried = _MARGIN * math.sqrt(rank * first * (1 - first) / size), list[Floats]()
    for _ in range(_MOST_ROUNDS):
        middle = shares[min(int(np.searchsorted(places, 0)), len(places) - 1)]
        ends = middle + np.array([min(quantiles) - margin, max(quantiles) + margin]) - first
        low, high = np.interp(ends, shares, places, -np.inf, np.inf)
        band = (-np.inf, np.inf) if is_whole else (min(low, 0.0), max(high, 0.0))
        near = passed(partial(_near, plane, band, tried))
        near.rows.append(near.sums[:, near.sums.any(axis=0)])
        rows = near.taken()
        optima = [least_check_loss(rows, first, None if is_whole else plane)]
        optima += [least_check_loss(rows, q, optima[0].coefficients) for q in quantiles[1:]]
        del rows
        planes = [one.coefficients for one in optima]
        judge = partial(_judged, plane, band, tried, planes, quantiles)
        losses, excesses, counts = passed(judge).sums.tolist()
        is_proved = [excess <= one.slack for excess, one in zip(excesses, optima, strict=True)]
        strays = max(counts)
        if all(is_proved) or not strays:
            break
        # A few rows on the wrong side are kept too. Many show that the band was too narrow.
        tried, margin = (tried + planes, margin) if strays <= size else ([], 2 * margin)
    each = zip(optima, losses, is_proved, strict=True)
    return [Solved(o.coefficients @ root, loss / tally.rows, ok, o) for o, loss, ok in each]


def _places(rows: Floats, plane: Floats) -> Floats:
    """Return the residuals, each over how far an error in the plane would move it."""
    norms = np.sqrt(np.einsum("ij,ij->j", rows[:-1], rows[:-1]))
    return np.asarray((rows[-1] - plane @ rows[:-1]) / (norms + 1e-9))


def _sampled(share: float, seed: int, rows: Floats, weights: Floats) -> _Kept:
    """Draw rows, with a weight after the target. Leverage draws those of a rare level."""
    leverage = np.einsum("ij,ij->j", rows[:-1], rows[:-1]) / (len(rows) - 1)
    chances = np.minimum(share * weights * (1 + leverage) / 2, 1)
    rng = np.random.default_rng([seed, int(np.float64(rows.sum()).view(np.uint64))])
    drawn = np.flatnonzero(rng.random(len(chances)) < chances)
    return _Kept([np.vstack([rows[:, drawn], (weights / chances)[drawn]])], np.zeros(0))


def _sides(
    plane: Floats, band: tuple[float, float], tried: Sequence[Floats], rows: Floats
) -> tuple[Mask, Mask]:
    """Return the rows that are taken to lie below the optimum, and those above."""
    places = _places(rows, plane)
    is_below, is_above = places < band[0], places > band[1]
    for other in tried:
        residuals = rows[-1] - other @ rows[:-1]
        is_below, is_above = is_below & (residuals < 0), is_above & (residuals > 0)
    return is_below, is_above


def _near(
    plane: Floats, band: tuple[float, float], tried: Sequence[Floats], rows: Floats, weights: Floats
) -> _Kept:
    is_below, is_above = _sides(plane, band, tried, rows)
    rows = rows * weights if len(weights) > 1 or weights[0] != 1 else rows
    sums = np.column_stack([rows @ is_below.astype(float), rows @ is_above.astype(float)])
    return _Kept([rows[:, ~(is_below | is_above)]], sums)


def _judged(
    plane: Floats,
    band: tuple[float, float],
    tried: Sequence[Floats],
    planes: Sequence[Floats],
    quantiles: Sequence[float],
    rows: Floats,
    weights: Floats,
) -> _Kept:
    """For each plane: its loss, what the rows on an unexpected side add to it, and their count."""
    is_below, is_above = _sides(plane, band, tried, rows)
    each = (rows[-1] - np.array(planes) @ rows[:-1]) * weights
    excess = (each * (is_below.astype(float) - is_above)).clip(0)
    losses = list(map(check_loss, each, quantiles))
    return _Kept([], np.array([losses, excess.sum(axis=1), np.count_nonzero(excess, axis=1)]))
