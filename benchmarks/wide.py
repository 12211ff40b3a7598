"""Wide sparse ridge beside scikit-learn, and the cost of cross-validation."""

import time
from functools import partial

import measure
import numpy as np
import problems
from sklearn.linear_model import Ridge

import lineal

ROWS, COLUMNS, ENTRIES = 500_000, 100_000, 30
GAP = 1e-9
# Looser tolerances than 10 to the minus this miss the gap, and take minutes to show it.
LOOSEST = {"uniform": 4, "Zipf": 6.5}


def objective(X, y, coef, intercept):
    return np.sum((y - X @ coef - intercept) ** 2) + coef @ coef


def gap_of(X, y):
    """The best objective comes from SciPy's LSQR on scaled columns, run to its limit."""
    from scipy.sparse import diags_array, eye_array, hstack, linalg, vstack

    columns = hstack([X, np.ones((ROWS, 1))])
    stacked = vstack([columns, eye_array(COLUMNS, COLUMNS + 1)], "csr")
    scale = 1 / linalg.norm(stacked, axis=0)
    found = linalg.lsqr(stacked @ diags_array(scale), np.pad(y, (0, COLUMNS)), 0, 1e-14, 1e-14)
    best = objective(X, y, (found[0] * scale)[:-1], found[0][-1] * scale[-1])
    return lambda solution: abs(objective(X, y, *solution) / best - 1)


def by_lineal(X, y, solver="auto"):
    model = lineal.fit(X, y, ridge=1 / ROWS, solver=solver)
    return model.coef, model.intercept


def by_scikit_learn(X, y, solver, tol):
    model = Ridge(alpha=1, solver=solver, tol=tol, max_iter=100_000).fit(X, y)
    return model.coef_, model.intercept_


def quickest_rival(X, y, gap, loosest):
    """Of Ridge's solvers for sparse input with an intercept, at the loosest tolerance that does.

    "sag" is left out: it does not reach the gap in thousands of passes.
    """
    timed = []
    for solver in ("sparse_cg", "lsqr"):
        for tol in 10.0 ** -np.arange(loosest, 12, 0.5):
            call, start = partial(by_scikit_learn, X, y, solver, tol), time.perf_counter()
            solution = call()
            seconds = time.perf_counter() - start
            if gap(solution) <= GAP:
                timed.append((seconds, f'Ridge("{solver}", tol={tol:.0e})', call))
            if gap(solution) <= GAP or seconds > min(timed, default=[np.inf])[0]:
                break
    return min(timed)[1:]


def run(spreads=("uniform", "Zipf")):
    for spread in spreads:
        X, y = problems.sparse(ROWS, COLUMNS, ENTRIES, zipf=spread == "Zipf")
        gap, size = gap_of(X, y), (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / 1e6
        calls = {
            "lineal": partial(by_lineal, X, y),
            "lineal, CG(tol=1e-5)": partial(by_lineal, X, y, lineal.CG(tol=1e-5)),
            **dict([quickest_rival(X, y, gap, LOOSEST[spread])]),
        }
        measure.compare(
            f"Sparse ridge, {spread}, {size:.0f} MB",
            calls,
            gap,
            rounds=1 if spread == "Zipf" else 7,
        )


def cross_validation():
    """The error is the largest relative gap of a score to refitting each fold in NumPy."""
    X, y = problems.dense(1_000_000, 100)
    folds = np.random.default_rng(0).integers(0, 5, len(y))
    calls = {
        "lineal": partial(lineal.fit, X, y, ridge=1e-4),
        "5 seeded folds × 100 strengths": partial(lineal.fit, X, y, ridge="cv"),
        "The same, folds from a vector": partial(lineal.fit, X, y, ridge="cv", cv_by=folds),
    }
    curve = calls["The same, folds from a vector"]().cv
    squares = np.zeros(len(curve))
    for fold in range(5):
        rest, targets = X[folds != fold], y[folds != fold]
        mean, count = rest.mean(axis=0), len(rest)
        rest -= mean
        gram, moment = rest.T @ rest / count, rest.T @ targets / count
        slopes = [np.linalg.solve(gram + p["ridge"] * np.eye(100), moment) for p in curve]
        predicted = (X[folds == fold] - mean) @ np.transpose(slopes) + targets.mean()
        squares += np.sum((y[folds == fold, None] - predicted) ** 2, axis=0)
    error = np.abs([point["mse"] for point in curve] / (squares / len(y)) - 1).max()
    measure.compare("1,000,000 × 100, ridge", calls, lambda fit: error if fit.cv else None, 9)
