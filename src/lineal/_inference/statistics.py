"""Tests, intervals and measures of fit, by R's conventions."""

from typing import Any

import numpy as np

from lineal._design.design import Design, effect_name
from lineal._errors import OptionError
from lineal._fitted import Fit, Structure
from lineal._inference.distributions import f_tail
from lineal._inference.terms import unknown
from lineal._inference.wald import overall_test, require_covariance, with_tests
from lineal._native.doubledouble import Floats
from lineal._summary.solution import Solution
from lineal._table import Table, finite, table_of
from lineal._text import counted
from lineal._wording import all_in_callers_words

# Null for a solver that has none.
_OPTIONAL = (
    *("rank", "df_resid", "loss", "sigma", "sigma2_mle", "r2", "adj_r2", "f", "f_p"),
    *("wald_f", "wald_p", "loglik", "aic", "bic", "n_clusters", "vif", "digits", "summary_digits"),
    *("within_r2", "absorbed", "n_singletons", "first_stage_f", "wu_hausman_p", "sargan_p"),
    *("duality_gap", "epochs", "learning_rate", "batch_size", "iterations"),
)


class UnknownNameError(OptionError, KeyError):
    """A KeyError too, as for any lookup."""

    def __str__(self) -> str:
        return str(self.args[0])


def covariance_matrix(fitted: Fit) -> Floats:
    with np.errstate(all="ignore"):
        return require_covariance(fitted).matrix(fitted.factorise())


def inflation_factors(fitted: Fit) -> dict[str, float | None]:
    found = (
        fitted.require_solution("variance inflation").vif[int(fitted.design.intercept) :].tolist()
    )
    return {
        column.name: vif if vif and fitted.objective.is_unpenalised else None
        for column, vif in zip(fitted.columns, found, strict=True)
    }


def cross_validation(fitted: Fit) -> list[dict[str, float]] | None:
    if not (curve := fitted.curve):
        return None
    points = zip(curve.ridge, curve.mse, curve.stderr, strict=True)
    rows = [{"ridge": ridge, "mse": mse, "stderr": stderr} for ridge, mse, stderr in points]
    return (
        [{"lasso": lasso} | row for lasso, row in zip(curve.lasso, rows, strict=True)]
        if curve.lasso
        else rows
    )


def errors_name(fitted: Fit) -> str:
    covariance, clusters = fitted.covariance, fitted.design.clusters
    if clusters and fitted.se == "cluster":
        return f"clustered by {' and '.join(field.name for field in clusters)}"
    if covariance and covariance.lags is not None:
        return f"Newey-West, {counted(covariance.lags, 'lag')}"
    return f"robust ({fitted.se.upper()})" if fitted.se.startswith("hc") else fitted.se


def tidy(fitted: Fit, level: float, rows: Any = slice(None)) -> Table:
    estimate, covariance = fitted.estimates, fitted.covariance
    if fitted.solution:
        estimate = np.where(fitted.solution.aliased, np.nan, estimate)
    with np.errstate(all="ignore"):
        stderr = covariance.errors if covariance else np.full(len(estimate), np.nan)
    columns = {
        k: v.tolist()
        for k, v in with_tests(estimate[rows], stderr[rows], covariance, level).items()
    }
    return table_of({"term": np.array(fitted.coefficient_names, object)[rows]} | columns)


def row_named(fitted: Fit, name: str) -> dict[str, Any]:
    names = fitted.coefficient_names
    if name not in names:
        raise UnknownNameError(*unknown("coefficient", name, names).args)
    return tidy(fitted, 0.95, [names.index(name)]).to_dicts()[0]


def results(fitted: Fit) -> dict[str, Any]:
    """What `to_dict` gives: only values that strict JSON can hold."""
    return {"coefficients": tidy(fitted, 0.95).to_dicts()} | measures_of(fitted)


def measures_of(fitted: Fit) -> dict[str, Any]:
    measures = dict(fitted.evidence.measures)
    if fitted.solution:
        with np.errstate(all="ignore"):
            measures |= _measures(fitted, fitted.solution)
    return {
        "n": fitted.n,
        "n_missing": fitted.tally.missing_rows,
        **dict.fromkeys(_OPTIONAL),
        **{key: finite(value) for key, value in measures.items()},
        "solver": fitted.solver.name,
        "converged": fitted.evidence.converged,
        "se": fitted.se,
        "ridge": fitted.objective.ridge,
        "lasso": fitted.objective.lasso,
        "selection": fitted.selection,
        "cv": cross_validation(fitted),
        "warnings": all_in_callers_words(fitted.warnings),
    }


def _measures(fitted: Fit, solution: Solution) -> dict[str, Any]:
    design = fitted.design
    n, df_resid = np.float64(fitted.n), np.float64(solution.df_resid(fitted.n))
    df_model = np.float64(solution.rank - design.intercept)
    residual, explained = np.float64(solution.residual_norm), np.float64(solution.explained_norm)
    structure = fitted.structure
    total = np.float64(structure.total_norm) if structure else np.hypot(residual, explained)
    f = (explained / residual) ** 2 * df_resid / df_model if df_resid else np.nan
    log_weight = fitted.tally.log_weight if design.weight_kind == "precision" else 0.0
    loglik = (log_weight - n * (np.log(2 * np.pi / n) + 1 + 2 * np.log(residual))) / 2
    # Two stages maximise no likelihood.
    loglik = np.nan if design.instrumented else loglik
    # The variance counts as a parameter. A penalised fit has no whole number of them.
    parameters = (
        solution.rank + solution.absorbed + 1 if fitted.objective.is_unpenalised else np.nan
    )
    if fitted.covariance is None:
        f = np.nan
    wald = f, f_tail(float(f), float(df_model), float(df_resid))
    # Under a penalty, these degrees of freedom are not the fit's.
    free = df_resid if fitted.objective.is_unpenalised else np.nan
    return {
        "rank": solution.rank,
        "df_resid": solution.df_resid(fitted.n),
        "n_clusters": fitted.covariance and fitted.covariance.clusters,
        "vif": inflation_factors(fitted),
        "digits": fitted.digits[0],
        "summary_digits": fitted.digits[1],
        "loss": (np.hypot(residual, solution.penalty_norm) / np.sqrt(fitted.tally.weight)) ** 2 / 2,
        "sigma": solution.sigma(fitted.n),
        "sigma2_mle": (residual / np.sqrt(n)) ** 2,
        "r2": 1 - (residual / total) ** 2 if structure else (explained / total) ** 2,
        "adj_r2": 1 - (residual / total) ** 2 * (n - design.has_constant) / free,
        **(structure.tests if structure else {}),
        **(_of_effects(design, structure, residual) if structure and design.absorbed else {}),
        **dict(zip(("f", "f_p"), wald, strict=True)),
        **dict(
            zip(
                ("wald_f", "wald_p"),
                wald if fitted.se in ("classical", "none") else overall_test(fitted),
                strict=True,
            )
        ),
        "loglik": loglik,
        "aic": -2 * loglik + 2 * parameters,
        "bic": -2 * loglik + np.log(n) * parameters,
    }


def _of_effects(design: Design, structure: Structure, residual: np.float64) -> dict[str, Any]:
    counts = (effect.count for effect in structure.swept.effects)
    return {
        "within_r2": 1 - (residual / structure.within_norm) ** 2,
        "absorbed": dict(zip(map(effect_name, design.absorbed), counts, strict=True)),
        "n_singletons": structure.swept.singletons.rows,
    }
