"""Factors on the penalty, against closed forms and scikit-learn on rescaled, partialled columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import lineal
from lineal._cli.app import _run
from lineal._cli.arguments import build_parser
from lineal._report.recipe import call_of

FACTORS, F = {"a": 0, "b": 2.5, "d": 0.3}, np.array([0, 2.5, 1, 0.3])
FORMULA, N = "y ~ a + b + c + d", 120
_rng = np.random.default_rng(5)
X = (_rng.normal(size=(N, 4)) + _rng.normal(size=(N, 1))) * [1, 3, 0.5, 2] + 4
G, W, FOLD = _rng.integers(4, size=N), _rng.uniform(0.5, 2, N), np.arange(N) % 3
Y = X @ [1, 0.3, -0.8, 0.1] + G * (1 + X[:, 0] / 2) + _rng.normal(size=N)
DUMMIES = np.eye(4)[G]
DATA = pd.DataFrame(X, columns=[*"abcd"]).assign(
    y=Y, z=Y[::-1], g=np.array([*"pqrs"])[G], w=W, fold=FOLD
)


def expected(x, y, factors, lasso=0.0, ridge=0.0, scales=None, weights=None):
    """Return the intercept and slopes. The ridge is extra rows, and free columns are partialled."""
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    scales = np.sqrt(w @ (x - w @ x) ** 2) if scales is None else scales
    rows = np.vstack([(x - w @ x) * w[:, None] ** 0.5, np.diag(np.sqrt(ridge * factors) * scales)])
    target, free = np.append((y - w @ y) * w**0.5, 0 * factors), factors == 0
    slopes = np.linalg.lstsq(rows, target, rcond=1e-10)[0]
    if lasso:
        inverse, units = np.linalg.pinv(rows[:, free], rcond=1e-10), (factors * scales)[~free]
        rest = np.eye(len(rows)) - rows[:, free] @ inverse
        reference = Lasso(lasso / len(rows), fit_intercept=False, tol=1e-14, max_iter=10**5)
        slopes[~free] = reference.fit(rest @ rows[:, ~free] / units, rest @ target).coef_ / units
        slopes[free] = inverse @ (target - rows[:, ~free] @ slopes[~free])
    return np.append(w @ y - w @ x @ slopes, slopes)


def check(model, estimates):
    assert_allclose([model.intercept, *model.coef], estimates, atol=1e-8)


def fit(data=DATA, formula=FORMULA, penalize=FACTORS, **options):
    return lineal.fit(data, formula=formula, penalize=penalize, **options)


PENALTIES = pytest.mark.parametrize(
    "penalty", [{"ridge": 0.4}, {"lasso": 0.15}, {"lasso": 0.1, "ridge": 0.3}], ids=str
)


@PENALTIES
def test_tables_matrices_weights_and_targets(penalty):
    check(fit(**penalty, weights="w"), expected(X, Y, F, **penalty, weights=W))
    raw = expected(X, Y, F, **penalty, scales=np.ones(4))
    check(fit(**penalty, standardize=False), raw)
    check(lineal.fit(X, Y, penalize={0: 0, "x1": 2.5, 3: 0.3}, **penalty), raw)
    both = lineal.fit(DATA, ["y", "z"], features=[*"abcd"], penalize=FACTORS, **penalty)
    check(both["z"], expected(X, Y[::-1], F, **penalty))


@PENALTIES
def test_update_merge_refit_and_saving(penalty, tmp_path):
    whole, first = expected(X, Y, F, **penalty), fit(DATA[:50], **penalty)
    first.save(tmp_path / "m.json")
    first = lineal.load(tmp_path / "m.json")
    check(first.update(DATA[50:]), whole)
    check(lineal.merge([first, fit(DATA[50:], **penalty)]), whole)
    check(model := fit(penalize=None).refit(penalize=FACTORS, **penalty), whole)
    check(model.refit(drop="a"), expected(X[:, 1:], Y, F[1:], **penalty))
    check(model.refit(penalize=None), expected(X, Y, np.ones(4), **penalty))
    check(model.refit(ridge=0, lasso=0), expected(X, Y, F))
    with pytest.raises(lineal.LinealError, match="different factors"):
        lineal.merge([first, fit(DATA[50:], penalize={"a": 0}, **penalty)])


@PENALTIES
def test_a_free_category_sums_to_zero_and_matches_absorbing_it(penalty):
    scales, factors = np.append(X.std(axis=0), np.ones(4)), np.append(F, np.zeros(4))
    estimates = expected(np.hstack([X, DUMMIES]), Y, factors, **penalty, scales=scales)
    check(model := fit(formula=FORMULA + " + g", penalize=FACTORS | {"g": 0}, **penalty), estimates)
    assert_allclose(model.coef[4:].sum(), 0, atol=1e-9)
    with pytest.warns(lineal.LinealWarning):
        new = model.predict(DATA[:3].assign(g="new"))
    assert_allclose(new, estimates[0] + X[:3] @ estimates[1:5])
    assert_allclose(fit(formula=FORMULA + " | g", **penalty).coef, estimates[1:5], atol=1e-8)


def test_a_coefficient_outranks_its_term():
    model = fit(formula="y ~ g", penalize={"g": 3, "g[q]": 0}, ridge=0.1)
    check(model, expected(DUMMIES, Y, np.array([3.0, 0, 3, 3]), ridge=0.1, scales=np.ones(4)))


def test_a_tie_with_a_free_slope_is_the_limit_of_a_vanishing_ridge():
    options = {"formula": "y ~ a * g", "penalize": {"a": 0, "g": 0}, "standardize": False}
    model = fit(lasso=0.01, **options)
    x = np.column_stack([X[:, 0], DUMMIES, DUMMIES * X[:, :1]])
    slopes = expected(x, Y, np.repeat([0.0, 1], [5, 4]), lasso=0.01, scales=np.ones(9))[1:]
    # Any shift between the middle two cells has the same lasso.
    shift = np.clip(slopes[5:].mean(), *np.sort(slopes[5:])[1:3])
    assert_allclose(model.coef, slopes + shift * np.repeat([1, 0, -1], [1, 4, 4]), atol=1e-7)


def test_bounds():
    model = fit(ridge=0.4, bounds={"a": (None, 0.5)})
    rest = expected(X[:, 1:], Y - 0.5 * X[:, 0], F[1:], ridge=0.4)
    check(model, np.insert(rest, 1, 0.5))


def held_error(**penalty):
    errors = []
    for held in (fold == FOLD for fold in range(3)):
        estimates = expected(X[~held], Y[~held], F, **penalty)
        errors += [*(Y[held] - estimates[0] - X[held] @ estimates[1:])]
    return np.mean(np.square(errors))


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_cross_validation(name, tmp_path):
    strengths = [0.003, 0.05, 1.0]
    errors = [held_error(**{name: strength}) for strength in strengths]
    best = expected(X, Y, F, **{name: strengths[np.argmin(errors)]})
    check(model := fit(cv_by="fold", **{name: strengths}), best)
    assert_allclose([row["mse"] for row in model.cv], errors)
    fit(DATA[:60], cv_by="fold", **{name: strengths}).save(tmp_path / "m.json")
    check(lineal.load(tmp_path / "m.json").update(DATA[60:]), best)
    options = {"formula": FORMULA, "penalize": FACTORS, "cv_by": "fold", name: 0.05}
    assert_allclose(lineal.cross_validate(DATA, **options)["rmse"][-1] ** 2, errors[1])


def test_the_grids_follow_the_factors():
    residuals = Y - np.polyval(np.polyfit(X[:, 0], Y, 1), X[:, 0])
    top = (np.abs(residuals @ X / N / X.std(axis=0))[1:] / F[1:]).max()
    assert_allclose(max(row["lasso"] for row in fit(lasso="cv").cv), top)
    ridges = [row["ridge"] for row in fit(ridge="cv").cv]
    assert_allclose([min(ridges), max(ridges)], [1e-8 / 2.5, 100 * (1 / F[1:]).sum()], rtol=5e-3)


def test_groups_and_windows(tmp_path):
    lineal.fit_by(DATA[:80], formula=FORMULA, by="fold", ridge=0.4, penalize=FACTORS).save(
        tmp_path / "m.json"
    )
    models = lineal.load(tmp_path / "m.json").update(DATA[80:])
    check(models[1], expected(X[FOLD == 1], Y[FOLD == 1], F, ridge=0.4))
    rolled = lineal.rolling(DATA[:32], formula=FORMULA, window=30, ridge=0.4, penalize=FACTORS)
    assert_allclose([rolled[x][-1] for x in "abcd"], expected(X[2:32], Y[2:32], F, ridge=0.4)[1:])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "there is none"),
        ({"bounds": (0, None)}, "there is none"),
        ({"ridge": 1, "penalize": {"e": 0}}, 'no slope "e" to penalize'),
        ({"ridge": 1, "penalize": {"a": -1}}, "from 0 up"),
        ({"ridge": 1, "penalize": {"a": np.nan}}, "from 0 up"),
        ({"ridge": 1, "penalize": [0, 1]}, "dict of factors"),
        *(({"ridge": 1, "solver": s}, "penalize= does not go") for s in ("exact", "cg", "sgd")),
        ({"ridge": 1, "formula": "y ~ g", "penalize": {"g": 0}, "bounds": {"g": (0, 9)}}, "base"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(lineal.LinealError, match=cause):
        fit(**options)


def test_the_shell_the_heading_and_the_recipe(tmp_path, capsys):
    data, saved = (str(tmp_path / name) for name in ("d.csv", "m.json"))
    DATA.to_csv(data, index=False)
    options = ["--lasso", "0.15", "--penalize", "a=0,b=2.5", "--penalize", "d=0.3"]
    assert not _run(
        build_parser().parse_args(["fit", data, "--formula", FORMULA, *options, "-o", saved])
    )
    assert "Penalty factors: a 0, b 2.5" in capsys.readouterr().out
    check(model := lineal.load(saved), expected(X, Y, F, lasso=0.15))
    assert "penalize={'a': 0.0, 'b': 2.5, 'd': 0.3}" in call_of(model._fitted, None, None)
    assert not _run(build_parser().parse_args(["refit", saved, "--penalize", "c=0", "-o", saved]))
    check(lineal.load(saved), expected(X, Y, np.array([1.0, 1, 0, 1]), lasso=0.15))
