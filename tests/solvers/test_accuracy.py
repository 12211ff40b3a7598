"""The precision ladder and `digits`, against rational arithmetic."""

from functools import cache

import numpy as np
import pytest
import rational
from rational import digits, slope_digits
from support import column, conditioned, in_batches, warned

import lineal
from lineal._solvers import exact, ladder


def hard_problem(seed, rows=None):
    rng = np.random.default_rng(seed)
    rows, width = rows or int(rng.integers(30, 1500)), int(rng.integers(2, 7))
    X = conditioned(rng, rows, width, 10 ** rng.uniform(0, 9))
    y = X @ rng.standard_normal(width) + 10 ** rng.uniform(-9, 4) * rng.standard_normal(rows)
    if rng.random() < 0.5:
        X += 10 ** rng.uniform(-1, 3, width)
        y += 10 ** rng.uniform(0, 6)
    if rng.random() < 0.3:
        order = np.argsort(X[:, 0])
        X, y = X[order], y[order]
    scale = rng.choice([1, 1, 1e160, 1e-160])
    X, y = X * scale * 10 ** rng.uniform(-6, 6, width), y * scale
    weights = 10 ** rng.uniform(-3, 3, rows) if rng.random() < 0.4 else None
    return X, y, {"weights": weights, "intercept": bool(rng.random() < 0.8)}


def assert_promises_kept(model, answer, at_least=10):
    actual = slope_digits(model.coef, answer)
    assert actual >= max(model.digits, at_least)
    if model.summary_digits and model.to_dict()["se"] != "none":
        assert digits(column(model, "stderr"), answer.stderr) >= model.summary_digits


@pytest.mark.parametrize("seed", range(60))
def test_ten_digits_and_no_overstatement(seed, path):
    X, y, options = hard_problem(seed)
    model = lineal.fit(X, y, **options)
    assert_promises_kept(model, rational.solve(X, y, **options))


@pytest.mark.parametrize("seed", range(40))
def test_float64_bound_holds_when_it_is_the_last_word(seed, path, monkeypatch):
    """With the ladder taken away, `digits` must still be true of what float64 gave."""
    monkeypatch.setattr(ladder, "WANTED_DIGITS", 0)
    monkeypatch.setattr(ladder, "WANTED_SUMMARY_DIGITS", 0)
    X, y, options = hard_problem(1000 + seed)
    model = lineal.fit(X, y, **options)
    if model.digits:
        assert_promises_kept(model, rational.solve(X, y, **options), at_least=0)


@pytest.mark.parametrize("seed", range(12))
def test_repeated_values_whose_roundings_do_not_cancel(seed, path):
    rng = np.random.default_rng(seed)
    distinct, repeats = int(rng.integers(6, 12)), 4096
    X = conditioned(rng, distinct, 4, 10 ** rng.uniform(0, 3)) + rng.uniform(0, 3, 4)
    y = X @ rng.standard_normal(4) + rng.standard_normal(distinct)
    rows = np.resize(np.arange(distinct), distinct * repeats)
    rows = np.sort(rows) if seed % 2 else rows
    assert slope_digits((m := lineal.fit(X[rows], y[rows])).coef, rational.solve(X, y)) >= m.digits


@pytest.mark.parametrize(
    ("kappa", "noise", "scale"), [(1, 1, 1), (1e3, 100, 1e160), (1e6, 1e-3, 1e-160), (1e9, 1e3, 1)]
)
def test_inputs_large_enough_for_threads_and_the_kernel(kappa, noise, scale):
    rng = np.random.default_rng(0)
    X = conditioned(rng, 3000, 5, kappa)
    y = X @ rng.standard_normal(5) + noise * rng.standard_normal(3000)
    X, y, weights = (X + 100) * scale, y * scale, rng.uniform(0.1, 10, 3000)
    counts = rng.integers(200, 400, 3000)
    rows = rng.permutation(np.repeat(np.arange(3000), counts))
    # Weights of 24 bits times the counts are exact, so both problems have the same solution.
    weights = weights.astype(np.float32).astype(float)
    model = lineal.fit(X[rows], y[rows], weights=weights[rows], threads=2)
    assert slope_digits(model.coef, rational.solve(X, y, weights * counts)) >= model.digits >= 10


