"""The slopes along a cross-validated path."""

from dataclasses import replace

import numpy as np

from lineal._errors import LinealError
from lineal._fitted import Curve, Fit
from lineal._message import option
from lineal._native.doubledouble import Floats
from lineal._solvers.products import Products
from lineal._solvers.validation import estimates_along
from lineal._table import Table


def has_path(fitted: Fit) -> bool:
    return bool(fitted.curve and (fitted.summary or fitted.curve.slopes))


def slopes_along(fitted: Fit) -> tuple[Curve, list[str], Floats]:
    """Return the curve, the names of the terms on it, and their slopes at each strength."""
    curve, names = fitted.curve, [column.name for column in fitted.columns]
    if not curve or not has_path(fitted):
        raise LinealError(
            "The model has no path. Only the first result of a fit with "
            + option("lasso", "cv")
            + ", or of an exact one with "
            + option("ridge", "cv")
            + ", has one."
        )
    if fitted.summary is None:
        return curve, [names[at] for at in curve.terms or ()], np.array(curve.slopes)
    objective = replace(fitted.objective, searches_lasso=curve.lasso is not None)
    if curve.lasso and curve.ridge[0] != curve.ridge[-1]:
        objective = replace(objective, l1_ratio=curve.lasso[0] / (curve.lasso[0] + curve.ridge[0]))
    with np.errstate(all="ignore"):
        sums = Products.of(fitted.summary, fitted.coding)
        slopes = estimates_along(fitted.solver, sums, objective, np.array(curve.strengths))[1:].T
    slopes[curve.chosen] = fitted.slopes
    return curve, names, slopes


def path_table(fitted: Fit) -> Table:
    curve, names, slopes = slopes_along(fitted)
    lassos = curve.lasso or [fitted.objective.lasso] * len(curve.ridge)
    lasso, ridge = np.repeat([lassos, curve.ridge], len(names), axis=1).tolist()
    terms, estimates = names * len(slopes), slopes.ravel().tolist()
    return Table({"lasso": lasso, "ridge": ridge, "term": terms, "estimate": estimates})
