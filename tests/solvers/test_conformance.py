"""Every solver minimises the same objective, however the rows are stored and batched."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import rational
import scipy.sparse

import lineal

ROWS = 240
RNG = np.random.default_rng(0)
LEVELS = RNG.choice(list("abcd"), ROWS)
NUMBERS = RNG.normal(size=(ROWS, 4)) * (RNG.random((ROWS, 4)) < 0.4) * [1, 1e3, 1e-2, 5]
NUMBERS[:, 0] += 100
X = np.column_stack([NUMBERS, LEVELS[:, None] == np.array(list("bcd"))])
Y = X / X.std(axis=0) @ RNG.normal(size=7) + RNG.normal(size=ROWS)
WEIGHTS = RNG.integers(0, 5, ROWS) * 0.5
PENALTIES = {"none": (0.0, False), "ridge": (0.1, False), "standardized": (0.1, True)}
STORAGE = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "csr": scipy.sparse.csr_array,
    "coo": scipy.sparse.coo_matrix,
    "table": lambda X: pd.DataFrame(X[:, :4]).assign(
        g=(X[:, 4:] @ [1, 2, 3]).astype(int).astype(str)
    ),
}


@cache
def optimum(weighted, penalty, coded):
    """The columns, the intercept, the slopes and their penalties. Dummies are not scaled."""
    ridge, standardize = PENALTIES[penalty]
    weights = WEIGHTS if weighted else np.ones(ROWS)
    M = np.insert(X, 4, LEVELS == "a", axis=1) if coded and ridge else X
    variance = np.average((M - np.average(M, 0, weights)) ** 2, 0, weights)
    scale = np.sqrt(
        np.where(standardize & ((np.arange(M.shape[1]) < 4) | (not coded)), variance, 1)
    )
    answer = rational.solve(M / scale, Y, weights, True, ridge)
    return M, answer.intercept, answer.coef / scale, ridge * scale**2, weights


@pytest.mark.parametrize("batching", ["whole", "list", "iterator"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("solver", ["exact", "cg", "sgd"])
def test_the_same_objective(solver, storage, weighted, penalty, batching):
    store, (ridge, standardize) = STORAGE[storage], PENALTIES[penalty]
    data = [store(X), Y]
    if batching != "whole":
        pairs = [(store(X[a:b]), Y[a:b]) for a, b in [(0, 20), (20, 21), (21, 100), (100, ROWS)]]
        data = [pairs if batching == "list" else iter(pairs)]
    model = lineal.fit(
        *data,
        solver=solver,
        weights=WEIGHTS if weighted else None,
        ridge=ridge,
        standardize=standardize,
        categorical=["g"] if storage == "table" else (),
    )
    M, intercept, slopes, strengths, weights = optimum(weighted, penalty, storage == "table")

    def loss(intercept, slopes):
        return (
            np.average((Y - M @ slopes - intercept) ** 2, 0, weights) + strengths @ slopes**2
        ) / 2

    found, best = loss(model.intercept, model.coef), loss(intercept, slopes)
    assert model.to_dict()["loss"] == pytest.approx(found, 1e-9)
    np.testing.assert_allclose(model.predict(store(X)), M @ model.coef + model.intercept, atol=1e-9)
    if solver != "sgd":
        np.testing.assert_allclose([model.intercept, *model.coef], [intercept, *slopes], rtol=1e-7)
    is_one_pass = (solver, batching) == ("sgd", "iterator")
    assert model.to_dict()["converged"] != is_one_pass
    assert found < (Y.var() / 2 if is_one_pass else 1.001 * best)