@pytest.mark.parametrize("seed", range(15))
def test_order_batching_and_units_do_not_matter(seed, path):
    X, y, _ = hard_problem(2000 + seed)
    rng, answer = np.random.default_rng(seed), rational.solve(X, y)
    order, units = rng.permutation(len(y)), 2.0 ** rng.integers(-40, 40, X.shape[1])
    assert_promises_kept(lineal.fit(X[order], y[order]), answer)
    assert_promises_kept(lineal.fit(in_batches(X, y, [20, 1, 79, 100])), answer)
    assert_promises_kept(lineal.fit(list(in_batches(X, y, [7, 300]))), answer)
    assert slope_digits(lineal.fit(X * units, y).coef * units, answer) >= 10


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_ridge(seed, standardize, path):
    X, y, options = hard_problem(3000 + seed)
    ridge = 10 ** np.random.default_rng(seed).uniform(-12, 2)
    options |= {"ridge": ridge, "standardize": standardize}
    answer = rational.solve(X, y, **options)
    if np.abs(answer.coef).min() > 1e-300:
        assert_promises_kept(lineal.fit(X, y, **options), answer)


@pytest.mark.parametrize("offset", [1e6, 1e11])
@pytest.mark.parametrize("ridge", [1.0, 1e8])
def test_standardized_ridge_far_from_the_origin(offset, ridge, path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 2)) + offset, rng.normal(size=100) + 5
    options = {"ridge": ridge, "standardize": True, "intercept": False}
    assert_promises_kept(lineal.fit(X, y, **options), rational.solve(X, y, **options))


@pytest.mark.parametrize("seed", range(15))
def test_categories_beside_hard_numbers(seed, path):
    X, y, options = hard_problem(4000 + seed, rows=400)
    rng = np.random.default_rng(seed)
    a, b = rng.permutation(400) % 3, rng.permutation(400) % 2
    options["intercept"] = True
    model = lineal.fit(np.column_stack([a, X, b]), y, categorical=[0, X.shape[1] + 1], **options)
    dummies = np.column_stack([a == 1, a == 2, X, b])
    assert_promises_kept(model, rational.solve(dummies, y, **options))


@pytest.mark.parametrize("outlier", [1e6, 1e30, 1e200])
def test_a_row_that_no_sample_foretells(outlier, path):
    rng = np.random.default_rng(1)
    X, y = rng.standard_normal((3000, 3)), rng.standard_normal(3000)
    X[:, 2] = 0
    X[1237, 0], X[1238:1241, 2] = outlier, 1 / outlier
    assert_promises_kept(lineal.fit(X, y), rational.solve(X, y))


def test_weights_that_move_the_mean_far_from_most_rows(path):
    rng = np.random.default_rng(2)
    X, weights = rng.standard_normal((3000, 2)), np.full(3000, 1e-20)
    heavy = slice(1001, 1010)
    X[heavy] += 1e7
    weights[heavy] = 1e5
    y = X @ [2, -1] + rng.standard_normal(3000)
    assert_promises_kept(lineal.fit(X, y, weights=weights), rational.solve(X, y, weights))


@pytest.mark.parametrize("noise", [1e-4, 1e-7, 1e-10])
def test_standard_errors_of_a_nearly_perfect_fit(noise, path):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((2000, 4))
    y = X @ [1, 2, 3, 4] + noise * rng.standard_normal(2000)
    model, answer = lineal.fit(X, y), rational.solve(X, y)
    assert_promises_kept(model, answer)
    assert model.summary_digits >= 8


