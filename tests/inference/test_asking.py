"""Asking a model: with the other features, from the shell, and with bad input."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import PENGUINS, run

import lineal

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
FORMULA = "body_mass_g ~ flipper_length_mm * sex + species + bill_depth_mm"


@pytest.fixture(scope="module")
def birds():
    return pd.read_csv(PENGUINS).dropna()


@pytest.fixture(scope="module")
def model(birds):
    return lineal.fit(birds, formula=FORMULA)


def test_results_by_name(model, birds):
    theirs = smf.ols(FORMULA, birds).fit()
    assert model["bill_depth_mm"].p == pytest.approx(theirs.pvalues["bill_depth_mm"])
    assert model.stats.r2 == pytest.approx(theirs.rsquared)
    assert model.tidy(0.9)["conf_low"][0] == pytest.approx(theirs.conf_int(0.1).iloc[0, 0])
    with pytest.raises(KeyError, match=r'Nearest: "sex\[male\]"'):
        model["sex"]


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("bil_depth_mm = 0", 'Nearest: "bill_depth_mm"'),
        ("bill_depth_mm * sex[male] = 1", "not linear"),
        ("log(bill_depth_mm) = 1", "not linear"),
        ("bill_depth_mm = 1, 2 * bill_depth_mm = 3", "contradicts"),
        ("bill_depth_mm = bill_depth_mm", "says nothing"),
        ("bill_depth_mm > 0", "no equation"),
        ("species = 1", "is a term"),
        ("bill_depth_mm = 1 / 0", "undefined"),
        ("bill_depth_mm = 2,000", "names no coefficient"),
        ("sex[male] = sex[female]", "is the baseline"),
        ("bill_depth_mm =", "not arithmetic"),
        ("__import__('os').getcwd()", "no coefficient"),
    ],
)
def test_a_bad_hypothesis_is_refused(model, hypothesis, message):
    with pytest.raises(lineal.InputError, match=message):
        model.test(hypothesis)


def test_redundant_restrictions_count_once(model):
    again = "species, species[Gentoo] = species[Chinstrap], 3 * species[Gentoo] = 0"
    assert model.test(again)["df"] == 2
    assert_allclose(model.test(again)["f"], model.test("species")["f"])


def test_what_cannot_be_tested_is_named(birds):
    with pytest.raises(lineal.LinealError, match="ridge"):
        lineal.fit(birds, formula=FORMULA, ridge=1).test("species")
    with pytest.warns(lineal.LinealWarning):
        few = lineal.fit(birds, formula=FORMULA, cluster="island")
    with pytest.raises(lineal.InputError, match="3 clusters support only 2"):
        few.test("species, sex")
    assert few.stats.wald_f is None
    with pytest.warns(lineal.LinealWarning):
        twice = lineal.fit(birds, formula="body_mass_g ~ bill_depth_mm + I(2 * bill_depth_mm)")
    with pytest.raises(lineal.InputError, match="aliased"):
        twice.test("I(2*bill_depth_mm) = 0")


def test_names_may_hold_signs():
    rng = np.random.default_rng(0)
    names = ["a", "b", "a-b", "x = 1, y", "2020"]
    model = lineal.fit({name: rng.normal(size=30) for name in [*names, "y"]}, "y")
    found = model.estimate("a - b, a-b, x = 1, y, `2020` / 2")["estimate"]
    a, b, both, odd, year = model.coef
    assert_allclose(found, [a - b, both, odd, year / 2])


def test_models_of_other_rows_are_not_compared(model, birds):
    small = "body_mass_g ~ species"
    shuffled = birds.assign(species=birds.species.to_numpy()[::-1])
    for rows in (birds[1:], birds.assign(body_mass_g=birds.body_mass_g + 1), shuffled):
        with pytest.raises(lineal.InputError, match="same rows"):
            lineal.anova(lineal.fit(rows, formula=small), model)
    with pytest.raises(lineal.InputError, match="not nested"):
        lineal.anova(lineal.fit(birds, formula="body_mass_g ~ island"), model)


@pytest.mark.parametrize(
    ("asked", "right", "options"),
    [
        ({"drop": "species"}, "flipper_length_mm * sex + bill_depth_mm", {}),
        ({"terms": ["sex:flipper_length_mm"]}, "flipper_length_mm:sex", {}),
        ({"terms": ["species"], "drop": "(Intercept)"}, "0 + species", {}),
        ({"terms": []}, "1", {}),
        ({"terms": "bill_depth_mm", "ridge": 2}, "bill_depth_mm", {"ridge": 2}),
    ],
)
def test_refit_is_the_fit_of_fewer_terms(model, birds, asked, right, options, tmp_path):
    model.refit(**asked).save(tmp_path / "m.json")
    found = lineal.load(tmp_path / "m.json")
    direct = lineal.fit(birds, formula=f"body_mass_g ~ {right}", **options)
    assert found.terms == direct.terms
    assert_allclose(found.tidy()["stderr"], direct.tidy()["stderr"], 1e-10)
    assert_allclose(found.update(birds).predict(birds), direct.predict(birds), 1e-10)


@pytest.mark.parametrize("width", [4, 2100])
def test_a_matrix_can_be_asked(width):
    import scipy.sparse

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, width)), rng.normal(size=60)
    given = X if width == 4 else scipy.sparse.csr_array(X[:, :40])
    small = lineal.fit(given, y, ridge=1, solver="exact").refit(["x1", "x3"], ridge=0)
    direct = lineal.fit(X[:, [1, 3]], y)
    assert_allclose(small.test("x1 = x3")["f"], direct.test("x0 = x1")["f"])
    assert_allclose(small.predict(given), direct.predict(X[:, [1, 3]]))


def test_frequencies_are_copies(birds):
    counts = np.arange(len(birds)) % 3 + 1
    rows = birds.assign(n=counts)
    copies = rows.loc[rows.index.repeat(counts)]
    short = lineal.fit(rows, formula=FORMULA, weights="n", weight_kind="frequency")
    long = lineal.fit(copies, formula=FORMULA)
    assert_allclose(short.anova(2)["f"], long.anova(2)["f"])
    assert_allclose(short.margins(rows)["stderr"], long.margins(copies)["stderr"])
    assert_allclose(
        short.checks(rows)["statistic"][[0, 1, 3]], long.checks(copies)["statistic"][[0, 1, 3]]
    )


@pytest.mark.parametrize("size", [1, 7, 150])
def test_batches_change_nothing(birds, size):
    def batches():
        return (birds[start : start + size] for start in range(0, len(birds), size))

    formula = "body_mass_g ~ ns(bill_length_mm, 4) + poly(bill_depth_mm, 2) + scale(year)"
    whole, streamed = (lineal.fit(d, formula=formula, se="HAC", lags=9) for d in (birds, batches()))
    assert_allclose(streamed.tidy()["t"], whole.tidy()["t"], 1e-9)
    assert_allclose(whole.checks(batches())["p"], whole.checks(birds)["p"], 1e-7)
    assert_allclose(whole.margins(batches(), by="sex")["t"], whole.margins(birds, by="sex")["t"])


def test_checks_want_the_fitted_rows(model, birds):
    with pytest.raises(lineal.InputError, match="rows that were fitted"):
        model.checks(birds[1:])


def test_margins_that_lean_on_an_empty_cell_warn(birds):
    with warnings.catch_warnings(action="ignore"):
        model = lineal.fit(birds, formula="body_mass_g ~ species * island + bill_depth_mm")
    assert_allclose(
        model.margins(birds, "bill_depth_mm")["estimate"], model["bill_depth_mm"].estimate
    )
    with pytest.warns(lineal.LinealWarning, match="not estimable"):
        model.margins(birds, "island")


def test_the_effect_plot_is_the_prediction(birds):
    import matplotlib.pyplot as plt

    model = lineal.fit(birds, formula="body_mass_g ~ bs(bill_depth_mm, 4) * sex")
    figure = model.plot("effect", birds, column="bill_depth_mm", by="sex")
    across, up = figure.axes[0].lines[1].get_data()
    plt.close(figure)
    assert_allclose(up, model.predict({"bill_depth_mm": across, "sex": ["male"] * len(up)}))


def test_habits_get_the_right_spelling(birds):
    with pytest.raises(lineal.InputError, match=r'fit\(data, formula="y ~ x"\)'):
        lineal.fit("y ~ x", birds)
    with pytest.raises(TypeError, match="ridge="):
        lineal.fit(birds, "year", alpha=1)
    with pytest.raises(lineal.InputError, match=r"SGD\(learning_rate"):
        lineal.fit(birds, "year", learning_rate=1)
    with pytest.raises(lineal.InputError, match='use missing="drop"'):
        lineal.fit({"--na": [1, None, 2], "y": [1, 2, 4]}, "y", missing="error")


def test_what_used_to_mislead(birds, tmp_path):
    from lineal._report.effect_sizes import largest_effects

    rows = birds.assign(male=(birds.sex == "male") * 1, lone=np.arange(len(birds)) == 5)
    for solver in ("exact", "sgd"):
        model = lineal.fit(rows, formula="body_mass_g ~ male", solver=solver)
        assert largest_effects(model._fitted, 1)[0].size == model.coef[0]
    ridge = str(lineal.fit(rows, formula="body_mass_g ~ male", ridge=1))
    assert "unbiased" not in ridge
    assert "adjusted" not in ridge
    assert "uncentred" in str(lineal.fit(rows, formula="body_mass_g ~ 0 + male"))
    with pytest.warns(lineal.LinealWarning, match="zero by construction"):
        lone = lineal.fit(rows, formula="body_mass_g ~ 0 + lone", se="hc1")
    assert lone["lone[TRUE]"].t is None
    with pytest.raises(lineal.InputError, match="web page"):
        model.report(tmp_path / "x.docx")


def test_the_shell_gives_the_same(model, birds, tmp_path):
    birds.to_csv(data := tmp_path / "d.csv", index=False)
    model.save(large := tmp_path / "large.json")
    run("refit", large, "--drop", "species", "-o", small := tmp_path / "small.json")
    asked = {
        ("show", large, "--level", 0.9): model.tidy(0.9),
        ("test", large, "species", "sex[male] = 1"): model.test("species, sex[male] = 1"),
        ("estimate", large, "2 / sex[male]"): model.estimate("2 / sex[male]"),
        ("anova", large, "--type", 2): model.anova(2),
        ("anova", small, large): lineal.anova(lineal.load(small), model),
        ("margins", large, data, "-x", "sex", "--at", "flipper_length_mm=190,210", "--by", "year"):
            model.margins(data, "sex", {"flipper_length_mm": [190, 210]}, "year"),
        ("compare", small, large, "--keep", "sex"):
            lineal.compare({"small": lineal.load(small), "large": model}, keep="sex"),
    }  # fmt: skip
    for arguments, table in asked.items():
        assert json.loads(run(*arguments, "--json").stdout) == table.to_dicts()
    assert "jarque_bera" in run("check", large, data).stdout


def test_nested_models_may_add_the_intercept(birds):
    formulas = "body_mass_g ~ 0 + bill_depth_mm", "body_mass_g ~ bill_depth_mm"
    for se in ("classical", "hc1"):
        small, large = (lineal.fit(birds, formula=formula, se=se) for formula in formulas)
        assert lineal.anova(small, large)["f"][0] == pytest.approx(large["(Intercept)"].t ** 2)


@pytest.mark.filterwarnings("ignore:With only")
def test_nested_models_need_the_same_clusters(birds):
    steps = {"1": None, "bill_depth_mm": "year", "bill_depth_mm + sex": "island"}
    models = [lineal.fit(birds, formula=f"body_mass_g ~ {k}", cluster=v) for k, v in steps.items()]
    with pytest.raises(lineal.InputError, match="kind of error"):
        lineal.anova(*models)


@pytest.mark.parametrize(
    "right", ["sex + I(flipper_length_mm + 1e8)", "0 + sex + flipper_length_mm"]
)
def test_reset_ignores_offsets(birds, right):
    plain = lineal.fit(birds, formula="body_mass_g ~ sex + flipper_length_mm").checks(birds)
    moved = lineal.fit(birds, formula=f"I(body_mass_g + 1e7) ~ {right}").checks(birds)
    assert_allclose(moved["statistic"], plain["statistic"], 1e-7)


def test_no_studentised_residual_is_made_of_rounding():
    rows = {"x": [0.1, 0.2, 0.3, 0.7, 0.5], "y": [0.3, 0.6, 0.9, 2.1, 9]}
    found = lineal.fit(rows, "y").diagnostics(rows)["student_resid"].to_pylist()
    assert [value is None for value in found] == [False] * 4 + [True]
