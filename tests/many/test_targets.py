import json
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rational
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge as TheirRidge
from support import run

import lineal
from lineal._rows.rows import Rows
from lineal.sklearn import LinearRegression, Ridge, RidgeCV

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
NAMES = ["u", "v", "z"]


def outcomes(has_gaps=True):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 6)), columns=["a", "b", "c", *NAMES])
    frame["kind"], frame["w"], frame["town"] = (
        rng.choice(list("pqr"), 300),
        rng.random(300),
        rng.integers(30, size=300),
    )
    frame[NAMES] += np.outer(frame.a + frame.b, [3, 0.2, 0])
    frame.loc[::41, "a"] = np.nan
    if has_gaps:
        frame.loc[::7, "u"], frame.loc[250::3, "z"] = np.nan, np.nan
    return frame


def assert_alike(found, wanted):
    assert found.terms == wanted.terms and found.stats.n == wanted.stats.n
    assert found.stats.ridge == wanted.stats.ridge
    for key in ("estimate", "stderr"):
        assert_allclose(found.tidy()[key], wanted.tidy()[key], rtol=1e-8, atol=1e-12)


def test_a_matrix_of_targets_is_read_once_and_exact(path, monkeypatch):
    rng, passes, reduce = np.random.default_rng(1), [], Rows.reduce
    X, Y = rng.normal(size=(200, 4)) + 1e6, rng.normal(size=(200, 3))
    monkeypatch.setattr(
        Rows, "reduce", lambda *given, **named: passes.append(1) or reduce(*given, **named)
    )
    models = lineal.fit(X, Y)
    assert list(models) == ["y0", "y1", "y2"] and models[1] is models["y1"]
    for y, model in zip(Y.T, models.values(), strict=True):
        assert rational.slope_digits(model.coef, rational.solve(X, y)) >= model.digits >= 10
    assert len(passes) == 1
    assert_allclose(
        models.predict(X),
        np.column_stack([model.predict(X) for model in models.values()]),
        atol=1e-9,
    )
    assert isinstance(lineal.fit(X, Y[:, :1]), lineal.Model)


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w"},
        {"se": "hc3"},
        {"cluster": "town"},
        {"absorb": "town"},
        {"ridge": "cv", "standardize": True},
        {"ridge": [0.01, 1, 10], "intercept": False, "cv_rule": "1se"},
        {"lasso": "cv"},
        {"bounds": (0, None)},
        {"solver": "cg"},
    ],
    ids=str,
)
def test_each_target_gets_what_fit_gives_it(options, has_gaps, tmp_path):
    frame, options = outcomes(has_gaps), options | {"features": ["a", "b", "kind"]}
    pickle.loads(pickle.dumps(lineal.fit(frame, NAMES, **options))).save(tmp_path / "all.json")
    models = lineal.load(tmp_path / "all.json")
    predictions, scores = models.predict(frame), models.score(frame)
    for at, name in enumerate(NAMES):
        assert_alike(models[name], alone := lineal.fit(frame, name, **options))
        assert_allclose(
            [own["mse"] for own in models[name].cv or ()], [own["mse"] for own in alone.cv or ()]
        )
        assert_allclose(predictions[:, at], alone.predict(frame), atol=1e-8)
        assert scores["mse"][at] == pytest.approx(alone.score(frame)["mse"])
    assert models.tidy().columns[:2] == ["target", "term"] and list(models.stats["target"]) == NAMES


def test_every_way_to_give_them(tmp_path, small_chunks):
    frame = outcomes()[["a", "b", *NAMES]]
    frame.to_csv(tmp_path / "a.csv", index=False)
    X, Y = frame[["a", "b"]], frame[NAMES]
    for models in (
        lineal.fit(tmp_path / "a.csv", NAMES),
        lineal.fit((frame[at : at + 50] for at in range(0, 300, 50)), NAMES),
        lineal.fit(frame, formula="cbind(u, v, z) ~ ."),
        lineal.fit(X, Y),
        lineal.fit(frame, Y),
        lineal.fit(pl.from_pandas(X), pl.from_pandas(Y)),
        lineal.fit(X, pa.Table.from_pandas(Y)),
    ):
        assert list(models) == NAMES
        for name in NAMES:
            assert_alike(models[name], lineal.fit(frame, name, features=["a", "b"]))
    from_arrays = lineal.fit(X.to_numpy(), Y.to_numpy())
    assert_allclose(from_arrays.tidy()["estimate"], models.tidy()["estimate"])


