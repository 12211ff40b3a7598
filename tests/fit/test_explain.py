"""`explain`, against the parts that NumPy makes of the coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lineal
from lineal._cli import arguments, commands


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    a, b, z, noise = rng.standard_normal((4, 200)) + np.array([[3], [-2], [1], [0]])
    g, h = rng.choice(list("pqr"), 200), rng.choice(list("stuv"), 200)
    columns = {"a": a + z, "b": b, "z": z, "g": g, "h": h, "w": rng.uniform(1, 3, 200)}
    return pd.DataFrame(columns | {"y": a + z + a * b + (g == "q") + 2 * (h == "t") + noise})


def total(table):
    return sum(table[name] for name in table.columns)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + I(a^2) + g + a:b", {}),
        ("y ~ a + g - 1", {}),
        ("y ~ a + b + g", {"ridge": 0.1}),
        ("y ~ a + b + g", {"lasso": 0.1}),
        ("y ~ a + b + g", {"solver": "cg"}),
        ("y ~ a + b - 1", {"solver": "cg"}),
        ("y ~ a + b + g", {"solver": "sgd"}),
        ("y ~ a + b + g | h", {}),
        ("y ~ a | h + g", {}),
        ("y ~ a | h[b]", {}),
        ("y ~ b + g | a ~ z", {}),
        ("y ~ b - 1 | a ~ z", {}),
        ("y ~ b | h | a ~ z", {}),
        ("y ~ bs(a, df=4) + g * b", {}),
    ],
)
def test_parts_add_up_and_average_zero(rows, tmp_path, formula, options):
    lineal.fit(rows, formula=formula, weights="w", **options).save(tmp_path / "m.json")
    model = lineal.load(tmp_path / "m.json")
    table = model.explain(rows)
    np.testing.assert_allclose(total(table), model.predict(rows), atol=1e-11)
    means = [np.average(table[name], weights=rows.w) for name in table.columns[1:]]
    np.testing.assert_allclose(means, 0, atol=1e-9)


def test_more_levels_than_rows(rows):
    few = rows[:8]
    model = lineal.fit(few, formula="y ~ a + b + g * h", solver="cg")
    table = model.explain(few)
    np.testing.assert_allclose(total(table), model.predict(few), atol=1e-9)
    np.testing.assert_allclose([table[name].mean() for name in table.columns[1:]], 0, atol=1e-9)


def test_a_variable_has_one_column(rows):
    table = lineal.fit(rows, formula="y ~ a + I(a^2) + g + a:b + offset(z)").explain(rows)
    X = np.column_stack([rows.a, rows.a**2, rows.g == "q", rows.g == "r", rows.a * rows.b])
    X -= X.mean(axis=0)
    parts = X * np.linalg.lstsq(X, rows.y - rows.z)[0]
    expected = {"base": (rows.y - rows.z).mean(), "a": parts[:, :2].sum(axis=1)}
    expected |= {"g": parts[:, 2:4].sum(axis=1), "a:b": parts[:, 4], "offset(z)": rows.z}
    assert table.columns == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, atol=1e-10)


def test_gaps_and_new_levels(rows):
    gappy = rows.assign(a=rows.a.mask(rows.index % 7 == 0)).rename(columns={"b": "base"})
    model = lineal.fit(gappy, formula="y ~ a + base + g", missing="impute")
    table = model.explain(gappy)
    assert table.columns == ["base", "a", "base (term)", "g"]
    np.testing.assert_allclose(total(table), model.predict(gappy), atol=1e-11)
    assert abs(table["a"].mean()) < 1e-11
    new = gappy[:2].assign(g=["new", "p"])
    with pytest.warns(lineal.LinealWarning.of("unseen_levels")):
        assert set(model.explain(new).to_dicts()[0].values()) == {None}
    np.testing.assert_allclose(total(model.explain(new, "average")), model.predict(new, "average"))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"solver": "cg"}, {"lasso": 0.1}, {"ridge": 0.1}])
@pytest.mark.parametrize("shape", [(50, 3), (10, 40)])
def test_matrix(kind, options, shape):
    X = np.random.default_rng(1).uniform(1, 2, shape)
    model = lineal.fit(kind(X), X[:, 0] * 5 + X[:, 1] ** 2, **options)
    table = model.explain(kind(X))
    parts = np.column_stack([table[name] for name in model.terms])
    np.testing.assert_allclose(parts, (X - X.mean(axis=0)) * model.coef, atol=1e-9)
    np.testing.assert_allclose(total(table), model.predict(X), atol=1e-9)


def test_shell(rows, tmp_path, capfd):
    model = lineal.fit(rows, formula="y ~ a + g")
    model.save(tmp_path / "m.json")
    new = rows[:3].assign(a=[1.0, 2.0, 5000.0])
    new.to_csv(tmp_path / "new.csv", index=False)
    words = ["explain", "m.json", "new.csv", "--keep", "h", "-o", "out.csv"]
    words = [str(tmp_path / word) if "." in word else word for word in words]
    commands.explain(arguments.build_parser().parse_args(words))
    assert "holds 5000, far outside" in capfd.readouterr().err
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table) == ["h", "base", "a", "g"]
    np.testing.assert_allclose(table.a, (new.a - rows.a.mean()) * model["a"].estimate)
