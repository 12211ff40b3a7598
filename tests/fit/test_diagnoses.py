"""Warnings are values with codes, in Python, in the shell and in saved models."""

import json
import pickle
import warnings
from pathlib import Path

import pytest
from support import PENGUINS, run

import lineal

FORMULA = "body_mass_g ~ flipper_length_mm + I(2 * flipper_length_mm)"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_filter_takes_one_code():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", lineal.LinealWarning.of("missing_rows"))
        model = lineal.fit(PENGUINS, formula=FORMULA)
    (warning,) = said
    assert (warning.filename, pickle.loads(pickle.dumps(warning.message)).code) == (
        __file__,
        "aliased",
    )
    assert list(model.diagnoses["code"]) == ["missing_rows", "aliased"]
    assert model.diagnoses["message"][1] == str(warning.message)
    with pytest.raises(lineal.LinealError, match="missing_rows"):
        lineal.LinealWarning.of("missing")


def test_the_shell_hides_a_code_and_still_records_it():
    fit = "fit", PENGUINS, "--formula", FORMULA, "--json"
    done = run(*fit, "--ignore", "missing_rows")
    assert "Aliased" in done.stderr and "Dropped" not in done.stderr
    assert json.loads(done.stdout)["warning_codes"] == ["missing_rows", "aliased"]
    assert "'nothing' is none of" in run(*fit, "--ignore", "aliased,nothing").stderr


def test_a_saved_warning_names_the_options_of_whoever_opens_it(tmp_path):
    rows = {"id": list("abcdefghijklmnopqrstuvwxy"), "x": range(25), "y": [1, 5, 2, 8, 3] * 5}
    lineal.fit(rows, "y").save(tmp_path / "m.json")
    assert "features=[...]" in lineal.load(tmp_path / "m.json").diagnoses["message"][0]
    assert " -x " in json.loads(run("show", tmp_path / "m.json", "--json").stdout)["warnings"][0]


def test_the_warnings_of_released_files_get_codes():
    files = (
        file for file in FIXTURES.glob("version-*/*.json") if '"checksum"' in file.read_text()[:99]
    )
    codes = {code for file in files for code in lineal.load(file).diagnoses["code"]}
    assert {"missing_rows", "aliased", "singletons", "few_clusters"} <= codes
    assert "uncoded" not in codes


def test_the_check_of_many_models_is_that_of_the_worst():
    fit = "fit", PENGUINS, "-x", "bill_depth_mm", "--solver", "sgd", "--check", "--json"
    targets = ["body_mass_g", "bill_length_mm"]
    each = [json.loads(run(*fit, "-y", y).stdout)["check"]["excess_loss"] for y in targets]
    together = json.loads(run(*fit, "-y", ",".join(targets)).stdout)
    assert together[0]["check"]["excess_loss"] == pytest.approx(max(each))
