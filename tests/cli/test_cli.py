"""The command, run as users run it."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import PENGUINS, run

import lineal

FRAME = pd.read_csv(PENGUINS)
TRUTH = smf.ols("body_mass_g ~ species + flipper_length_mm", FRAME).fit()
FIT = ("-y", "body_mass_g", "-x", "species,flipper_length_mm")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("cli") / "model.json"
    assert run("fit", PENGUINS, *FIT, "-o", file).returncode == 0
    return file


def estimates(result):
    return [row["estimate"] for row in json.loads(result.stdout)["coefficients"]]


def test_fit_from_standard_input_and_show(model):
    result = run("fit", "-", *FIT, "--json", "--progress", stdin=PENGUINS.read_text())
    np.testing.assert_allclose(estimates(result), TRUTH.params, rtol=1e-10)
    assert "warning: Dropped 2 rows" in result.stderr
    assert "100%" in result.stderr
    assert run("show", model, "--json").stdout == result.stdout
    assert run("show", model).stdout == f"{lineal.load(model)}\n"


def test_options_reach_the_fit():
    flags = "--weights year --weight-kind frequency --no-intercept --ridge 0.5 --standardize"
    result = run("fit", PENGUINS, *FIT, *flags.split(), "--precision", "high", "--json")
    model = lineal.fit(
        PENGUINS,
        "body_mass_g",
        features=["species", "flipper_length_mm"],
        weights="year",
        weight_kind="frequency",
        intercept=False,
        ridge=0.5,
        standardize=True,
    )
    assert json.loads(result.stdout) == model.to_dict()


def test_a_name_with_a_comma(write):
    file = write('y,"a,b",a,b\n1,1,0,5\n2,3,1,2\n4,4,1,1\n3,9,7,7\n5,1,2,2\n')
    result = run("fit", file, "-y", "y", "-x", "a,b", "-x", "b, a", "--json")
    assert [row["term"] for row in json.loads(result.stdout)["coefficients"][1:]] == [
        "a,b",
        "b",
        "a",
    ]


def test_predict_gives_a_row_for_each_row(model, tmp_path):
    alone = pd.read_csv(io.StringIO(run("predict", model, PENGUINS).stdout))
    np.testing.assert_allclose(alone.prediction, TRUTH.predict(FRAME), rtol=1e-12)
    for name, read in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        run("predict", model, PENGUINS, "--keep", "island,species", "-o", tmp_path / name)
        pd.testing.assert_frame_equal(
            read(tmp_path / name), FRAME[["island", "species"]].join(alone)
        )


def test_kept_text_is_no_live_formula(model, write):
    rows = "".join(f"{cell},Adelie,200\n" for cell in ("=1+1", "@x", "-1.5", "007", "-2+3"))
    file = write("=id,species,flipper_length_mm\n" + rows)
    lines = run("predict", model, file, "--keep", "=id").stdout.splitlines()
    kept = [line.split(",")[0].strip('"') for line in lines]
    assert kept == ["'=id", "'=1+1", "'@x", "-1.5", "007", "'-2+3"]


def test_formula_clusters_intervals_and_diagnostics(tmp_path):
    formula, model = "body_mass_g ~ species + flipper_length_mm", tmp_path / "model.json"
    assert (
        "clustered by year"
        in run("fit", PENGUINS, "--formula", formula, "--cluster", "year").stdout
    )
    piped = run("fit", "-", "--formula", formula, "--se", "hc1", stdin=PENGUINS.read_text())
    assert "HC1" in piped.stdout.upper()
    run("fit", PENGUINS, "--formula", formula, "-o", model)
    result = run("predict", model, PENGUINS, "--interval", "0.9", "--diagnostics")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert len(table) == len(FRAME)
    table = table.dropna()
    np.testing.assert_allclose(table[["low", "high"]], TRUTH.get_prediction().conf_int(True, 0.1))
    np.testing.assert_allclose(table.leverage, TRUTH.get_influence().hat_matrix_diag)


def test_score(model):
    scores = json.loads(run("score", model, PENGUINS, "--json").stdout)
    assert (scores["n"], scores["r2"]) == (342, pytest.approx(TRUTH.rsquared))
    assert "rmse" in run("score", model, PENGUINS).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,w,z\n1,1,2\n", 'no column "y"'),
        ("a,w,y\n1,1,2\n2,1,3\n12 km,1,4\n", 'line 4: "a" is numeric but holds "12 km"'),
        ("a,w,y\n1,1,2\ninf,1,3\n", 'line 3: "a" is infinite'),
        ("a,w,y\n1,1,2\n2,-1,3\n", 'line 3: "w" holds the negative weight -1'),
        ("a,w,y\n1,1,2\n2,1\n3,1,4\n", "line 3: the row has 2 cells"),
        ("a,w,y\n", "has no rows"),
        ("", "is empty"),
    ],
)
def test_bad_data_leaves_the_output_as_it_was(content, cause, write):
    output = write("precious", "model.json")
    result = run("fit", write(content), "-y", "y", "--weights", "w", "-o", output)
    assert (result.returncode, result.stdout, output.read_text()) == (1, "", "precious")
    assert cause in result.stderr
    assert "data.csv" in result.stderr


def test_a_failed_predict_leaves_the_output_as_it_was(model, write):
    file, output = write("species,flipper_length_mm\nEmperor,1\n"), write("precious", "out.csv")
    result = run("predict", model, file, "--unseen", "error", "-o", output)
    assert (result.returncode, output.read_text()) == (1, "precious")
    assert sorted(path.name for path in output.parent.iterdir()) == ["data.csv", "out.csv"]


def test_the_input_is_never_the_output(write):
    file = write(PENGUINS.read_text())
    assert "is an input too" in run("fit", file, *FIT, "-o", file).stderr
    assert file.read_text() == PENGUINS.read_text()


@pytest.mark.parametrize("extra", [["--ridge", "-1"], ["--se", "magic"], ["--decimal", "x"]])
def test_bad_usage_exits_with_2(extra):
    assert run("fit", PENGUINS, *FIT, *extra).returncode == 2


def test_version_and_help():
    assert run("--version").stdout == f"lineal {lineal.__version__}\n"
    assert "--weight-kind" in run("fit", "--help").stdout


def test_sgd_with_a_check_from_a_pipe_and_tuned(tmp_path):
    found = json.loads(run("fit", PENGUINS, *FIT, "--solver", "sgd", "--check", "--json").stdout)
    assert found["check"]["exact_loss"] == pytest.approx(TRUTH.ssr / TRUTH.nobs / 2)
    assert found["converged"]
    assert 0 <= found["check"]["excess_loss"] <= 1e-3
    piped = run("fit", "-", *FIT, "--solver", "sgd", stdin=PENGUINS.read_text())
    assert "not converged in one pass" in piped.stdout
    ranges = ("--learning-rate", "auto,50", "--epochs", "5:20", "--batch-size", "16")
    tuned = run("tune", PENGUINS, *FIT, *ranges, "-o", tmp_path / "model.json")
    assert tuned.stdout.splitlines()[-1].endswith("diverged")
    assert lineal.load(tmp_path / "model.json").score(FRAME)["r2"] == pytest.approx(
        TRUTH.rsquared, 1e-3
    )
    assert run("fit", PENGUINS, *FIT, "--epochs", "3").returncode == 2


def test_a_bound_given_twice_keeps_both_ends():
    given = "-y", "body_mass_g", "--bound", "year=0:", "--bound", "year=:5", "--json"
    assert json.loads(run("fit", PENGUINS, *given).stdout)["coefficients"][-1]["estimate"] == 0
