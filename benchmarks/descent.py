"""Gradient descent beside its rivals. The error is the excess loss, (loss − best) / best."""

from functools import partial

import measure
import numpy as np
import problems
import scipy.sparse
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler

import lineal

ROWS, COLUMNS = 1_000_000, 100
STREAMED_ROWS = 50_000


def correlated(rows, columns):
    """Neighbouring columns correlate at 0.9, and their scales run from 1e-3 to 1e4."""
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(range(columns), range(columns)))
    X = rng.standard_normal((rows, columns)) @ np.linalg.cholesky(0.9**lags).T
    y = X @ rng.standard_normal(columns) + rng.standard_normal(rows) + 3
    X *= np.geomspace(1e-3, 1e4, columns)
    return X, y


def excess_of(X, y):
    if scipy.sparse.issparse(X):
        ones = scipy.sparse.hstack([X, np.ones((len(y), 1))], format="csr")
        residuals = y - ones @ scipy.sparse.linalg.lsqr(ones, y, atol=1e-12, btol=1e-12)[0]
    else:
        residuals = y - X @ problems.true_slopes(X, y).astype(float)
    return lambda predict: np.mean((y - predict(X)) ** 2) / residuals.var() - 1


def by_lineal(X, y, **settings):
    return lineal.fit(X, y, solver=lineal.SGD(**settings)).predict


def by_scikit_learn(X, y, epochs, scaled=False, average=True):
    scaler = StandardScaler()
    model = SGDRegressor(penalty=None, average=average, max_iter=epochs, tol=None, random_state=0)
    model.fit(scaler.fit_transform(X) if scaled else X, y)
    return lambda X: model.predict(scaler.transform(X) if scaled else X)


def by_river(X, y):
    from river import linear_model, optim

    model = linear_model.LinearRegression(optim.SGD(0.001))
    for row, target in zip(X.tolist(), y.tolist(), strict=True):
        model.learn_one(dict(enumerate(row)), target)
    return lambda X: X @ [model.weights[j] for j in range(X.shape[1])] + model.intercept


def by_vowpal_wabbit(file):
    from vowpalwabbit import Workspace

    model = Workspace(arg_list=["--data", str(file), "--quiet"])
    # Without a namespace, a feature with a number for its name has that number for its index.
    slopes = [model.get_weight(j) for j in range(COLUMNS)]
    intercept = model.predict("|")
    model.finish()
    return lambda X: X @ slopes + intercept


def epoch_seconds(X, y):
    """One more epoch, with its measuring of the loss, and without the costs of starting."""
    calls = {count: partial(by_lineal, X, y, epochs=count, plain=True) for count in (1, 5)}
    best, _ = measure.side_by_side(calls, 3)
    return (best[5] - best[1]) / 4


def run():
    measure.print_heading()
    X, y = correlated(ROWS, COLUMNS)
    excess = excess_of(X, y)
    assert lineal.fit(X, y, solver="sgd").to_dict()["converged"]
    epochs = next(n for n in range(1, 50) if excess(by_scikit_learn(X, y, n, True)) <= 1e-3)
    calls = {
        "lineal": partial(by_lineal, X, y),
        f"StandardScaler + SGDRegressor, {epochs} ep.": partial(
            by_scikit_learn, X, y, epochs, True
        ),
    }
    measure.compare("1,000,000 × 100, to 1e-3", calls, excess)

    X /= X.std(axis=0)
    excess = excess_of(X, y)
    calls = {
        "lineal": partial(by_lineal, X, y, epochs=1),
        "SGDRegressor, averaged": partial(by_scikit_learn, X, y, 1),
        "SGDRegressor": partial(by_scikit_learn, X, y, 1, average=False),
    }
    measure.compare("The same, scaled, one pass", calls, excess)

    X, y = X[:STREAMED_ROWS].copy(), y[:STREAMED_ROWS]
    problems.FOLDER.mkdir(exist_ok=True)
    file = problems.FOLDER / "rows.vw"
    spelling = "%.7g | " + " ".join(f"{j}:%.7g" for j in range(COLUMNS))
    np.savetxt(file, np.column_stack([y, X]), spelling)
    calls = {
        "lineal": partial(by_lineal, X, y, epochs=1),
        "Vowpal Wabbit, from its text file": partial(by_vowpal_wabbit, file),
        "river": partial(by_river, X, y),
    }
    measure.compare("Its first 50,000 rows, one pass", calls, excess_of(X, y), rounds=1)

    X, y = problems.sparse(1_000_000, 20_000, 30)
    calls = {
        "lineal": partial(by_lineal, X, y, epochs=1),
        "SGDRegressor": partial(by_scikit_learn, X, y, 1, average=False),
    }
    measure.compare("Sparse 1,000,000 × 20,000, 30 a row, one pass", calls, excess_of(X, y))

    print("\n| Data | Seconds an epoch | Nanoseconds an entry |\n| --- | ---: | ---: |")
    shapes = [(100_000, 100), (1_000_000, 100), (100_000, 1_000)]
    cases = {f"{n:,} × {m:,}": partial(problems.dense, n, m) for n, m in shapes}
    for columns in (20_000, 200_000):
        cases[f"Sparse 500,000 × {columns:,}, 30 a row"] = partial(
            problems.sparse, 500_000, columns, 30
        )
    for name, make in cases.items():
        X, y = make()
        seconds = epoch_seconds(X, y)
        print(f"| {name} | {seconds:.3g} | {seconds / X.size * 1e9:.2f} |", flush=True)
