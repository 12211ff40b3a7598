"""Each slope's factor on the penalties, and what the slopes that a factor of 0 sets free need."""

from dataclasses import replace

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._errors import OptionError
from lineal._message import option
from lineal._native.doubledouble import Floats
from lineal._native.paths import Limits, gram_path
from lineal._solvers.lasso.scaled import ROUNDING, places_of
from lineal._solvers.lasso.ties import flat_directions


def factors_of(coding: Coding, objective: Objective, count: int) -> Floats:
    """Return each slope's factor. A coefficient's name outranks its term's."""
    factors, places = np.ones(count), places_of(coding, objective)
    known = [(places[name], factor) for name, factor in objective.factors if name in places]
    for place, factor in sorted(known, key=lambda pair: pair[0].start - pair[0].stop):
        factors[place] = factor
    return factors


def with_known_factors(objective: Objective, coding: Coding) -> Objective:
    """Return the objective without the factors of slopes that a model lacks."""
    places = places_of(coding, objective)
    return replace(objective, factors=tuple(one for one in objective.factors if one[0] in places))


def least_norm_curvature(matrix: Floats, units: Floats, limits: Limits) -> Floats:
    """Return what to add to free columns' cross-products to leave only the minimum of least norm.

    The loss is flat along the null space N, and ‖Dx‖ is least where NᵀD²x = 0, for D the `units`.
    So a penalty on NᵀD²x is 0 at that minimum and positive at the others. It changes no residual.
    """
    flat = flat_directions(matrix)
    if np.abs(flat[np.isfinite(limits.low) | np.isfinite(limits.high)]).max(initial=0) > 1e-7:
        raise OptionError(
            "The levels of a category that "
            + option("penalize")
            + ' leaves free have no zero for bounds to go by. Name a baseline: C(g, base = "a").'
        )
    basis = np.linalg.qr(flat * units[:, None] ** 2)[0]
    return np.asarray(basis @ basis.T)


def gradient_beside_free(matrix: Floats, products: Floats, limits: Limits) -> Floats:
    """Return the penalised columns' products with the residuals of the free columns' own fit."""
    if not len(free := np.flatnonzero(limits.lasso == 0)):
        return products
    inputs = matrix[np.ix_(free, free)], products[free], limits.at(free)
    x = gram_path(*inputs, np.zeros((2, 1)), np.zeros(len(free)), ROUNDING).points[0]
    return np.where(limits.lasso == 0, 0.0, products - x @ matrix[free])
