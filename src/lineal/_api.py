"""The public functions."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from lineal._descent.settings import SGD
from lineal._errors import OptionError, warn_caller
from lineal._model import Model
from lineal._run.fit import FitOptions, fit_model
from lineal._run.tune import Space, tune_model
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
    solver: Literal["auto", "exact", "sgd"] | Exact | SGD = "auto",
    se: Literal["auto", "classical", "hc0", "hc1", "hc2", "hc3", "none"] = "auto",
    cluster: Any = None,
    seed: int = 0,
    validation: Any = None,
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
        solver: "auto", "exact", "sgd", `lineal.Exact(...)` or `lineal.SGD(...)`.
        se: The kind of standard error. "auto" is clustered with `cluster`, none with ridge, and
            otherwise classical. "hc0" to "hc3" are robust to unequal variances.
        cluster: A column's name, or a vector, whose equal values mark correlated rows.
        seed: For SGD's start, its order of rows, and the validation split.
        validation: A fraction, a table or an (X, y) pair for SGD to stop early on.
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
        seed=seed,
        validation=validation,
        missing=missing,
        threads=threads,
        progress=progress,
    )
    fitted = fit_model(data, target, options)
    warn_caller(fitted.warnings)
    return Model(fitted)


@dataclass(frozen=True)
class Tuning:
    """The best settings refitted on all rows, and every trial from the best to the worst."""

    model: Model
    trials: list[dict[str, Any]]

    def __repr__(self) -> str:
        from lineal._report.descent import format_trials

        return format_trials(self.trials)


def tune(
    data: Any,
    target: Any = None,
    *,
    learning_rate: Any = None,
    batch_size: Any = (32, 128),
    epochs: Any = (10, 1000),
    ridge: Any = 0.0,
    plain: bool = False,
    validation: Any = 0.2,
    **options: Any,
) -> Tuning:
    """Search SGD's settings on held-out rows, and refit the best on all rows.

    `learning_rate`, `batch_size`, `epochs` and `ridge` are each one value, a list of values, or a
    (low, high) tuple to search on a log scale. The default rates are "auto" and 1e-5 to 1e-1.
    `options` are those of `fit`, except `solver`.
    """
    defaults = dict(fit.__kwdefaults__ or {})
    if unknown := sorted(options.keys() - (defaults.keys() - {"solver"})):
        raise OptionError(f"tune has no option {unknown[0]!r}.")
    chosen: dict[str, Any] = (
        defaults | options | {"solver": SGD(plain=plain), "validation": validation}
    )
    space = Space(learning_rate, batch_size, epochs, ridge)
    fitted, trials = tune_model(data, target, FitOptions(**chosen), space)
    warn_caller(fitted.warnings)
    return Tuning(Model(fitted), trials)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` or `lineal fit -o` wrote."""
    return Model.load(path)
