"""Absorbed effects and instruments with the other features."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.sandbox.regression.gmm import IV2SLS
from support import column, run, warned

import lineal

FORMULAS = ["y ~ x + g | a", "y ~ x + g | e ~ z + v", "y ~ x + g | a | e ~ z + v"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((300, 4)), columns=["x", "z", "v", "u"])
    frame["a"], frame["b"] = rng.integers(90, size=300), rng.integers(6, size=300)
    frame["g"] = np.append(rng.choice(["p", "q"], 250), rng.choice(["a", "p"], 50))
    frame["e"] = frame.z + frame.v + frame.u + rng.standard_normal(300)
    frame["y"] = frame.x + 2 * frame.e + np.sin(frame.a) + frame.b + frame.u
    return frame.assign(x=frame.x + 1e8, w=rng.uniform(0.5, 2, 300))


def assert_alike(model, expected):
    assert model.terms == expected.terms
    for key in ("estimate", "stderr"):
        np.testing.assert_allclose(column(model, key), column(expected, key), rtol=1e-10)
    for key in ("n", "n_singletons", "r2", "within_r2", "first_stage_f", "sargan_p", "loglik"):
        assert model.stats[key] == pytest.approx(expected.stats[key]), key


@pytest.mark.parametrize("formula", FORMULAS)
def test_updates_merges_and_dask_give_the_whole_fit(rows, formula, tmp_path):
    whole = lineal.fit(rows, formula=formula, weights="w")
    lineal.fit(rows[:120], formula=formula, weights="w").save(tmp_path / "m.json")
    first = lineal.load(tmp_path / "m.json")
    updated = first.update(rows[120:121]).update(rows[121:])
    merged = lineal.merge([first, lineal.fit(rows[120:], formula=formula, weights="w")])
    scattered = lineal.fit(dd.from_pandas(rows, 3), formula=formula, weights="w")
    for model in (updated, merged, scattered):
        assert_alike(model, whole)
        np.testing.assert_allclose(model.predict(rows), whole.predict(rows), atol=1e-6)


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ x + g | a + b | e ~ z"])
def test_a_refit_is_the_smaller_fit(rows, formula):
    model = lineal.fit(rows, formula=formula).refit(drop="g")
    expected = lineal.fit(rows, formula=formula.replace(" + g", ""))
    assert_alike(model, expected)
    np.testing.assert_allclose(model.predict(rows), expected.predict(rows), atol=1e-6)


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ x | a + b^g | e ~ z", "y ~ 1 | a + b"])
def test_a_saved_model_is_whole(rows, formula, tmp_path):
    model = lineal.fit(rows, formula=formula, cluster=["a", "b"])
    model.save(tmp_path / "m.json")
    loaded = lineal.load(tmp_path / "m.json")
    assert (loaded.to_dict(), repr(loaded)) == (model.to_dict(), repr(model))
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    for name, stage in model.first_stage.items():
        assert loaded.first_stage[name].to_dict() == stage.to_dict()
    assert json.loads((tmp_path / "m.json").read_text())["version"] == 3
    loaded.report(tmp_path / "m.html", rows)
    assert "lineal.fit(" in (tmp_path / "m.html").read_text()


@pytest.mark.parametrize("intercept", [True, False])
def test_two_stages_agree_with_statsmodels(rows, intercept):
    rows = rows.assign(x=rows.x - 1e8, t=rows.e > 0)
    model = lineal.fit(rows, formula="y ~ x | t ~ z + v", weights="w", intercept=intercept)
    roots, ones = np.sqrt(rows.w.to_numpy())[:, None], [np.ones(300)] * intercept
    X, Z = (np.column_stack([*ones, rows.x, *own]) for own in ([rows.t], [rows.z, rows.v]))
    if not intercept:
        X = np.insert(X, 1, ~rows.t, axis=1)
    expected = IV2SLS(rows.y.to_numpy() * roots[:, 0], X * roots, Z * roots).fit()
    np.testing.assert_allclose(column(model, "estimate"), expected.params, rtol=1e-9)
    np.testing.assert_allclose(column(model, "stderr"), expected.bse, rtol=1e-9)


def test_a_first_stage_is_a_model(rows):
    model = lineal.fit(rows, formula="y ~ g | a + b | e ~ z + v", cluster="a")
    stage, expected = (
        model.first_stage["e"],
        lineal.fit(rows, formula="e ~ g + z + v | a + b", cluster="a"),
    )
    assert_alike(stage, expected)
    np.testing.assert_allclose(stage.predict(rows), expected.predict(rows), atol=1e-9)
    assert model.stats.first_stage_f["e"] == pytest.approx(expected.test("z = v = 0")["f"][0])
    assert "weak" not in warned(model)
    assert "weak" in warned(lineal.fit(rows, formula="y ~ g | e ~ w"))


def test_questions_match_the_dummy_regression(rows):
    rows = rows[rows.a.duplicated(keep=False)].assign(x=rows.x - 1e8)
    model = lineal.fit(rows, formula="y ~ x * g | a + b")
    expected = smf.ols("y ~ x * g + C(a) + C(b)", rows).fit()
    test = expected.f_test("x:g[T.p] = 0, x:g[T.q] = 0")
    assert model.test("x:g")["p"][0] == pytest.approx(test.pvalue) == model.anova()["p"][2]
    assert lineal.anova(model.refit(drop="x:g"), model)["p"][0] == pytest.approx(test.pvalue)
    step = expected.predict(rows.assign(x=rows.x + 1)) - expected.fittedvalues
    assert model.margins(rows)["estimate"][0] == pytest.approx(step.mean())
    found = [model.stats[key] for key in ("r2", "adj_r2", "loglik")]
    assert found == pytest.approx([expected.rsquared, expected.rsquared_adj, expected.llf])
    effects = {(row["effect"], row["level"]): row["estimate"] for row in model.effects.to_dicts()}
    assert effects["b", "0"] == 0
    assert effects["b", "3"] == pytest.approx(expected.params["C(b)[T.3]"])
    assert effects["a", str(rows.a.min())] == pytest.approx(expected.params["Intercept"])
    table = lineal.compare([lineal.fit(rows, formula="y ~ x"), model]).to_dicts()
    assert {"term": "Absorbed: a", "(1)": "no", "(2)": "yes"} in table


def test_unseen_levels(rows):
    model, new = lineal.fit(rows, formula="y ~ z | b"), {"z": [0.0] * 3, "b": [1, 77, None]}
    with pytest.warns(lineal.LinealWarning, match='"b" has a level not seen|missing values'):
        assert list(np.isnan(model.predict(new))) == [False, True, True]
    average = (rows.y - model.coef[0] * rows.z).mean()
    assert model.predict(new, unseen="average")[1] == pytest.approx(average)
    with pytest.raises(lineal.InputError, match='row 1: "b" has a level not seen'):
        model.predict(new, unseen="error")


def test_an_event_study_is_plotted_with_its_baseline(rows):
    model = lineal.fit(rows, formula="y ~ C(b, base = 2) | a")
    points = model.plot("levels").axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(points, np.c_[range(6), np.insert(model.coef, 2, 0)])


def test_a_variance_that_is_not_positive_is_repaired(rows):
    rows = rows.assign(x=rows.x - 1e8, c=rows.a % 3)
    model = lineal.fit(rows, formula="y ~ x + z + v + u + e + g", cluster=["b", "c"])
    plain = smf.ols("y ~ x + z + v + u + e + g", rows).fit()
    X = pd.DataFrame(plain.model.exog).iloc[:, [0, 3, 4, 5, 6, 7, 1, 2]]
    scores = pd.DataFrame(X.to_numpy() @ np.linalg.inv(X.T @ X)).mul(plain.resid, axis=0)
    b, c, both = (scores.groupby(by).sum() for by in (rows.b, rows.c, [rows.b, rows.c]))
    variance = (b.T @ b + c.T @ c - both.T @ both).to_numpy() * 3 / 2 * 299 / 292
    root = np.linalg.qr(X, "r")
    values, vectors = np.linalg.eigh(root @ variance @ root.T)
    vectors = np.linalg.solve(root, vectors)
    assert values[0] < 0 and "was not positive" in warned(model)
    np.testing.assert_allclose(model.cov(), vectors * values.clip(0) @ vectors.T, atol=1e-10)


def test_many_nested_dummies_point_to_the_bar():
    rng = np.random.default_rng(0)
    frame = {"unit": np.arange(600) // 4, "x": rng.random(600), "y": rng.random(600)}
    frame |= {"state": frame["unit"] // 10, "year": np.arange(600) % 4}
    said = [
        warned(lineal.fit(frame, formula="y ~ x + C(unit)", cluster=by)) for by in ("state", "year")
    ]
    assert ["| unit" in text for text in said] == [True, False]


def test_vectors_and_lists_of_labels(rows):
    expected = lineal.fit(rows, formula="y ~ z | a + b", cluster="g")
    X, effects = rows[["z"]].to_numpy(), [rows.a.to_numpy(), rows.b.to_numpy()]
    model = lineal.fit(X, rows.y.to_numpy(), absorb=effects, cluster=list(rows.g))
    np.testing.assert_allclose(column(model, "stderr"), column(expected, "stderr"))
    assert lineal.fit(rows[["y", "z", "a", "b"]], "y", absorb="a^b").terms == ["z"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | e + u ~ z", {}, r'2 terms \("e", "u"\) cannot be instrumented by only 1 \("z"\)'),
        ("y ~ z | e ~ I(2 * z)", {}, r'instrument "I\(2 \* z\)" is constant, or the controls'),
        ("y ~ z | a | e ~ I(a + 1)", {}, "the effects or earlier"),
        ("y ~ e | e ~ z", {}, '"e" is both a control and instrumented'),
        ("y ~ x | e ~ z | a", {}, "in that order"),
        ("y ~ x | a * b", {}, "no effect to absorb"),
        ("y ~ x | a", {"solver": "sgd"}, 'solver="sgd" does not go with absorbed'),
        ("y ~ x", {"cluster": ["a", "b", "g", "u"]}, "up to 3 columns"),
    ],
)
def test_refusals_name_the_cause(rows, formula, options, message):
    with pytest.raises(lineal.InputError, match=message):
        lineal.fit(rows, formula=formula, **options)


def test_what_such_a_model_lacks_is_refused_by_name(rows):
    model = lineal.fit(rows, formula="y ~ x | a + b")
    with pytest.raises(lineal.LinealError, match="several absorbed effects"):
        model.update(rows)
    with pytest.raises(lineal.LinealError, match="instruments"):
        lineal.fit(rows, formula="y ~ x | e ~ z").checks(rows)


def test_the_shell(rows, write, tmp_path):
    file, saved = write(rows.to_csv(index=False)), tmp_path / "m.json"
    flags = "--formula", "y ~ g | e ~ z", "--absorb", "a,b^g", "--cluster", "a,b", "-o", saved
    found = json.loads(run("fit", "-", *flags, "--json", stdin=file.read_text()).stdout)
    expected = lineal.fit(rows, formula="y ~ g | a + b^g | e ~ z", cluster=["a", "b"])
    assert found["coefficients"][-1] == pytest.approx(expected["e"].to_dict())
    shown = json.loads(run("show", saved, "--first-stage", "e", "--effects", "--json").stdout)
    estimates = [row["estimate"] for row in shown]
    assert estimates == pytest.approx(expected.first_stage["e"].effects["estimate"])


@pytest.mark.parametrize("effects", ["a", "a + b"])
def test_a_level_of_singletons_alone_is_no_baseline(rows, effects):
    is_alone = ~rows.a.duplicated(keep=False)
    rows = rows.assign(g=rows.g.mask(is_alone, "0"))
    model, expected = (
        lineal.fit(own, formula=f"y ~ z * g | {effects}") for own in (rows, rows[~is_alone])
    )
    assert model.terms == expected.terms
    np.testing.assert_allclose(model.predict(rows), expected.predict(rows), atol=1e-9)


@pytest.mark.parametrize("options", [{"absorb": "a", "cluster": "b"}, {"cluster": ["a", "b"]}])
def test_one_treated_cluster_draws_a_warning(rows, options):
    rows = rows.assign(t=1.0 * ((rows.b == 2) & (rows.z > 0)))
    assert 'Only one cluster tells the effect of "t",' in warned(
        lineal.fit(rows, formula="y ~ t + g", **options)
    )


def test_weak_instruments_that_outnumber_the_clusters_are_named(rows):
    said = warned(lineal.fit(rows, formula="y ~ 1 | e ~ C(a)", cluster="b"))
    assert "too few to test" in said and "weak" in said


def test_a_list_of_names_on_dask_and_an_empty_one(rows):
    options = {"formula": "y ~ z", "absorb": ["a", "b"], "cluster": ["a", "b"]}
    assert_alike(lineal.fit(dd.from_pandas(rows, 3), **options), lineal.fit(rows, **options))
    assert lineal.fit(rows, formula="y ~ z", cluster=[]).stats.se == "classical"


def test_a_row_of_great_weight_leaves_r2_right(rows):
    rows = rows[rows.a.duplicated(keep=False)].copy()
    rows.loc[rows.index[3], "w"] = 1e15
    model, expected = (
        lineal.fit(rows, formula=f"y ~ z {rest}", weights="w")
        for rest in ("| a + b", "+ C(a) + C(b)")
    )
    assert model.stats.r2 == pytest.approx(expected.stats.r2)
