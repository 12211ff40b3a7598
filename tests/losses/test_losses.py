"""Huber's loss and quantiles: against R, against a linear programme, and with other features."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator
from support import FIXTURES, public_table, run

import lineal
import lineal.sklearn
from lineal._losses import near_rows

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
CASES = json.loads((FIXTURES / "losses.json").read_text())
LOSSES = [{"loss": "huber"}, {"quantile": 0.71}]


def table(rows=301, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    d = pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), rows)})
    noise = rng.standard_t(2, rows) * (1 + abs(x))
    y = 1 + x - z + (d.g == "b") + noise
    return d.assign(y=y, w=rng.integers(1, 4, rows), c=rng.integers(20, size=rows))


ROWS = table()


def numbers(model):
    return np.array([model.tidy()[key] for key in ("estimate", "stderr")], float)


def least_loss(columns, y, quantile):
    """By duality, from HiGHS."""
    dual = optimize.linprog(
        -y, A_eq=columns.T, b_eq=np.zeros(columns.shape[1]), bounds=(quantile - 1, quantile)
    )
    return -dual.fun / len(y)


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["fit"]))
def test_it_agrees_with_r(case):
    model = lineal.fit(public_table(case["data"]), **case["fit"])
    assert model.stats.converged
    if case["loss"]:
        assert_allclose(model.stats.loss, case["loss"], 1e-9)
    if case["estimate"]:
        assert_allclose(numbers(model)[0], case["estimate"], 1e-6)
        assert_allclose(numbers(model)[1], case["stderr"], 1e-4 if case["loss"] else 1e-6)


@pytest.mark.parametrize("quantile", [0.5, 0.25, 0.999])
@pytest.mark.parametrize("kind", ["smooth", "ties", "zeros", "rare", "wild"])
def test_a_sample_leads_to_the_least_loss(kind, quantile, monkeypatch):
    monkeypatch.setattr(near_rows, "_FEW_ROWS", 0)
    monkeypatch.setattr(near_rows, "_MARGIN", 1.0)
    d = table(4000, 1)
    columns, y = d[["x", "z"]].to_numpy(), d.y.to_numpy().copy()
    if kind == "ties":
        columns, y = columns.round(), y.round()
    if kind == "zeros":
        y = y.clip(2) - 2
    if kind == "rare":
        columns = np.c_[columns, np.isin(np.arange(4000), [7, 2001])]
    if kind == "wild":
        y[:20] *= 1e6
    model = lineal.fit(columns, y, quantile=quantile)
    residuals = y - model.predict(columns)
    loss = np.maximum(quantile * residuals, (quantile - 1) * residuals).mean()
    expected = least_loss(np.c_[np.ones(4000), columns], y, quantile)
    assert_allclose([loss, model.stats.loss], expected, 1e-9)
    assert model.stats.converged


@pytest.mark.parametrize("wild", [1e9, 1e20, 9.97e36])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_it_does_not_matter_how_wild_an_outlier_is(loss, wild, monkeypatch):
    monkeypatch.setattr(near_rows, "_FEW_ROWS", 0)
    for rows in (ROWS, table(4000)):
        mild, far = (
            lineal.fit(rows.assign(y=rows.y.mask(rows.index == 0, y)), formula="y ~ x + z", **loss)
            for y in (1e3, wild)
        )
        assert_allclose(numbers(far), numbers(mild), 1e-6)
        assert far.stats.converged


def test_a_scale_that_collapses_is_zero():
    for rows in (ROWS.assign(y=(ROWS.y > 6) * 1.0), *(ROWS[at : at + 4] for at in range(8))):
        stats = lineal.fit(rows, formula="y ~ x + z", loss="huber").stats
        assert stats.sigma == 0 or stats.sigma > 1e-6 or not stats.converged


def test_many_models_know_their_loss():
    a, b = (
        lineal.fit_by(ROWS[ROWS.g == g], formula="y ~ x", by="g", quantile=q)
        for g, q in (("a", 0.1), ("b", 0.9))
    )
    assert "quantile 0.1" in repr(a)
    assert "quantile 0.9" in repr(lineal.compare([a["a"], b["b"]]))
    with pytest.raises(lineal.InputError, match="losses differ"):
        lineal.merge([a, b])
    one = lineal.fit(ROWS, formula="y ~ x", quantile=[0.1 + 0.2])
    assert_allclose(one.predict(ROWS).ravel(), one[0.3].predict(ROWS))


def test_a_loss_that_is_not_proved_is_said_to_be_so(monkeypatch):
    monkeypatch.setattr("lineal._losses.interior._MOST_STEPS", 2)
    model = lineal.fit(ROWS, formula="y ~ x", quantile=0.3)
    assert "not_converged" in model.stats.warning_codes
    assert "NOT proved" in repr(model)


def test_a_median_of_an_even_count_is_named_as_not_unique():
    model = lineal.fit({"y": [1.0, 2, 4, 9]}, formula="y ~ 1", quantile=0.5)
    assert 2 <= model.intercept <= 4
    assert "not_unique" in model.stats.warning_codes


def test_most_rows_on_a_line_give_that_line():
    x = np.arange(40.0)
    model = lineal.fit({"x": x, "y": 3 + 2 * x + 50 * (x % 8 == 3)}, "y", loss="huber")
    assert_allclose([model.intercept, *model.coef], [3, 2], 1e-11)
    assert model.stats.sigma == 0
    assert model["x"].stderr is None


@pytest.mark.parametrize("errors", [{}, {"se": "hc1"}, {"cluster": "c"}], ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_frequencies_are_copies(loss, errors):
    options = {"formula": "y ~ x + z", **loss, **errors}
    counted = lineal.fit(ROWS, weights="w", weight_kind="frequency", **options)
    copied = lineal.fit(ROWS.loc[ROWS.index.repeat(ROWS.w)], **options)
    assert_allclose(numbers(counted), numbers(copied), 1e-6)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_gaps_offsets_aliases_units_and_sources_change_nothing(loss, tmp_path):
    import dask.dataframe as dd

    expected = numbers(lineal.fit(ROWS.assign(y=ROWS.y - ROWS.z), formula="y ~ x", **loss))[:, 1]
    gaps = pd.concat([ROWS, ROWS[:9].assign(x=np.nan), ROWS[:5].assign(y=np.nan)])
    gaps = gaps.assign(twice=2 * gaps.x, far=1e6 + gaps.x)
    gaps.to_csv(path := tmp_path / "rows.csv", index=False)
    pieces = iter([gaps[:100], gaps[100:]])
    for data in (gaps, path, pieces, dd.from_pandas(gaps.reset_index(drop=True), 2)):
        model = lineal.fit(data, formula="y ~ far + twice + offset(z)", **loss)
        assert_allclose(numbers(model)[:, 1], expected, 1e-6)
        assert (model.stats.n, model.stats.n_missing) == (301, 14)


def test_the_robust_errors_of_huber_are_its_sandwich():
    model = lineal.fit(ROWS, formula="y ~ x + z", loss="huber", se="hc0")
    columns, limit = np.c_[np.ones(301), ROWS.x, ROWS.z], 1.345 * model.stats.sigma
    residuals = ROWS.y.to_numpy() - model.predict(ROWS)
    inside = columns[abs(residuals) <= limit]
    scores = np.linalg.solve(inside.T @ inside, columns.T * residuals.clip(-limit, limit))
    assert_allclose(model.cov(), scores @ scores.T, 1e-7)


@pytest.mark.parametrize("effects", ["g", "g + c"])
def test_huber_absorbs_what_its_dummies_fit(effects):
    rows = pd.concat([ROWS, ROWS[:1].assign(g="alone")])
    absorbed = lineal.fit(rows, formula=f"y ~ x + z | {effects}", loss="huber")
    dummies = lineal.fit(
        ROWS, formula=f"y ~ x + z + {effects}", categorical=effects.split(" + "), loss="huber"
    )
    assert_allclose(numbers(absorbed), numbers(dummies)[:, 1:3], 1e-6)
    assert_allclose(absorbed.predict(ROWS), dummies.predict(ROWS), atol=1e-6)


@pytest.mark.parametrize("penalty", [{"ridge": 0.3}, {"lasso": 0.2}, {"lasso": "cv"}], ids=str)
def test_a_penalised_huber_fit_is_stationary(penalty):
    model = lineal.fit(ROWS, formula="y ~ x + z", loss="huber", **penalty)
    columns, residuals = ROWS[["x", "z"]].to_numpy(), ROWS.y.to_numpy() - model.predict(ROWS)
    limit, sds = 1.345 * np.median(abs(residuals)) / 0.6745, columns.std(axis=0)
    pull = model.stats.ridge * model.coef * sds**2 + model.stats.lasso * np.sign(model.coef) * sds
    assert_allclose(residuals.clip(-limit, limit) @ columns / 301, pull, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [*LOSSES, {"loss": "huber", "lasso": 0.1}, {"loss": "huber", "absorb": "c", "cluster": "c"}],
    ids=str,
)
def test_it_is_saved_exported_and_reported(options, tmp_path):
    import duckdb

    model = lineal.fit(ROWS, "y", features=["x", "g"], **options)
    model.save(path := tmp_path / "model.json")
    loaded = lineal.load(path)
    assert repr(loaded) == repr(model)
    in_sql = duckdb.from_df(ROWS).query("t", loaded.to_sql("t")).df().prediction
    assert_allclose(in_sql, model.predict(ROWS), 1e-12)
    loaded.report(page := tmp_path / "page.html", ROWS)
    assert ("loss=" if "loss" in options else "quantile=") in page.read_text()


def test_quantiles_and_groups_are_each_fitted_as_alone(tmp_path):
    alone = lineal.fit(ROWS[ROWS.g == "b"], formula="y ~ x", quantile=0.9)
    listed = lineal.fit(ROWS[ROWS.g == "b"], formula="y ~ x", quantile=[0.1, 0.9])
    listed.save(path := tmp_path / "models.json")
    assert list(lineal.load(path)) == [0.1, 0.9]
    groups = lineal.fit_by(ROWS, formula="y ~ x", by="g", quantile=0.9)
    for model in (lineal.load(path)[0.9], groups["b"]):
        assert_allclose(numbers(model), numbers(alone), 1e-9)
    assert_allclose(listed.predict(ROWS)[:, 1], alone.predict(ROWS), 1e-9)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_a_window_is_fitted_as_alone(loss):
    windows = lineal.rolling(ROWS[:43], formula="y ~ x", window=41, **loss)
    assert_allclose(windows["x"][-1], lineal.fit(ROWS[2:43], formula="y ~ x", **loss).coef, 1e-7)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_folds_are_scored_by_refits(loss):
    scores = lineal.cross_validate(ROWS, formula="y ~ x + z", cv_by="g", **loss)
    held = ROWS.g == "b"
    errors = ROWS.y[held] - lineal.fit(ROWS[~held], formula="y ~ x + z", **loss).predict(ROWS[held])
    assert_allclose([scores["mse"][1], scores["mae"][1]], [(errors**2).mean(), errors.abs().mean()])


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_what_holds_only_for_least_squares_is_refused(loss):
    model = lineal.fit(ROWS, formula="y ~ x + z", **loss)
    questions = [model.anova, model.select, lambda: model.refit(drop="z")]
    calls = (model.update, model.checks, model.diagnostics, model.predict_interval)
    questions += [lambda call=call: call(ROWS) for call in calls]
    questions.append(lambda: lineal.fit(ROWS, formula="y ~ 1 | x ~ z", **loss))
    for question in questions:
        with pytest.raises(lineal.LinealError, match=r"(?i)huber|quantile"):
            question()
    low, high = model.predict_interval({"x": [0.0], "z": [0.0]}, kind="confidence")
    assert_allclose([*low, *high], [model["(Intercept)"][k] for k in ("conf_low", "conf_high")])


def test_the_shell_takes_both(tmp_path):
    ROWS.to_csv(path := tmp_path / "rows.csv", index=False)
    for flags, loss in zip((["--loss", "huber"], ["--quantile", "0.71"]), LOSSES, strict=True):
        printed = json.loads(run("fit", path, "--formula", "y ~ x", "--json", *flags).stdout)
        assert_allclose(printed["loss"], lineal.fit(ROWS, formula="y ~ x", **loss).stats.loss)


@pytest.mark.parametrize("name", ["HuberRegressor", "QuantileRegressor"])
def test_scikit_learns_own_checks(name):
    check_estimator(getattr(lineal.sklearn, name)(), on_skip=None)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("HuberRegressor", {"alpha": 5.0, "tol": 1e-10, "max_iter": 1000}),
        ("HuberRegressor", {"epsilon": 2.0, "fit_intercept": False, "tol": 1e-10}),
        ("QuantileRegressor", {"quantile": 0.33, "alpha": 0.0}),
        ("QuantileRegressor", {"quantile": 0.77, "alpha": 0.05}),
    ],
    ids=str,
)
def test_the_estimators_give_scikit_learns_answer(name, settings, stored):
    data = stored(np.c_[ROWS.x, ROWS.z, ROWS.c / 20]), ROWS.y.to_numpy(), ROWS.w.to_numpy()
    with warnings.catch_warnings(action="ignore"):
        rival = getattr(linear_model, name)(**settings).fit(*data)
    own = getattr(lineal.sklearn, name)(**settings).fit(*data)
    for key in {"coef_", "intercept_", "scale_"} & vars(rival).keys():
        assert_allclose(getattr(own, key), getattr(rival, key), 1e-3 if "Huber" in name else 1e-9)
