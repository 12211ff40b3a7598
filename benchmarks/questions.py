"""Asking a saved model beside its fit, and a spline beside statsmodels."""

import tempfile
import warnings
from functools import partial

import measure
import numpy as np
import pandas as pd

import lineal

SPLINE = "y ~ bs(x, df=6) + z"


def of_saved_model():
    """Each question is the first that its model is asked."""
    rng = np.random.default_rng(0)
    X = np.empty((10_000_000, 100), np.float64)
    X.reshape(10, -1, 100)[:] = rng.standard_normal((len(X) // 10, 100))
    y = X @ rng.standard_normal(100) + rng.standard_normal(len(X))
    with tempfile.TemporaryDirectory() as folder:
        lineal.fit(X, y).save(f"{folder}/m.json")
        loaded = lineal.load(f"{folder}/m.json")._fitted
    calls = {
        "lineal": lambda: lineal.fit(X, y).digits,
        "test": lambda: lineal.Model(loaded).test("x1 = x2 = 0"),
        "anova, type 1": lambda: lineal.Model(loaded).anova(),
        "anova, type 2": lambda: lineal.Model(loaded).anova(2),
        "refit": lambda: lineal.Model(loaded).refit(drop="x1").digits,
    }
    best, _ = measure.side_by_side(calls, 3)
    for name, seconds in best.items():
        measure.print_row("10,000,000 × 100, questions", name, seconds, best["lineal"], None, None)


def curve(rows):
    x, z, noise = np.random.default_rng(0).standard_normal((3, rows))
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(x) + z + noise}, copy=False)


def by_lineal(rows):
    return lineal.fit(rows, formula=SPLINE).coef


def by_statsmodels(rows):
    import statsmodels.formula.api as smf

    return smf.ols(SPLINE, rows).fit().params.to_numpy()[1:]


def timed(fit, size):
    warnings.simplefilter("ignore")
    fit(curve(5000))
    return measure.once(partial(fit, curve(size)))


def spline():
    """The error is the largest relative gap to statsmodels."""
    own, rival = (measure.in_own_process(timed, f, 10**7) for f in (by_lineal, by_statsmodels))
    for name, (seconds, peak, slopes) in (("lineal", own), ("statsmodels", rival)):
        error = np.abs(slopes / rival[2] - 1).max()
        measure.print_row("A spline of 10,000,000 rows", name, seconds, own[0], peak, error)
    seconds, peak, _ = measure.in_own_process(timed, by_lineal, 10**8)
    measure.print_row(
        "A spline of 10,000,000 rows", "ten times the rows", seconds, own[0], peak, None
    )
