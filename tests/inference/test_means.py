"""Means, type 3 tests, descriptions and bins, against R and against pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import FIXTURES, PENGUINS, public_table, run

import lineal

CASES = json.loads((FIXTURES / "means.json").read_text())
BIRDS = pd.read_csv(PENGUINS).dropna()


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['fit']} {case['options']}")
def test_it_agrees_with_r(case):
    model = lineal.fit(rows := public_table(case["data"]), **case["fit"])
    table = getattr(model, case["call"])(*[rows] * (case["call"] != "anova"), **case["options"])
    chosen = {"means": slice(None), "anova": slice(-1), "checks": slice(-1, None)}[case["call"]]
    for key, expected in case["answer"].items():
        # R's ptukey has eight decimals at best, and its quantile four digits.
        is_tukey = case["options"].get("adjust") == "tukey" and key in ("p", "conf_low")
        tolerances = (1e-4, 1e-8) if is_tukey else (1e-6, 0)
        assert_allclose(table[key][chosen].astype(float), np.array(expected, float), *tolerances)


@pytest.mark.parametrize("column", ["sex", "species"])
@pytest.mark.parametrize(
    "options", [{}, {"balanced": True}, {"pairwise": True}, {"by": "year"}], ids=str
)
def test_an_absorbed_effect_counts_as_its_dummies(column, options):
    absorbed, dummies = (
        lineal.fit(BIRDS, formula=f"body_mass_g ~ sex + bill_depth_mm {sign} species").means(
            BIRDS, column, **options
        )
        for sign in "|+"
    )
    for key in ("estimate", "stderr"):
        assert_allclose(absorbed[key], dummies[key], rtol=1e-9)


def test_a_test_that_needs_an_empty_cell_is_null():
    table = lineal.fit(BIRDS, formula="body_mass_g ~ species * island + sex").anova(type=3)
    assert np.isnan(table["f"]).tolist() == [True, True, False, True, True]


def test_a_description_of_pieces_is_that_of_pandas():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.lognormal(size=30_000), "g": rng.choice([*"abc"], 30_000)})
    rows = rows.assign(k=rng.choice(["u", "v"], 30_000), x=rows.x.mask(rows.index % 9 == 0))
    pieces = (rows[at : at + 7000] for at in range(0, len(rows), 7000))
    table = lineal.describe(pieces, by="g", where="g != 'c'").to_pandas().set_index(["column", "g"])
    groups = rows[rows.g != "c"].groupby("g")
    assert_allclose(table.loc["x", "n":"max"], groups.x.describe(), rtol=1e-12)
    assert_allclose(table["mean"]["k[v]"], groups.k.agg(lambda k: (k == "v").mean()))
    welch = stats.ttest_ind(*(x.dropna() for _, x in groups.x), equal_var=False)
    assert table.p["x", "b"] == pytest.approx(welch.pvalue, rel=1e-9)


@pytest.mark.parametrize("sign", "+|")
def test_bins_are_a_regression_on_their_dummies(sign):
    model = lineal.fit(
        BIRDS, formula=f"body_mass_g ~ bill_length_mm + sex {sign} species", se="hc1"
    )
    x, y = model.plot("binned", BIRDS, column="bill_length_mm").axes[0].lines[0].get_data()
    bins = pd.qcut(BIRDS.bill_length_mm, 20)
    others = pd.get_dummies(BIRDS[["sex", "species"]], drop_first=True).astype(float)
    matrix = np.hstack([pd.get_dummies(bins), others - others.mean()])
    assert_allclose(x, BIRDS.bill_length_mm.groupby(bins).mean())
    assert_allclose(y, np.linalg.lstsq(matrix, BIRDS.body_mass_g)[0][:20])


def test_the_shell_asks_them_too(tmp_path):
    path, picture = tmp_path / "model.json", tmp_path / "bins.png"
    (model := lineal.fit(PENGUINS, formula="body_mass_g ~ species + bill_depth_mm")).save(path)
    shown = run("means", path, PENGUINS, "--column", "species", "--pairwise", "--json").stdout
    assert json.loads(shown) == model.means(PENGUINS, "species", pairwise=True).to_dicts()
    assert "sex[male]" in run("describe", PENGUINS, "--by", "species").stdout
    run("plot", path, "binned", PENGUINS, "--column", "bill_depth_mm", "-o", picture)
    assert picture.read_bytes().startswith(b"\x89PNG")