def test_high_precision_on_request(path):
    X, y, options = hard_problem(7)
    model = lineal.fit(X, y, solver=lineal.Exact(precision="high"), **options)
    assert model.to_dict() == lineal.fit(X, y, solver=lineal.Exact("high"), **options).to_dict()
    X = np.random.default_rng(0).standard_normal((500, 3))
    model = lineal.fit(X, X[:, 0] ** 2, solver=lineal.Exact("high"))
    assert_promises_kept(model, rational.solve(X, X[:, 0] ** 2), at_least=15)


def test_wide_double_double_factorisation():
    rng = np.random.default_rng(4)
    X = conditioned(rng, 60, 24, 1e8)
    y = rng.standard_normal(60)
    assert_promises_kept(lineal.fit(X, y), rational.solve(X, y), at_least=13)


def test_same_bits_every_time():
    rng = np.random.default_rng(5)
    X, y = rng.standard_normal((400_000, 6)) + 3, rng.standard_normal(400_000)
    assert lineal.fit(X, y, threads=3).to_dict() == lineal.fit(X, y, threads=3).to_dict()


@pytest.mark.parametrize("seed", range(80))
def test_the_short_way_keeps_the_promises_of_the_long_one(seed):
    rng = np.random.default_rng(seed)
    rows, width = int(10 ** rng.uniform(1.1, 3.7)), int(rng.integers(1, 9))
    X = conditioned(rng, rows, width, 10 ** rng.uniform(0, 1.2)) + rng.uniform(-30, 30, width)
    y = X @ rng.standard_normal(width) + 10 ** rng.uniform(-7, 3) * rng.standard_normal(rows)
    X = (X * 10 ** rng.uniform(-20, 20, width)).astype(rng.choice(["float64", "float32"]))
    model, answer = lineal.fit(X, y), rational.solve(X, y)
    assert_promises_kept(model, answer, at_least=15)
    assert model.intercept == pytest.approx(answer.intercept, rel=1e-13)
    assert digits(np.sqrt(model.cov().diagonal()), answer.stderr) >= 13
    ours, long = (m.to_dict() for m in (model, lineal.fit(X, y, solver=lineal.Exact("high"))))
    for key in ("r2", "f", "sigma", "loglik", "vif", "warnings", "df_resid"):
        assert ours[key] == pytest.approx(long[key], rel=1e-11)
    far = X + 1e6 * np.abs(X).max(axis=0).astype(float)
    whole = rational.solve(np.vstack([X, far]), np.tile(y, 2))
    assert_promises_kept(lineal.merge([model, lineal.fit(far, y)]), whole)


def test_a_small_plain_fit_takes_the_short_way(monkeypatch):
    monkeypatch.delattr(exact, "climb")
    X = np.random.default_rng(0).normal(2, 1, (1000, 11))
    model = lineal.fit(X[:, 1:], X.sum(axis=1))
    assert_promises_kept(model, rational.solve(X[:, 1:], X.sum(axis=1)), at_least=15)


@cache
def wide_problem(kappa):
    rng = np.random.default_rng(0)
    X = (conditioned(rng, 700, 29, kappa) * 2**20).round() + 12345
    y, weights = X @ rng.normal(size=29) + rng.normal(size=700), rng.integers(1, 9, 700)
    return X, y, weights, rational.solve(X, y, weights)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kappa", [1, 1e3])
def test_more_columns_than_the_narrow_kernel_takes(kappa, order, path):
    X, y, weights, answer = wide_problem(kappa)
    assert_promises_kept(lineal.fit(np.array(X, order=order), y, weights=weights), answer)


def test_the_short_way_leaves_what_needs_a_warning_to_the_long_one():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    close = np.column_stack([x, x + z / 11])
    assert "Nearly collinear" in warned(lineal.fit(close, close @ [9, -9] + noise))
    assert "Aliased" in warned(lineal.fit(2.0**52 + np.round(8 * x), x + noise))
