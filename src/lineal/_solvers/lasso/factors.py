"""Each slope's factor on the penalties, and what the slopes that a factor of 0 sets free need."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Objective
from lineal._errors import OptionError
from lineal._message import option
from lineal._native.doubledouble import Floats, Integers, Mask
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


class FreeTies(NamedTuple):
    """The directions N in which free slopes move at no cost, as a category's effects do together.

    With D the slopes' units, ‖Dx‖ is least along them where x is normal to D²N.
    """

    directions: Floats
    # An orthonormal basis of D²N.
    normals: Floats

    @staticmethod
    def of(matrix: Floats, among: Mask, units: Floats, limits: Limits) -> "FreeTies":
        flat = flat_directions(matrix[np.ix_(among, among)])
        directions = np.zeros((len(among), flat.shape[1]))
        directions[among] = np.where(np.abs(flat).max(axis=1, initial=0)[:, None] > 1e-7, flat, 0)
        if directions[np.isfinite(limits.low) | np.isfinite(limits.high)].any():
            raise OptionError(
                "The levels of a category that "
                + option("penalize")
                + ' leaves free have no zero to bound from. Name a baseline: C(g, base = "a").'
            )
        return FreeTies(directions, np.linalg.qr(directions * units[:, None] ** 2)[0])

    def least(self, points: Floats) -> Floats:
        """Return the points of least norm with the same residuals."""
        steps = np.linalg.solve(self.normals.T @ self.directions, (points @ self.normals).T)
        return np.asarray(points - (self.directions @ steps).T)

    def curvature(self, columns: Integers) -> Floats:
        """Return what to add to some cross-products so that later moves keep that least norm."""
        return np.asarray(self.normals[columns] @ self.normals[columns].T)


def gradient_beside_free(matrix: Floats, products: Floats, limits: Limits) -> Floats:
    """Return the penalised columns' products with the residuals of the free columns' own fit."""
    if not len(free := np.flatnonzero(limits.lasso == 0)):
        return products
    inputs = matrix[np.ix_(free, free)], products[free], limits.at(free)
    x = gram_path(*inputs, np.zeros((2, 1)), np.zeros(len(free)), ROUNDING).points[0]
    return np.where(limits.lasso == 0, 0.0, products - x @ matrix[free])
