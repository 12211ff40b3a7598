"""scale="response" and cross-validation's mae, against Duan's smearing in NumPy."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import run

import lineal
from lineal._fitted import Estimand

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
WAYS = {
    "log": (np.log, np.exp),
    "log1p": (np.log1p, np.expm1),
    "log10": (np.log10, lambda v: 10**v),
    "sqrt": (np.sqrt, np.square),
}


@pytest.fixture
def rows():
    random, at = np.random.default_rng(0), np.arange(90)
    x, noise = random.normal(size=(2, 90))
    y = np.exp(1 + x / 2 + noise * (1 + at % 2) / 3)
    groups = np.array(["a", "b"])[at % 2]
    return pd.DataFrame({"x": x, "y": y, "w": random.uniform(1, 3, 90), "g": groups, "f": at % 3})


def duan(training, new, name="log", weights=None, dummies=False):
    """The mean of the inverse over every residual, which is the estimate's definition."""

    def matrix(some):
        return np.column_stack([np.ones(len(some)), some.x, *[some.g == "b"] * dummies])

    (forth, back), w = (
        WAYS[name],
        training[weights].to_numpy() if weights else np.ones(len(training)),
    )
    y = forth(training.y.to_numpy())
    slopes = np.linalg.lstsq(matrix(training) * w[:, None] ** 0.5, y * w**0.5)[0]
    residuals = y - matrix(training) @ slopes
    return np.average(back((matrix(new) @ slopes)[:, None] + residuals), 1, w)


def in_sql(model, rows, **options):
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("t", database)
        query = model.to_sql("t", "sqlite", scale="response", **options)
        return [row[-1] for row in database.execute(query)]


@pytest.mark.parametrize("name", WAYS)
def test_a_saved_model_gives_the_mean_everywhere(rows, name, tmp_path):
    lineal.fit(rows, formula=f"{name}(y) ~ x", weights="w").with_se(rows, se="hc1").save(
        path := tmp_path / "m.json"
    )
    model, expected = lineal.load(path), duan(rows, rows, name, "w")
    assert_allclose(model.predict(rows, scale="response"), expected)
    assert_allclose(in_sql(model, rows), expected)
    mae = np.average(abs(rows.y - expected), weights=rows.w)
    assert_allclose(model.score(rows, scale="response")["mae"], mae)
    reference = pytest.importorskip("onnx.reference")
    graph = reference.ReferenceEvaluator(model.to_onnx(scale="response"))
    assert_allclose(graph.run(None, {"x": rows.x.to_numpy()})[0], expected)


def test_a_stream_with_gaps_and_absorbed_effects(rows):
    gaps = rows.assign(x=rows.x.where(rows.index != 3))
    model = lineal.fit(iter([gaps[:40], gaps[40:]]), formula="log(y) ~ x | g")
    assert_allclose(model.predict(rows, scale="response"), duan(gaps.dropna(), rows, dummies=True))


@pytest.mark.parametrize("options", [{}, {"missing": "impute"}])
def test_each_group_has_its_factor(rows, options, tmp_path):
    fitted = lineal.fit_by(iter([rows]), formula="log(y) ~ x", by="g", **options)
    fitted.save(path := tmp_path / "m.json")
    models, (a, b) = lineal.load(path), (duan(rows[rows.g == g], rows) for g in "ab")
    assert_allclose(models.predict(rows, scale="response"), np.where(rows.g == "a", a, b))
    assert_allclose(in_sql(models, rows), np.where(rows.g == "a", a, b))
    assert_allclose(models["b"].predict(rows, scale="response"), b)
    assert_allclose(models.predict(rows.assign(g="c"), "average", scale="response"), (a + b) / 2)
    with pytest.raises(lineal.LinealError, match=r"Fit all the rows again\."):
        models.update(rows).predict(rows, scale="response")


def test_several_targets(rows):
    models = lineal.fit(iter([rows]), formula="cbind(log(y), sqrt(y), w) ~ x")
    plain = np.polyval(np.polyfit(rows.x, rows.w, 1), rows.x)
    expected = np.column_stack([duan(rows, rows), duan(rows, rows, "sqrt"), plain])
    assert_allclose(models.predict(rows, scale="response"), expected)
    scores = models.score(rows, scale="response")
    assert_allclose(scores["mae"], abs(expected - rows[["y", "y", "w"]]).mean())


def test_new_estimates_never_keep_the_factor(rows):
    model = lineal.fit(rows[:50], formula="log(y) ~ x")
    updated, other = model.update(rows[50:]), lineal.fit(rows[50:], formula="log(y) ~ x")
    for new in (updated, lineal.merge([model, other]), model.refit(ridge=1), model.select()):
        with pytest.raises(lineal.LinealError, match="calibrate"):
            new.predict(rows, scale="response")
    assert_allclose(updated.calibrate(rows).predict(rows, scale="response"), duan(rows, rows))


def test_a_quantile_is_not_smeared(rows):
    fitted = lineal.fit(rows, formula="sqrt(y) ~ x")._fitted
    model = lineal.Model(replace(fitted, estimand=Estimand("quantile", "quantiles", {})))
    new = pd.DataFrame({"x": [-50.0, 1.0]})
    expected = np.polyval(np.polyfit(rows.x, rows.y**0.5, 1), new.x).clip(0) ** 2
    assert_allclose(model.predict(new, scale="response"), expected)
    assert_allclose(in_sql(model, new), expected)


def test_intervals_and_refusals(rows):
    model = lineal.fit(rows, formula="log(y) ~ x")
    with pytest.warns(lineal.LinealWarning, match='scale="response"'):
        model.predict(rows)
    ends = model.predict_interval(rows, scale="response")
    assert_allclose(np.log(ends), model.predict_interval(rows))
    with pytest.raises(lineal.LinealError, match="confidence"):
        model.predict_interval(rows, kind="confidence", scale="response")
    with pytest.raises(lineal.LinealError, match="one column"):
        lineal.fit(rows, formula="log(y + 2) ~ x").predict(rows, scale="response")


@pytest.mark.parametrize("formula", ["log(y) ~ x + g", "log(y) ~ x | g"])
def test_each_fold_is_smeared_by_its_training_rows(rows, formula):
    table = lineal.cross_validate(rows, formula=formula, cv_by="f", weights="w", scale="response")
    for fold in range(3):
        held = rows[rows.f == fold]
        errors = held.y - duan(rows[rows.f != fold], held, weights="w", dummies=True)
        assert_allclose(table["mae"][fold], np.average(abs(errors), weights=held.w))
        assert_allclose(table["mse"][fold], np.average(errors**2, weights=held.w))


@pytest.mark.parametrize("split", ["cv_by", "cv_order"])
def test_mae_of_folds(rows, split):
    table, errors = lineal.cross_validate(iter([rows]), formula="y ~ x", **{split: "f"}), []
    for fold in range(split == "cv_order", 3):
        held, others = rows[rows.f == fold], rows[rows.f != fold]
        others = others[others.f < fold] if split == "cv_order" else others
        errors.append(abs(held.y - np.polyval(np.polyfit(others.x, others.y, 1), held.x)).mean())
    assert_allclose(table["mae"], [*errors, np.mean(errors)])


def test_the_shell(rows, tmp_path):
    data, model, output = (str(tmp_path / name) for name in ("d.csv", "m.json", "p.csv"))
    rows.to_csv(data, index=False)
    lineal.fit(data, formula="log(y) ~ x").save(model)
    assert not run("predict", model, data, "-o", output, "--scale", "response").stderr
    assert_allclose(pd.read_csv(output).prediction, duan(rows, rows))
