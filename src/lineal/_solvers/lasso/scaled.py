"""A problem on columns and a target of length 1, and the evidence that a point solves it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lineal._design.coding import Coding, column_counts
from lineal._design.design import term_name
from lineal._design.impute import is_flag
from lineal._design.objective import Objective
from lineal._errors import OptionError
from lineal._native.doubledouble import Floats
from lineal._native.paths import Limits
from lineal._solvers.solver import beyond_penalty
from lineal._text import quote, quoted_listing

# The rounding of a column's product with the residuals, beside the sizes of its parts.
ROUNDING, _MOST_SLACK = 1e-14, 1e-10
# A warm start comes down to a strength in steps of this factor.
_STEP = 0.7


@dataclass(frozen=True)
class Scaled:
    """The penalties and bounds for columns and a target that are scaled to length 1.

    Lengths are roots of mean squares in the data's units, about the mean if there is an intercept.
    A `gradient` is the columns' products with the residuals, so it points downhill.
    """

    limits: Limits
    # The model's slopes for slopes of 1 here, and their bounds.
    units: Floats
    bounds: Floats
    target_length: float

    @staticmethod
    def of(
        lengths: Floats, target_length: float, weights: Floats, bounds: Floats, objective: Objective
    ) -> Scaled:
        """Scale the problem. `weights` multiply the model's slopes in the penalties."""
        target, lengths = target_length or 1.0, np.where(lengths > 0, lengths, 1.0)
        shares, units = weights / lengths, target / lengths
        multipliers = np.array([shares / target, shares**2])
        # Any multiplier will do for a penalty that is 0 throughout.
        is_used = np.array(objective.strengths(float(objective.search is not None))) > 0
        if np.isinf(multipliers[is_used]).any():
            raise beyond_penalty()
        limits = Limits(*np.nan_to_num(multipliers), *(bounds / units))
        return Scaled(limits, units, bounds, target)

    def times(self, factors: Floats) -> Scaled:
        """Return the problem with a factor on each slope's penalties."""
        lasso, ridge, low, high = self.limits
        return replace(self, limits=Limits(lasso * factors, ridge * factors, low, high))

    def slopes(self, points: Floats) -> Floats:
        """Return the model's slopes. One at a bound is exactly that bound."""
        slopes = points * self.units + 0.0
        for limit, bound in zip((self.limits.low, self.limits.high), self.bounds, strict=True):
            if np.isfinite(bound).any():
                slopes = np.where(points == limit, bound, slopes)
        return slopes

    def allowed(self, gradient: Floats) -> Floats:
        """Return the gradient's size, or 0 where the bounds forbid a move from 0 along it."""
        _, _, low, high = self.limits
        ends = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
        return np.asarray(np.abs(gradient.clip(*ends)))

    def strongest(self, gradient: Floats) -> float:
        """Return the least lasso that moves no slope from 0, given the gradient there."""
        lasso, allowed = self.limits.lasso, self.allowed(gradient)
        return float(np.max(allowed[lasso > 0] / lasso[lasso > 0], initial=0))

    def approach(self, gradient: Floats, lassos: Floats, ridges: Floats) -> Floats:
        """Return the strengths, after stronger lassos that lead a descent to the first."""
        top, first = self.strongest(gradient), lassos[0]
        count = min(int(np.log(first / top) / np.log(_STEP)), 60) if 0 < first < top else 0
        before = top * _STEP ** np.arange(1, count + 1)
        return np.array([np.append(before, lassos), np.append(np.full(count, ridges[0]), ridges)])

    def gap(self, x: Floats, gradient: Floats, squares: float, lasso: float, ridge: float) -> float:
        """Return the duality gap, which bounds the loss above the best, in the data's units.

        With h the penalties and bounds and g the gradient, the residuals times s give
        ½(1 − s)²·squares + Σ h(x) + h*(s·g) − s·g·x. Where h grows only by the lasso, h* is finite
        only up to that slope, so s shrinks until it is. An excess within rounding counts as none.
        """
        low, high = self.limits.low, self.limits.high
        kink, curve = lasso * self.limits.lasso, ridge * self.limits.ridge
        is_open = (curve == 0) & np.where(gradient > 0, high == np.inf, low == -np.inf)
        sizes, slack = np.abs(gradient), min(4 * ROUNDING * (1 + np.abs(x).sum()), _MOST_SLACK)
        is_over = is_open & (sizes > kink + slack)
        share = float(np.min(kink[is_over] / sizes[is_over], initial=1))
        gradient = np.sign(gradient) * np.minimum(share * sizes, np.where(is_open, kink, np.inf))
        excess = np.sign(gradient) * np.maximum(np.abs(gradient) - kink, 0)
        best = np.clip(np.where(excess == 0, 0, excess / curve), low, high)
        gaps = kink * (np.abs(x) - np.abs(best)) + (x - best) * (curve * (x + best) / 2 - gradient)
        return float(((1 - share) ** 2 * squares / 2 + gaps.clip(0).sum()) * self.target_length**2)

    def penalty(self, x: Floats, lasso: float, ridge: float) -> float:
        scaled = lasso * self.limits.lasso @ np.abs(x) + ridge * self.limits.ridge @ x**2 / 2
        return float(scaled * self.target_length**2)


def bounds_of(coding: Coding, objective: Objective, count: int) -> Floats:
    """Return a row of lower and one of upper bounds for the slopes.

    A name outranks its term, and all. A bound on a level that these rows lack is passed over.
    """
    ends, places = np.tile([[-np.inf], [np.inf]], count), places_of(coding, objective)
    known = [bound for bound in objective.bounds if bound.name in places]
    known.sort(key=lambda b: (b.name is not None, -len(range(count)[places[b.name]])))
    for name, low, high in known:
        ends[0, places[name]] = -np.inf if low is None else low
        ends[1, places[name]] = np.inf if high is None else high
        if name is None and (coding.design.fills or coding.design.categories):
            # The sign of a level's slope depends on which level is the baseline.
            is_free = [bool(column.levels) or is_flag(column.term) for column in coding.columns]
            ends[:, is_free] = [[-np.inf], [np.inf]]
    return ends


def within_terms(objective: Objective, coding: Coding) -> Objective:
    """Return the objective without the bounds of slopes that a model lacks."""
    places = places_of(coding, objective)
    return replace(objective, bounds=tuple(b for b in objective.bounds if b.name in places))


def require_bounded_terms(objective: Objective, coding: Coding) -> None:
    places = places_of(coding, objective)
    for verb, named in (("bound", objective.bounds), ("penalize", objective.factors)):
        for name in (one[0] for one in named if one[0] not in places):
            known = quoted_listing(filter(None, places), 12)
            raise OptionError(f"The model has no slope {quote(name)} to {verb}. It has {known}.")


def places_of(coding: Coding, objective: Objective) -> dict[str | None, slice]:
    """Return the slopes that each name of a bound or a factor can stand for."""
    places: dict[str | None, slice] = {None: slice(None)}
    if objective.factors or any(bound.name is not None for bound in objective.bounds):
        design = coding.design
        if not design.whole_width:
            ends = np.cumsum([0, *column_counts(design, coding.levels)]).tolist()
            places |= zip(map(term_name, design.terms), map(slice, ends, ends[1:]), strict=True)
        places |= {column.name: slice(at, at + 1) for at, column in enumerate(coding.columns)}
    return places
