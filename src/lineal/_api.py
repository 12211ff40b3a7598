"""The public functions."""

import os
from collections.abc import Iterable
from typing import Any, Literal

from lineal._errors import warn_caller
from lineal._model import Model
from lineal._run.fit import FitOptions, fit_model
from lineal._solvers.exact import Exact


def fit(
    data: Any,
    target: Any = None,
    *,
    features: Iterable[str | int] | None = None,
    formula: str | None = None,
    categorical: Iterable[str | int] = (),
    weights: Any = None,
    weight_kind: Literal["precision", "frequency"] = "precision",
    intercept: bool = True,
    ridge: float = 0.0,
    standardize: bool = False,
    solver: Literal["auto", "exact"] | Exact = "auto",
    se: Literal["auto", "classical", "hc0", "hc1", "hc2", "hc3", "none"] = "auto",
    cluster: Any = None,
    missing: Literal["drop", "error"] = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit y = Xw + b by least squares.

    Args:
        data: A matrix, or a table: a path, a glob, a list of paths, `lineal.scan(...)`, a frame,
            a dict of columns, or an iterator of frames or of (X, y) pairs.
        target: A column's name, or a vector.
        features: The columns to use, in this order. By default, all but text identifiers, dates,
            empty columns and an unnamed index.
        formula: In R's syntax, instead of `target` and `features`: "log(y) ~ a * b + C(year)".
        categorical: Numeric columns to treat as categories. Text and booleans always are.
        weights: A column's name, or a vector. A row of weight 0 is absent.
        weight_kind: "precision" for inverse variances, "frequency" for counts of repeated rows.
        intercept: Whether to fit b.
        ridge: Adds ridge/2 · ‖w‖² to half the mean squared error.
        standardize: Penalise each numeric slope times its column's standard deviation.
        solver: "auto", "exact" or `lineal.Exact(...)`.
        se: The kind of standard error. "auto" is clustered with `cluster`, none with ridge, and
            otherwise classical. "hc0" to "hc3" are robust to unequal variances.
        cluster: A column's name, or a vector, whose equal values mark correlated rows.
        missing: "drop" leaves out rows with a missing value and warns; "error" refuses them.
        threads: All usable cores by default.
        progress: Whether to show a progress bar. By default, on a terminal.

    Raises:
        LinealError: With the cause, if the data or an option cannot be used.
    """
    options = FitOptions(
        features=features,
        formula=formula,
        categorical=categorical,
        weights=weights,
        weight_kind=weight_kind,
        intercept=intercept,
        ridge=ridge,
        standardize=standardize,
        solver=solver,
        se=se,
        cluster=cluster,
        missing=missing,
        threads=threads,
        progress=progress,
    )
    fitted = fit_model(data, target, options)
    warn_caller(fitted.warnings)
    return Model(fitted)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` or `lineal fit -o` wrote."""
    return Model.load(path)
