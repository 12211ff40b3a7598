"""A table for a journal, other tools' habits, and what `Models` shares with `Model`."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import PENGUINS

import lineal

BIRDS = pd.read_csv(PENGUINS).dropna().rename(columns={"body_mass_g": "y", "bill_depth_mm": "x"})


def fit(formula, **options):
    return lineal.fit(BIRDS, formula=formula, **options)


def test_alike_terms_share_a_row_unless_one_model_has_both():
    models = [fit("y ~ x:sex"), fit("y ~ sex:x + year"), fit("y ~ log(year) + bill_length_mm")]
    labels = dict.fromkeys(["year", "log(year)", "bill_length_mm"], "Other")
    rows = lineal.compare(models, rename=labels, drop="(Intercept)", stats=[]).to_dicts()[::2]
    assert [(row["term"], [bool(row[f"({n})"]) for n in "123"]) for row in rows] == [
        ("x:sex[female]", [True, True, False]),
        ("x:sex[male]", [True, True, False]),
        ("Other", [False, True, True]),
        ("Other", [False, False, True]),
    ]


def test_the_rows_below_and_the_frame_are_as_asked():
    models = {"A": fit("y ~ x | species", cluster="island", weights="year"), "B": fit("y ~ x")}
    usual = {row["term"]: row["A"] for row in lineal.compare(models).to_dicts()}
    mean = f"{np.average(BIRDS.y, weights=BIRDS.year):.1f}"
    assert [usual[key] for key in ("Mean of target", "Clusters", "Weights")] == [mean, "3", "year"]
    layout = {"stats": ["aic", "n"], "rows": {"Controls": [True, False]}, "digits": 1}
    table = lineal.compare(models, keep="x", title="50% <b>", notes="a_b", booktabs=True, **layout)
    assert list(table["term"]) == ["x", "", "Controls", "AIC", "n"]
    assert list(table["B"][2:]) == ["no", f"{models['B'].stats.aic:.1f}", "333"]
    assert all(part in table.to_latex() for part in (r"\caption{50\% ", r"\toprule", r"a\_b"))
    assert "<caption>50% &lt;b&gt;" in table.to_html()


@pytest.mark.parametrize(
    ("habit", "hint"),
    [
        (lambda: fit("y ~ x").summary(), r"print\(model\)"),
        (lambda: fit("y ~ x").resid, "diagnostics"),
        (lambda: fit("y ~ x").aic, "model.stats.aic"),
        (lambda: fit("cbind(y, year) ~ x").params, "tidy"),
        (lambda: fit("y ~ np.log(x)"), "write log for"),
        (lambda: fit("y ~ i.year"), r"write C\(year\)"),
        (lambda: fit("y ~ L2.x"), r"write lag\(x, 2\)"),
        (lambda: fit("y ~ c.x#c.year"), "write x:z"),
        (lambda: fit("y ~ x", vcov="hetero"), "se="),
    ],
)
def test_a_habit_gets_its_spelling(habit, hint):
    with pytest.raises((AttributeError, lineal.InputError), match=hint):
        habit()


def test_a_model_has_the_hooks_that_maketables_reads():
    model = fit("y ~ x | species", cluster="island")
    row = model.__maketables_coef_table__.loc["x", ["b", "se", "p"]]
    assert list(row) == [model["x"][key] for key in ("estimate", "stderr", "p")]
    assert (model.__maketables_stat__("N"), model.__maketables_fixef_string__) == (333, "species")
    assert model.__maketables_vcov_info__["clustervar"] == "island"


@pytest.mark.parametrize(
    ("formula", "by"),
    [("cbind(y, year) ~ x + sex", None), ("y ~ x + island", "species"), ("y ~ x | sex", "species")],
)
def test_many_models_have_coefficients_a_graph_and_a_report(formula, by, tmp_path):
    models = lineal.fit_by(BIRDS, formula=formula, by=by) if by else fit(formula)
    assert_allclose(models.coef[:, 0], [one["x"].estimate for one in models.values()])
    assert_allclose(models.intercept, [one.intercept for one in models.values()])
    new = BIRDS.assign(species=BIRDS.species.mask(BIRDS.year == 2007, "Other"))
    session = onnxruntime.InferenceSession(models.to_onnx().SerializeToString())
    inputs = {one.name: new[one.name].to_numpy() for one in session.get_inputs()}
    assert_allclose(np.squeeze(np.transpose(session.run(None, inputs))), models.predict(new))
    models.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<svg") == len(set(models.tidy()["term"]))
