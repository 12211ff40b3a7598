"""One adapter for each tool. Each returns its estimates, and imports only what it needs.

`python rivals.py TOOL FILE` is the whole script that a user of that tool would run on a file.
"""

import json
import sys
from importlib.util import find_spec


def lineal_fit(X, y):
    import lineal

    return lineal.fit(X, y).coef


def scikit_learn(X, y):
    from sklearn.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


def bare_numpy(X, y):
    import numpy as np

    return np.linalg.solve(X.T @ X, X.T @ y)


def intelex(X, y):
    from sklearnex.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


def cholesky_ridge(X, y):
    from sklearn.linear_model import Ridge

    return Ridge(alpha=0, solver="cholesky").fit(X, y).coef_


def glum_fit(X, y):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="normal", alpha=0).fit(X, y).coef_


def statsmodels_fit(X, y):
    import statsmodels.api as sm

    return sm.OLS(y, sm.add_constant(X)).fit().params[1:]


def pyfixest_fit(X, y):
    import pandas as pd
    import pyfixest

    frame = pd.DataFrame(X, copy=False).add_prefix("x")
    formula = f"y ~ {' + '.join(frame)}"
    fitted = pyfixest.feols(formula, frame.assign(y=y), lean=True, copy_data=False)
    return fitted.coef().to_numpy()[1:]


def polars_and_numpy(path):
    import numpy as np
    import polars as pl

    frame = pl.read_csv(path) if path.endswith(".csv") else pl.read_parquet(path)
    X = frame.drop("y").with_columns(one=1.0).to_numpy()
    return np.linalg.solve(X.T @ X, X.T @ frame["y"].to_numpy())[:-1]


def pandas_and_scikit_learn(path):
    import pandas as pd

    frame = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
    return scikit_learn(frame.drop(columns="y"), frame["y"])


def lineal_formula(frame, formula, cluster):
    import lineal

    rows = lineal.fit(frame, formula=formula, cluster=cluster).to_dict()["coefficients"]
    return [[row["estimate"], row["stderr"]] for row in rows]


def statsmodels_formula(frame, formula, cluster):
    import statsmodels.formula.api as smf

    model, options = smf.ols(formula, frame), {}
    if cluster:
        groups = frame[cluster][model.data.row_labels].factorize()[0]
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    fitted = model.fit(**options)
    return list(zip(fitted.params, fitted.bse, strict=True))


def pyfixest_formula(frame, formula, cluster):
    import pyfixest

    fitted = pyfixest.feols(formula, frame, vcov={"CRV1": cluster} if cluster else "iid")
    return list(zip(fitted.coef(), fitted.se(), strict=True))


WITH_FORMULA = {
    "lineal": lineal_formula,
    "statsmodels": statsmodels_formula,
    "pyfixest": pyfixest_formula,
}
QUICK = {
    "lineal": lineal_fit,
    "bare NumPy": bare_numpy,
    **({"scikit-learn-intelex": intelex} if find_spec("sklearnex") else {}),
    'Ridge(solver="cholesky")': cholesky_ridge,
}
# These take up to 6 GB each, so each runs in a process of its own.
SLOW = {
    "scikit-learn": scikit_learn,
    "glum": glum_fit,
    "pyfixest": pyfixest_fit,
    "statsmodels": statsmodels_fit,
}
WITHOUT_INTERCEPT = {"bare NumPy"}
ON_FILES = {"Polars + NumPy": polars_and_numpy, "pandas + scikit-learn": pandas_and_scikit_learn}

if __name__ == "__main__":
    print(json.dumps(ON_FILES[sys.argv[1]](sys.argv[2]).tolist()))
