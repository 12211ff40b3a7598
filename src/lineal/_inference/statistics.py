"""Tests, intervals and measures of fit, by R's conventions."""

import math
from typing import Any

import numpy as np

from lineal._errors import LinealError
from lineal._fitted import ConjugateFit, DescentFit, ExactFit, Fitted
from lineal._inference.distributions import f_tail, t_beyond, t_tails
from lineal._native.doubledouble import Floats
from lineal._solvers.solution import unshifted_root

_PER_TERM = ("estimate", "stderr", "t", "p", "conf_low", "conf_high")
# Null for a solver that has none.
_OPTIONAL = (
    *("rank", "df_resid", "loss", "sigma", "sigma2_mle", "r2", "adj_r2", "f", "f_p", "loglik"),
    *("aic", "bic", "n_clusters", "vif", "digits", "summary_digits"),
    *("epochs", "learning_rate", "batch_size", "iterations"),
)
_Results = tuple[dict[str, Floats], dict[str, float], dict[str, Any]]


def sigma(fitted: ExactFit) -> float:
    """The estimate of the noise's standard deviation whose square is unbiased."""
    df = fitted.df_resid
    return fitted.solution.residual_norm / math.sqrt(df) if df else math.nan


def t_quantile(fitted: ExactFit, level: float) -> float:
    return t_beyond(1 - level, float(fitted.df_tests))


def require_errors(fitted: ExactFit) -> None:
    if fitted.se == "none":
        cause = "uses ridge" if fitted.penalty.ridge else 'was fitted with se="none"'
        raise LinealError(f"The model has no covariance or intervals, since it {cause}.")


def covariance(fitted: ExactFit) -> Floats:
    """With NaN in the rows and columns of aliased terms."""
    require_errors(fitted)
    with np.errstate(all="ignore"):
        factors = fitted.factorise()
        mantissa, power = math.frexp(sigma(fitted))
        root = right = unshifted_root(factors) * mantissa
        if fitted.robust:
            right = root * np.nan if fitted.robust.meat is None else fitted.robust.meat @ root
        exponent = power - factors.system.exponent[:-1]
        present, aliased = factors.system.present, fitted.solution.aliased
        matrix = np.zeros((len(present), len(present)))
        matrix[np.ix_(present, present)] = np.ldexp(root.T @ right, exponent[:, None] + exponent)
    matrix[aliased] = matrix[:, aliased] = np.nan
    return matrix


def inflation_factors(fitted: ExactFit) -> dict[str, float | None]:
    found = fitted.solution.vif[int(fitted.design.intercept) :].tolist()
    return {
        column.name: vif if vif and not fitted.penalty.ridge else None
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
        if isinstance(fitted, DescentFit):
            table, measures, method = _descent_results(fitted)
        elif isinstance(fitted, ConjugateFit):
            table, measures, method = _conjugate_results(fitted)
        else:
            table, measures, method = _exact_results(fitted.require_exact("results"))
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
        **method,
        "ridge": fitted.penalty.ridge,
        "cv": cross_validation(fitted),
        "warnings": list(fitted.warnings),
    }


def _exact_results(fitted: ExactFit) -> _Results:
    method = {
        "rank": fitted.rank,
        "df_resid": fitted.df_resid,
        "solver": "exact",
        "converged": True,
        "se": fitted.se,
        "n_clusters": fitted.robust and fitted.robust.clusters,
        "vif": inflation_factors(fitted),
        "digits": fitted.solution.digits,
        "summary_digits": fitted.solution.summary_digits,
    }
    return _coefficient_table(fitted), _measures(fitted), method


def _descent_results(fitted: DescentFit) -> _Results:
    descent, measures = fitted.descent, {}
    if descent.loss is not None and descent.squared_error is not None:
        mean, variance = descent.moments.mean[-1], descent.moments.variance[-1]
        measures = {
            "loss": descent.loss,
            "sigma2_mle": descent.squared_error * fitted.tally.weight / fitted.n,
            "r2": 1 - descent.squared_error / (variance + (not fitted.design.intercept) * mean**2),
        }
    method = {
        "solver": "sgd",
        "converged": descent.converged,
        "se": "none",
        "epochs": descent.history[-1].epoch,
        "learning_rate": descent.learning_rate,
        "batch_size": descent.batch_size,
    }
    return {"estimate": fitted.estimates}, measures, method


def _conjugate_results(fitted: ConjugateFit) -> _Results:
    end = fitted.conjugate
    measures = {
        "loss": end.loss,
        "sigma2_mle": end.squared_error * fitted.tally.weight / fitted.n,
        "r2": 1 - end.squared_error / np.float64(end.total_square),
    }
    method = {
        "solver": "exact" if end.is_dual else "cg",
        "converged": end.converged,
        "se": "none",
        "iterations": len(end.history),
    }
    return {"estimate": fitted.estimates}, measures, method


def _coefficient_table(fitted: ExactFit) -> dict[str, Floats]:
    solution = fitted.solution
    estimate = np.where(solution.aliased, np.nan, solution.estimates)
    stderr = np.where(solution.aliased, np.nan, solution.unit_errors * sigma(fitted))
    if fitted.se == "none" or (fitted.robust and fitted.robust.meat is None):
        stderr[:] = np.nan
    t = estimate / stderr
    margin = t_quantile(fitted, 0.95) * stderr
    return {
        "estimate": estimate,
        "stderr": stderr,
        "t": t,
        "p": np.array([t_tails(value, float(fitted.df_tests)) for value in t.tolist()]),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def _measures(fitted: ExactFit) -> dict[str, float]:
    solution, design = fitted.solution, fitted.design
    n, df_resid = np.float64(fitted.n), np.float64(fitted.df_resid)
    df_model = np.float64(fitted.rank - design.intercept)
    residual, explained = np.float64(solution.residual_norm), np.float64(solution.explained_norm)
    total = np.hypot(residual, explained)
    f = (explained / residual) ** 2 * df_resid / df_model if df_resid else np.nan
    log_weight = fitted.tally.log_weight if design.weight_kind == "precision" else 0.0
    loglik = (log_weight - n * (np.log(2 * np.pi / n) + 1 + 2 * np.log(residual))) / 2
    # The variance counts as a parameter. A penalised fit has no whole number of them.
    parameters = np.nan if fitted.penalty.ridge else fitted.rank + 1
    if fitted.se == "none":
        f = np.nan
    return {
        "loss": (np.hypot(residual, solution.penalty_norm) / np.sqrt(fitted.tally.weight)) ** 2 / 2,
        "sigma": sigma(fitted),
        "sigma2_mle": (residual / np.sqrt(n)) ** 2,
        "r2": (explained / total) ** 2,
        "adj_r2": 1 - (residual / total) ** 2 * (n - design.intercept) / df_resid,
        "f": f,
        "f_p": f_tail(float(f), float(df_model), float(df_resid)),
        "loglik": loglik,
        "aic": -2 * loglik + 2 * parameters,
        "bic": -2 * loglik + np.log(n) * parameters,
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
