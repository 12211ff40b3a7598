"""One adapter for each tool. Each returns the slopes, and imports only what it needs.

`python rivals.py TOOL FILE` is the whole script that a user of that tool would run on a file.
"""

import json
import sys


def lineal_fit(X, y):
    import lineal

    return lineal.fit(X, y).coef


def scikit_learn(X, y):
    from sklearn.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


def bare_numpy(X, y):
    import numpy as np

    return np.linalg.solve(X.T @ X, X.T @ y)


def pandas_and_scikit_learn(path):
    import pandas as pd

    frame = pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)
    return scikit_learn(frame.drop(columns="y"), frame["y"])


IN_MEMORY = {"lineal": lineal_fit, "scikit-learn": scikit_learn, "bare NumPy": bare_numpy}
WITHOUT_INTERCEPT = {"bare NumPy"}
ON_FILES = {"pandas + scikit-learn": pandas_and_scikit_learn}

if __name__ == "__main__":
    print(json.dumps(ON_FILES[sys.argv[1]](sys.argv[2]).tolist()))
