"""Tests, intervals and measures of fit, by R's conventions."""

import math
from typing import Any

import numpy as np

from lineal._errors import LinealError
from lineal._fitted import Fitted
from lineal._inference.distributions import f_tail, t_beyond, t_tails
from lineal._native.doubledouble import Floats
from lineal._summary.covariance import Covariance
from lineal._summary.solution import Solution

_PER_TERM = ("estimate", "stderr", "t", "p", "conf_low", "conf_high")
# Null for a solver that has none.
_OPTIONAL = (
    *("rank", "df_resid", "loss", "sigma", "sigma2_mle", "r2", "adj_r2", "f", "f_p", "loglik"),
    *("aic", "bic", "n_clusters", "vif", "digits", "summary_digits"),
    *("epochs", "learning_rate", "batch_size", "iterations"),
)


def require_covariance(fitted: Fitted) -> Covariance:
    fitted.require_solution("covariance")
    if fitted.covariance is None:
        cause = 'was fitted with se="none"' if fitted.objective.is_least_squares else "uses ridge"
        raise LinealError(f"The model has no covariance or intervals, since it {cause}.")
    return fitted.covariance


def covariance_matrix(fitted: Fitted) -> Floats:
    with np.errstate(all="ignore"):
        return require_covariance(fitted).matrix(fitted.factorise())


def inflation_factors(fitted: Fitted) -> dict[str, float | None]:
    found = (
        fitted.require_solution("variance inflation").vif[int(fitted.design.intercept) :].tolist()
    )
    return {
        column.name: vif if vif and fitted.objective.is_least_squares else None
        for column, vif in zip(fitted.columns, found, strict=True)
    }


def cross_validation(fitted: Fitted) -> list[dict[str, float]] | None:
    if not (curve := fitted.curve):
        return None
    points = zip(curve.ridge, curve.mse, curve.stderr, strict=True)
    return [{"ridge": ridge, "mse": mse, "stderr": stderr} for ridge, mse, stderr in points]


def results(fitted: Fitted) -> dict[str, Any]:
    """What `to_dict` gives: only values that strict JSON can hold."""
    with np.errstate(all="ignore"):
        table, measures = _coefficient_table(fitted), dict(fitted.evidence.measures)
        if fitted.solution:
            measures |= _measures(fitted, fitted.solution)
    nothing = dict.fromkeys(_PER_TERM)
    return {
        "coefficients": [
            {"term": name} | nothing | {key: _finite(column[row]) for key, column in table.items()}
            for row, name in enumerate(fitted.coefficient_names)
        ],
        "n": fitted.n,
        "n_missing": fitted.tally.missing_rows,
        **dict.fromkeys(_OPTIONAL),
        **{key: _finite(value) for key, value in measures.items()},
        "solver": fitted.solver.name,
        "converged": fitted.evidence.converged,
        "se": fitted.se,
        "ridge": fitted.objective.ridge,
        "cv": cross_validation(fitted),
        "warnings": list(fitted.warnings),
    }


def _coefficient_table(fitted: Fitted) -> dict[str, Floats]:
    estimate, covariance = fitted.estimates, fitted.covariance
    if fitted.solution:
        estimate = np.where(fitted.solution.aliased, np.nan, estimate)
    if covariance is None:
        return {"estimate": estimate}
    stderr, df = covariance.errors, float(covariance.df)
    t, margin = estimate / stderr, t_beyond(1 - 0.95, df) * stderr
    return {
        "estimate": estimate,
        "stderr": stderr,
        "t": t,
        "p": np.array([t_tails(value, df) for value in t.tolist()]),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def _measures(fitted: Fitted, solution: Solution) -> dict[str, Any]:
    design = fitted.design
    n, df_resid = np.float64(fitted.n), np.float64(solution.df_resid(fitted.n))
    df_model = np.float64(solution.rank - design.intercept)
    residual, explained = np.float64(solution.residual_norm), np.float64(solution.explained_norm)
    total = np.hypot(residual, explained)
    f = (explained / residual) ** 2 * df_resid / df_model if df_resid else np.nan
    log_weight = fitted.tally.log_weight if design.weight_kind == "precision" else 0.0
    loglik = (log_weight - n * (np.log(2 * np.pi / n) + 1 + 2 * np.log(residual))) / 2
    # The variance counts as a parameter. A penalised fit has no whole number of them.
    parameters = solution.rank + 1 if fitted.objective.is_least_squares else np.nan
    if fitted.covariance is None:
        f = np.nan
    return {
        "rank": solution.rank,
        "df_resid": solution.df_resid(fitted.n),
        "n_clusters": fitted.covariance and fitted.covariance.clusters,
        "vif": inflation_factors(fitted),
        "digits": solution.digits,
        "summary_digits": solution.summary_digits,
        "loss": (np.hypot(residual, solution.penalty_norm) / np.sqrt(fitted.tally.weight)) ** 2 / 2,
        "sigma": solution.sigma(fitted.n),
        "sigma2_mle": (residual / np.sqrt(n)) ** 2,
        "r2": (explained / total) ** 2,
        "adj_r2": 1 - (residual / total) ** 2 * (n - design.intercept) / df_resid,
        "f": f,
        "f_p": f_tail(float(f), float(df_model), float(df_resid)),
        "loglik": loglik,
        "aic": -2 * loglik + 2 * parameters,
        "bic": -2 * loglik + np.log(n) * parameters,
    }


def _finite(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return float(value) if math.isfinite(value) else None