def test_targets_share_ordered_folds():
    frame, options = outcomes(), {"features": ["b"], "ridge": "cv", "cv_order": "w"}
    assert_alike(lineal.fit(frame, NAMES, **options)["v"], lineal.fit(frame, "v", **options))
    assert lineal.fit(frame, "u", **options).stats.n == frame.u.count()


def test_one_ridge_for_all_has_the_least_mean_error():
    frame, ridges = outcomes(), [0.001, 0.03, 0.3, 3, 30]
    options = {"features": ["a", "b", "c"], "ridge": ridges}
    curves = [[own["mse"] for own in lineal.fit(frame, name, **options).cv] for name in NAMES]
    models = lineal.fit(frame, NAMES, cv_targets="all", **options)
    assert set(models.stats["ridge"]) == {ridges[np.argmin(np.mean(curves, axis=0))]}
    assert len(set(lineal.fit(frame, NAMES, **options).stats["ridge"])) > 1


@pytest.mark.parametrize("options", [{}, {"missing": "impute"}, {"absorb": "town"}], ids=str)
def test_update_and_merge(options):
    frame, options = outcomes("missing" not in options), options | {"features": ["a", "b", "kind"]}
    first, second = (lineal.fit(own, NAMES, **options) for own in (frame[:120], frame[120:]))
    for models in (
        first.update(iter([frame[120:200], frame[200:]])),
        lineal.merge([first, second]),
    ):
        for name in NAMES:
            assert_alike(models[name], alone := lineal.fit(frame, name, **options))
        assert_allclose(models.predict(frame)[:, -1], alone.predict(frame))


def test_warnings_are_counted():
    rng = np.random.default_rng(3)
    X, Y = rng.normal(size=(50, 2)), rng.normal(size=(50, 30))
    Y[np.arange(30), np.arange(30)] = np.nan
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        models = lineal.fit(X, Y)
    assert len(said) == 1 and "likewise for 29 more" in str(said[0].message)
    assert set(models.stats["n"]) == {49}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"target": ["u", "u"]}, "twice"),
        ({"features": ["a", "v"]}, "is the target"),
    ],
)
def test_refusals_name_their_cause(options, named):
    with pytest.raises(lineal.InputError, match=named):
        lineal.fit(outcomes(), **{"target": NAMES} | options)


@pytest.mark.parametrize(
    "estimator",
    [Ridge(), Ridge(np.arange(1.0, 41)), LinearRegression(), RidgeCV()],
    ids=lambda own: type(own).__name__,
)
@pytest.mark.parametrize("last", [1, 0], ids=["full", "aliased"])
def test_an_estimator_pickles_one_summary(estimator, last, path):
    rng = np.random.default_rng(4)
    X, Y = rng.normal(size=(300, 60)), rng.normal(size=(300, 40))
    X[:, -1] *= last
    saved = pickle.dumps(estimator.fit(X, Y))
    assert len(saved) < 16 * 62**2 * 40 / 4
    restored = pickle.loads(saved)
    assert_allclose(restored.model_[7].coef, estimator.coef_[7], atol=1e-12)
    assert restored.model_[7].stats.r2 == pytest.approx(estimator.model_[7].stats.r2)
    if isinstance(estimator, Ridge):
        assert_allclose(restored.coef_, TheirRidge(estimator.alpha).fit(X, Y).coef_, atol=1e-12)


def test_the_file_holds_one_summary(tmp_path):
    frame = outcomes(has_gaps=False)
    frame.to_csv(tmp_path / "a.csv", index=False)
    run("fit", "a.csv", "-y", "u,v,z", "-x", "a,kind", "-o", "m.json", cwd=tmp_path, check=True)
    saved = json.loads((tmp_path / "m.json").read_text())
    assert saved["version"] == 3 and ["panel" in own["summary"] for own in saved["targets"]] == [
        True,
        False,
        False,
    ]
    assert_alike(
        lineal.load(tmp_path / "m.json")["z"].refit(drop="kind"),
        lineal.fit(frame, "z", features=["a"]),
    )
    lines = run("predict", "m.json", "a.csv", cwd=tmp_path).stdout.splitlines()
    assert lines[0] == "prediction(u),prediction(v),prediction(z)" and len(lines) == 301
