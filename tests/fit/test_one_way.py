"""What is asked of a model holds whichever way it was fitted or is used."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.formula.api as smf
from support import PENGUINS, run

import lineal

BIRDS = pd.read_csv(PENGUINS).dropna()
FORMULA = "body_mass_g ~ species + flipper_length_mm"
TRUTH = smf.ols(FORMULA, BIRDS).fit()


def test_features_may_come_from_a_generator():
    features = (name for name in ("species", "flipper_length_mm"))
    tuned = lineal.tune(BIRDS, "body_mass_g", features=features, learning_rate="auto", epochs=50)
    assert tuned.model.score(BIRDS)["r2"] == pytest.approx(TRUTH.rsquared, abs=0.01)


def test_kept_columns_beside_intervals_and_diagnostics(tmp_path):
    lineal.fit(BIRDS, formula=FORMULA).save(tmp_path / "m.json")
    BIRDS.to_csv(tmp_path / "birds.csv", index=False)
    flags = "--keep", "island", "--interval", "0.9", "--diagnostics"
    result = run("predict", tmp_path / "m.json", tmp_path / "birds.csv", *flags)
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table.island) == list(BIRDS.island)
    np.testing.assert_allclose(table.low, TRUTH.get_prediction().conf_int(True, 0.1)[:, 0])
    np.testing.assert_allclose(table.leverage, TRUTH.get_influence().hat_matrix_diag)


@pytest.mark.parametrize("solver", ["exact", "cg", "sgd"])
def test_a_model_of_a_sparse_matrix_takes_a_frame(solver):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = lineal.fit(scipy.sparse.csr_array(X), X @ [1, 2, 3] + np.sin(X[:, 0]), solver=solver)
    frame = pd.DataFrame(X).add_prefix("x").iloc[:, ::-1]
    np.testing.assert_allclose(model.predict(frame), X @ model.coef + model.intercept)


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_an_update_still_refuses_missing_values(solver, tmp_path):
    lineal.fit(BIRDS, formula=FORMULA, missing="error", solver=solver).save(tmp_path / "m.json")
    model = lineal.load(tmp_path / "m.json")
    with pytest.raises(lineal.InputError, match=r"line 5: .* is missing"):
        model.update(PENGUINS)
    assert np.isnan(model.predict(PENGUINS)[3])


def test_an_sgd_update_learns_a_level_that_sorts_first():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60_000), "g": rng.choice(list("abc"), 60_000)})
    frame["y"] = frame.x + frame.g.map({"a": -5, "b": 0, "c": 2}) + rng.normal(size=60_000) / 10
    model = lineal.fit(frame[frame.g != "a"][:500], "y", solver="sgd").update(frame)
    np.testing.assert_allclose(
        model.predict({"x": [0] * 3, "g": list("abc")}), [-5, 0, 2], atol=0.3
    )


@pytest.mark.parametrize("blank", ["", ",,,,,,,"])
def test_blank_lines_change_no_fold(blank, write, small_chunks):
    lines = BIRDS.to_csv(index=False).splitlines()
    for at in (300, 120, 119, 7):
        lines.insert(at, blank)
    found, clean = (
        lineal.fit(data, formula=FORMULA, ridge=[0.1]) for data in (write("\n".join(lines)), BIRDS)
    )
    assert found.cv[0] == pytest.approx(clean.cv[0], rel=1e-12)


def test_products_of_polynomials_keep_their_names():
    x, z = np.random.default_rng(0).normal(size=(2, 40))
    model = lineal.fit(
        {"x": x, "z": z, "y": 3 * x * z**2}, formula="y ~ poly(x, 2, raw=TRUE):poly(z, 2, raw=TRUE)"
    )
    np.testing.assert_allclose(model.coef, [0, 0, 3, 0], atol=1e-12)
    assert [part[-1] for part in model.terms[2].split(":")] == ["1", "2"]


def test_a_merge_keeps_the_strictest_settings(tmp_path):
    lax = lineal.fit(BIRDS, formula=FORMULA, se="none")
    strict = lineal.fit(
        BIRDS, formula=FORMULA, se="none", missing="error", solver=lineal.Exact("high")
    )
    lineal.merge([lax, strict]).save(tmp_path / "m.json")
    saved = json.loads((tmp_path / "m.json").read_bytes())
    assert (saved["precision"], saved["design"]["missing"]) == ("high", "error")
    assert (saved["covariance"], saved["version"]) == (None, 3)
