"""Predicting, scoring and printing."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import PENGUINS

import lineal

# y = 1 + 2·a − b + 10·[g = v] + 30·[g = w], exactly.
TRAIN = pd.DataFrame({"a": [0, 1, 2, 3, 4, 6], "b": [1, 0, 5, 2, 2, 9], "g": list("uuuvvw")})
TRAIN["y"] = 1 + 2 * TRAIN.a - TRAIN.b + TRAIN.g.map({"u": 0, "v": 10, "w": 30})


@pytest.fixture
def model():
    return lineal.fit(TRAIN, "y")


def test_columns_match_by_name_and_nothing_is_clipped(model):
    assert model.predict({"g": "v", "extra": 0, "B ": 1, "a": 1e9}) == pytest.approx([2e9 + 10])
    assert model.predict(TRAIN.iloc[3]) == pytest.approx([15])
    single = lineal.fit(TRAIN.assign(y=2 * TRAIN.a), "y", features=["a"])
    assert single.predict(TRAIN[["b", "a"]].iloc[3]) == pytest.approx([6])
    assert model.predict(TRAIN[:0]).shape == (0,)


def test_missing_cells_and_unseen_levels_are_blank(model):
    new = pd.DataFrame({"a": [1, None, 1, 1, 1], "b": 0, "g": ["u", "u", None, "ZZ", "ZZ"]})
    with pytest.warns(lineal.LinealWarning) as caught:
        np.testing.assert_allclose(model.predict(new), [3, np.nan, np.nan, np.nan, np.nan])
    assert [str(warning.message) for warning in caught] == [
        '2 rows with missing values ("a" 1, "g" 1): left blank.',
        '"g" has a level not seen in training ("ZZ", 2 rows): left blank. See unseen=.',
    ]
    assert caught[0].filename == __file__
    average = 3 + (2 * 10 + 30) / 6
    np.testing.assert_allclose(model.predict(new, "average"), [3, np.nan, np.nan, average, average])
    with pytest.raises(lineal.InputError, match=r'row 3: "g" has a level not seen .*"ZZ"'):
        model.predict(new, unseen="error")


def test_the_average_level_is_weighted_as_in_training():
    model = lineal.fit(TRAIN, "y", weights=[1, 1, 1, 1, 1, 5])
    assert model.predict({"a": 0, "b": 0, "g": "?"}, "average") == pytest.approx([1 + 170 / 10])


def test_matrices():
    model = lineal.fit(TRAIN[["a", "b"]].to_numpy(), 1 + 2 * TRAIN.a - TRAIN.b)
    assert model.terms == ["x0", "x1"]
    assert model.predict([3, 4]) == pytest.approx([3])
    assert model.predict({"x1": [4], "x0": [3]}) == pytest.approx([3])
    for width in (1, 3):
        with pytest.raises(lineal.InputError, match=f"X has {width} column.*takes 2"):
            model.predict(np.ones((4, width)))
    with pytest.raises(lineal.InputError, match='row 1: "x0" is infinite'):
        model.predict([[1, 1], [np.inf, 1]])
    single = lineal.fit([1, 2, 3], [2, 4, 6])
    assert single.predict([10, 20]) == pytest.approx([20, 40])


def test_a_matrix_keeps_its_positions_when_features_are_chosen():
    X = np.random.default_rng(0).normal(size=(20, 3))
    for features in ([2, 0], [2, 1, 0], [0, 1]):
        y = X[:, features] @ np.arange(1, len(features) + 1)
        np.testing.assert_allclose(lineal.fit(X, y, features=features).predict(X), y)


def test_score(model):
    errors, weights = np.array([1, -2, 0, 3, 0, np.nan]), np.array([1, 2, 3, 4, 0, 1])
    new = TRAIN.assign(y=TRAIN.y + errors)
    y, w = new.y[:4], weights[:4]
    mse = np.average(errors[:4] ** 2, weights=w)
    r2 = 1 - mse / np.average((y - np.average(y, weights=w)) ** 2, weights=w)
    expected = {"n": 4, "mse": mse, "rmse": mse**0.5, "mae": 1.7, "r2": r2, "n_unseen": 0}
    assert model.score(new, weights=weights) == pytest.approx(expected)
    assert model.score(new.drop(columns="y"), new.y, weights=weights) == pytest.approx(expected)
    weighted = lineal.fit(TRAIN.assign(w=1.0), "y", weights="w")
    assert weighted.score(new.assign(w=weights)) == pytest.approx(expected)
    assert weighted.score(new)["n"] == 5


def test_a_model_cannot_be_changed_and_can_be_pickled(model):
    with pytest.raises(ValueError, match="read-only"):
        model.coef[0] = 5
    with pytest.raises(AttributeError):
        model.intercept = 5
    assert pickle.loads(pickle.dumps(model)).to_dict() == model.to_dict()


def test_to_dict_is_strict_json(model):
    assert json.loads(json.dumps(model.to_dict(), allow_nan=False)) == model.to_dict()
    assert (model.to_dict()["solver"], model.to_dict()["converged"]) == ("exact", True)


def test_the_table_fits_one_screen():
    lines = str(lineal.fit(PENGUINS, "body_mass_g")).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "exact solver" in lines[0]
    assert lines[1] == "333 rows used, 11 dropped for missing values"
    assert "Baselines: species = Adelie, island = Biscoe, sex = female" in lines


def test_wide_names_line_up_and_escapes_stay_text():
    table = TRAIN.rename(columns={"a": "面积", "b": "\x1b[31m[b]"}).assign(y=[1, 4, 2, 8, 5, 7])
    lines = str(lineal.fit(table, "y")).splitlines()
    assert len(lines[5]) + 2 == len(lines[4])
    assert lines[6].startswith("\\x1b[31m[b] ")


def test_a_small_fit_imports_nothing_heavy():
    script = f"""
import sys, lineal
lineal.fit([[1], [2], [4]], [1, 3, 2])
print(sorted({{"pyarrow", "scipy", "rich"}} & set(sys.modules)))
str(lineal.fit({str(PENGUINS)!r}, "body_mass_g"))
print(sorted({{"pandas", "scipy.stats"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["[]", "[]"]


def test_a_plain_matrix_gets_the_same_checks_as_any_other_input():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = lineal.fit(X[:, [0, 0, 1]], X[:, 2])
    row = np.array([[1.0, 2.0, 3.0]])
    assert model.predict(row) == pytest.approx(model.predict(row.tolist()), rel=1e-14)
    with pytest.warns(lineal.LinealWarning, match="x1"):
        assert np.isnan(model.predict(row * [1, np.nan, 1]))
    with pytest.raises(lineal.InputError, match="infinite"):
        model.predict(row * np.inf)
    with pytest.raises(lineal.InputError, match="takes 3"):
        model.predict(row[:, :2])
