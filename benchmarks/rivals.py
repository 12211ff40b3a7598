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


def duckdb_sums(path):
    """The flights' model from one query, which sums the products for each mix of levels."""
    import duckdb
    import numpy as np

    numbers = ["1", "dep_delay", "distance", "arr_delay"]
    pairs = [(i, j) for i in range(4) for j in range(i, 4)]
    sums = ", ".join(f"sum({numbers[i]}::DOUBLE * {numbers[j]})" for i, j in pairs)
    table = f"read_csv('{path}', nullstr='NA')" if path.endswith(".csv") else f"'{path}'"
    groups = duckdb.sql(
        f"SELECT carrier, origin, month, {sums} FROM {table} "
        "WHERE dep_delay IS NOT NULL AND arr_delay IS NOT NULL GROUP BY ALL"
    ).fetchall()
    dummies = [(at, level) for at in range(3) for level in sorted({g[at] for g in groups})[1:]]
    gram = np.zeros((len(dummies) + 4,) * 2)
    for group in groups:
        own, spread = np.zeros((4, 4)), np.eye(4, len(gram), len(dummies))
        own[tuple(zip(*pairs, strict=True))] = group[3:]
        spread[0, : len(dummies)] = [group[at] == level for at, level in dummies]
        gram += spread.T @ (own + np.triu(own, 1).T) @ spread
    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


def polars_predictions(path, table, output):
    """The arithmetic of the coefficients in `table`, streamed from one CSV file to another."""
    import polars as pl

    with open(table) as file:  # noqa: PTH123
        slopes = {row["term"]: row["estimate"] for row in json.load(file)["coefficients"]}
    total = slopes["(Intercept)"] + sum(pl.col(n) * slopes[n] for n in ("dep_delay", "distance"))
    for column, term, kind in (
        ("carrier",) * 2 + (str,),
        ("origin",) * 2 + (str,),
        ("month", "C(month)", int),
    ):
        own = {kind(n[len(term) + 1 : -1]): v for n, v in slopes.items() if n.startswith(term)}
        total += pl.col(column).replace_strict(own, default=0.0)
    pl.scan_csv(path, null_values="NA").select(prediction=total).sink_csv(output)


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
    script = (ON_FILES | {"DuckDB": duckdb_sums, "Polars": polars_predictions})[sys.argv[1]]
    found = script(*sys.argv[2:])
    print(json.dumps(None if found is None else found.tolist()))
