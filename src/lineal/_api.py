"""The public functions."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, Never

from lineal._diagnosis import warn_caller
from lineal._errors import OptionError
from lineal._files.scan import scan
from lineal._flow.plan import Plan, plan_fit
from lineal._flow.prepare import prepare_targets
from lineal._flow.solve import fit_prepared
from lineal._flow.update import merge_models
from lineal._model import Model
from lineal._models.models import Models, load_any
from lineal._solvers.cg import CG
from lineal._solvers.exact import Exact
from lineal._solvers.sgd import SGD
from lineal._spec.spec import FitOptions, require_known
from lineal._table import Table

if TYPE_CHECKING:
    from lineal._models.of_windows import RollingTable

__all__ = [
    "CG",
    "SGD",
    "Exact",
    "Model",
    "Models",
    "Table",
    "anova",
    "compare",
    "cross_validate",
    "fit",
    "fit_by",
    "load",
    "merge",
    "plan",
    "rolling",
    "scan",
    "tune",
]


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
    ridge: float | Literal["cv"] | Collection[float] = 0.0,
    lasso: float | Literal["cv"] | Collection[float] = 0.0,
    l1_ratio: float | None = None,
    bounds: Any = None,
    standardize: bool = False,
    folds: int = 5,
    cv_by: Any = None,
    cv_order: Any = None,
    cv_rule: Literal["min", "1se"] = "min",
    cv_targets: Literal["each", "all"] = "each",
    solver: Literal["auto", "exact", "cg", "sgd", "cd"] | Exact | CG | SGD = "auto",
    se: Literal["auto", "classical", "hc0", "hc1", "hc2", "hc3", "hac", "none"] = "auto",
    lags: int | None = None,
    cluster: Any = None,
    absorb: Any = None,
    level_order: Literal["sorted", "declared"] = "sorted",
    seed: int = 0,
    validation: Any = None,
    missing: Literal["drop", "error", "impute"] = "drop",
    client: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    **unknown: Never,
) -> Any:
    """Fit y = Xw + b by least squares. Gives a `Model`, or `Models` for several targets.

    Args:
        data: A matrix, or a table: a path, a glob, a list of paths, `lineal.scan(...)`, a frame,
            a dict of columns, or an iterator of frames or of (X, y) pairs. Dask arrays and frames,
            and object-store URLs, work too.
        target: A column's name, or a vector. For several: a list of names, a matrix or a frame.
        features: The columns to use, in this order. By default, all but text identifiers, dates,
            empty columns and an unnamed index.
        formula: In R's syntax, instead of `target` and `features`: "log(y) ~ a * b + C(year)".
            Effects and instruments follow: "y ~ a | firm + year | price ~ cost".
        categorical: Numeric columns to treat as categories. Text and booleans always are.
        weights: A column's name, or a vector. A row of weight 0 is absent.
        weight_kind: "precision" for inverse variances, "frequency" for counts of repeated rows.
        intercept: Whether to fit b.
        ridge: Adds ridge/2 · ‖w‖² to half the mean squared error. "cv", or a list of
            strengths, takes the best by cross-validation.
        lasso: Adds lasso · ‖w‖₁, which sets some slopes to exactly 0. It takes what `ridge` does.
        l1_ratio: While the lasso is cross-validated, the share of lasso + ridge that it has.
        bounds: `(low, high)` for every slope, or a dict of them by name. None is no bound.
        standardize: Penalise each numeric slope times its column's standard deviation.
        folds: The number of seeded folds to cross-validate on.
        cv_by: A column's name, or a vector, whose values are the folds instead.
        cv_order: A column's name, or a vector, along which the folds follow each other. Each is
            scored by a fit of the earlier ones only.
        cv_rule: "1se" takes the strongest penalty within one standard error of the best.
        cv_targets: "all" chooses one ridge for several targets, by their mean error.
        solver: "auto", "exact", "cg", "sgd" or, for a lasso or bounds, "cd". `lineal.Exact`, `CG`
            and `SGD` take settings.
        se: The kind of standard error. "auto" is clustered with `cluster`, none with ridge, and
            otherwise classical. "hc0" to "hc3" are robust to unequal variances, and "hac"
            (Newey-West) also to correlation between neighbouring rows.
        lags: How many rows apart "hac" looks. By default ⌊4(n/100)^(2/9)⌋.
        cluster: A column's name, or a vector, whose equal values mark correlated rows. A list
            of up to three clusters in several ways.
        absorb: Columns whose levels each get an effect that is swept out, as `| a + b^c` does in a
            formula: `["a", "b^c"]`.
        level_order: "declared" follows the order of levels in a frame or file, baseline first.
        seed: For the folds, SGD's start, its order of rows, and the validation split.
        validation: A fraction, a table or an (X, y) pair for SGD to stop early on.
        missing: "drop" leaves out rows with a missing value and warns; "error" refuses them;
            "impute" gives a number its mean beside a flag, and a category the level "(missing)".
        client: A Dask client, whose workers then read the files or the Dask collection.
        threads: All usable cores by default.
        progress: Whether to show a progress bar. By default, on a terminal.

    Raises:
        LinealError: With the cause, if the data or an option cannot be used.
    """
    if unknown:
        _require_known("fit", unknown)
    options = FitOptions(
        features=features,
        formula=formula,
        categorical=categorical,
        weights=weights,
        weight_kind=weight_kind,
        intercept=intercept,
        ridge=ridge,
        lasso=lasso,
        l1_ratio=l1_ratio,
        bounds=bounds,
        standardize=standardize,
        folds=folds,
        cv_by=cv_by,
        cv_order=cv_order,
        cv_rule=cv_rule,
        cv_targets=cv_targets,
        solver=solver,
        se=se,
        lags=lags,
        cluster=cluster,
        absorb=absorb,
        level_order=level_order,
        seed=seed,
        validation=validation,
        missing=missing,
        client=client,
        threads=threads,
        progress=progress,
    )
    rows, remarks = prepare_targets(data, target, options)
    if len(rows.design.targets) == 1:
        draft = fit_prepared(rows, remarks, options)
        warn_caller(draft.warnings)
        return Model(draft)
    from lineal._batched.by_target import fit_targets
    from lineal._models.of_targets import OfTargets

    models = Models(OfTargets.of_drafts(fit_targets(rows, remarks, options)))
    warn_caller(models._held.warnings)
    return models


def fit_by(data: Any, target: Any = None, by: Any = None, **options: Any) -> Models:
    """A model for each value of the column `by`, or of a list of them, from one pass.

    `by` may be a vector too, and `options` are those of `fit`.
    """
    from lineal._batched.by_group import fit_groups
    from lineal._models.of_groups import OfGroups

    _require_known("fit_by", options)
    models = Models(OfGroups(fit_groups(data, target, FitOptions(**options, by=by))))
    warn_caller(models._held.warnings)
    return models


def rolling(
    data: Any,
    target: Any = None,
    window: Any = 252,
    on: Any = None,
    by: Any = None,
    min_rows: int | None = None,
    *,
    stderr: bool = False,
    **options: Any,
) -> "RollingTable":
    """For each row: the fit of the window that ends with it, and a forecast from the one before.

    Args:
        data: As for `fit`, as are `target` and `options`.
        window: A number of rows, a span of `on` such as "90d", or "expanding".
        on: The column that the rows are sorted by, within each group.
        by: Columns whose values each get windows of their own.
        min_rows: With fewer complete rows, results are null. By default a full window of rows, or
            else one more than the coefficients.
        stderr: Whether to add a column `stderr(term)` for each term.
    """
    from lineal._batched.rolling import roll
    from lineal._models.of_windows import RollingTable

    _require_known("rolling", options)
    rolled = roll(data, target, FitOptions(**options, by=by, on=on), window, min_rows, stderr)
    warn_caller(rolled.warnings)
    return RollingTable(rolled)


def cross_validate(data: Any, target: Any = None, **options: Any) -> Table:
    """The held-out `mse`, `rmse` and `r2` of each fold, and of all of them.

    `options` are those of `fit`, and `folds="loo"` leaves out each row. A penalty of "cv" is chosen
    anew within each fold's training rows.
    """
    from lineal._selection import cross_validate

    _require_known("cross_validate", options)
    table, warnings = cross_validate.cross_validate(data, target, options)
    warn_caller(warnings)
    return table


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
    from lineal._selection.tune import Space, tune_model

    _require_known("tune", options, "solver")
    chosen = FitOptions(**options, solver=SGD(plain=plain), validation=validation)
    space = Space(learning_rate, batch_size, epochs, ridge)
    fitted = tune_model(data, target, chosen, space)
    warn_caller(fitted.warnings)
    return Tuning(Model(fitted), list(map(dict, fitted.trials)))


class Planned(Plan):
    def to_dict(self) -> dict[str, Any]:
        """What `lineal plan --json` prints."""
        return asdict(self)

    def __repr__(self) -> str:
        from lineal._report.plan import format_plan

        return format_plan(self)


def plan(
    data: Any = None,
    target: Any = None,
    *,
    rows: float | None = None,
    terms: int | None = None,
    nonzeros: float | None = None,
    memory: float | None = None,
    **options: Any,
) -> Planned:
    """The solver that `fit` would use and what each would cost, without fitting.

    Give data as to `fit`, or a shape: `rows`, `terms` and, for a sparse matrix, all its `nonzeros`.
    `memory` is a budget in bytes, by default this machine's. `options` are those of `fit`.
    """
    _require_known("plan", options)
    return Planned(
        **vars(plan_fit(data, target, (rows, terms, nonzeros), memory, FitOptions(**options)))
    )


def _require_known(function: str, options: Iterable[str], *excluded: str) -> None:
    names = (field.name for field in fields(FitOptions))
    require_known(
        function,
        options,
        [n for n in names if n not in (*excluded, "keeps_rows", "validates", "by", "on")],
    )


def anova(*models: Model) -> Table:
    """F tests of nested models of the same rows: a row for what each adds to the next smaller."""
    from lineal._inference.anova import of_models

    listed = _models(
        "anova", models[0] if len(models) == 1 and isinstance(models[0], list | tuple) else models
    )
    if len(listed) == 1:
        return listed[0].anova()
    labels = [f"model {number}" for number in range(len(listed))]
    table, warnings = of_models([model._coefficients for model in listed], labels)
    warn_caller(warnings)
    return table


def compare(
    models: Mapping[str, Model] | Iterable[Model],
    stars: bool = True,
    *,
    keep: str | Iterable[str] | None = None,
    drop: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
) -> Table:
    """A paper's table: a column for each model, with standard errors in brackets.

    Args:
        models: By their headings, or a list, which is numbered.
        stars: Whether to mark p < 0.1, 0.05 and 0.01.
        keep: The coefficients, or whole terms, to show, in this order.
        drop: Those to leave out.
        rename: A label for each of some coefficients.
    """
    from lineal._report.paper import side_by_side

    listed = _models("compare", models.values() if isinstance(models, Mapping) else models)
    numbers = (f"({number})" for number in range(1, len(listed) + 1))
    labels = map(str, models) if isinstance(models, Mapping) else numbers
    fits = dict(zip(labels, (model._fitted for model in listed), strict=True))
    if len(fits) < len(listed):
        raise OptionError("compare needs a different heading for each model.")
    return side_by_side(fits, stars, keep, drop, rename or {})


def _models(function: str, models: Any) -> list[Model]:
    listed = list(models) if isinstance(models, Iterable) else []
    if not listed or not all(isinstance(model, Model) for model in listed):
        raise OptionError(f"{function} takes several models. Open saved ones with lineal.load.")
    return listed


def merge(models: Iterable[Any]) -> Any:
    """The exact fit of all the models' rows. They must have the same design and penalty.

    Several `Models` give `Models`.
    """
    listed = list(models) if isinstance(models, Iterable) else None
    if listed and isinstance(listed[0], Models):
        return listed[0].merge(listed[1:])
    if listed is None or not all(isinstance(model, Model) for model in listed):
        raise OptionError("merge takes a list of models. Open saved ones with lineal.load.")
    names = [f"model {number}" for number in range(len(listed))]
    fitted = merge_models([model._fitted for model in listed], names)
    warn_caller(fitted.warnings)
    return Model(fitted)


def load(path: str | os.PathLike[str]) -> Any:
    """Read the `Model` or `Models` that `save` or `lineal fit -o` wrote."""
    return load_any(path)
