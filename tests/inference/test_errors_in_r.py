"""Each kind of standard error against R's packages, on public data in a shuffled order."""

import json
import math
from base64 import b64decode
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import public_table, r_term

import lineal

CASES = json.loads((Path(__file__).parents[1] / "fixtures" / "errors.json").read_text())


def name_of(case):
    return f"{case['by']} {case['formula']} {case['options']}"


def fitted(case):
    rows, options = public_table(case["data"]), dict(case["options"])
    rows = rows[np.arange(1, len(rows) + 1) % case.get("gaps", 10**9) != 0]
    if isinstance(options.get("se"), dict):
        options["se"] = lineal.Conley(**options["se"])
    return lineal.fit(rows.sample(frac=1, random_state=0), formula=case["formula"], **options)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_it_agrees_with_r(case):
    tidy = fitted(case).tidy().to_pandas()
    tidy = tidy.set_index(tidy.term.map(r_term))
    assert sorted(tidy.index) == sorted(terms := [*map(r_term, case["terms"])])
    for key in {"estimate", "stderr", "p", "df"} & case.keys():
        assert list(tidy[key][terms]) == pytest.approx(case[key], rel=1e-6, abs=0), key


@pytest.mark.parametrize("case", [case for case in CASES if "joint" in case], ids=name_of)
def test_a_joint_test_is_hotellings_also_after_saving(case, tmp_path):
    (model := fitted(case)).save(tmp_path / "model.json")
    for one in (model, lineal.load(tmp_path / "model.json")):
        found = one.test([f"{term} = 0" for term in case["joint"]["terms"]]).to_pandas().iloc[0]
        expected = [case["joint"][key] for key in ("f", "df", "p")]
        assert [found.f, found.df_resid, found.p] == pytest.approx(expected, rel=1e-6, abs=0)


def sampled(rows=400):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "y", "z"])
    frame = frame.assign(w=rng.uniform(1, 3, rows), psu=rng.integers(24, size=rows))
    return frame.assign(region=frame.psu % 4, half=frame.psu // 12, year=np.arange(rows) % 25)


SURVEY = {"formula": "y ~ x", "weights": "w", "weight_kind": "sampling", "cluster": "psu"}


def test_a_survey_takes_its_whole_sample_again_and_other_strata():
    frame = sampled()
    frame["x"] = frame.x.mask(frame.psu == 0)
    model = lineal.fit(frame, strata="region", **SURVEY)
    with pytest.raises(lineal.InputError, match="23 primary units, and the model's sample 24"):
        model.with_se(frame.dropna())
    frame["half"] = frame.year % 2
    expected = lineal.fit(frame, strata="half", **SURVEY)["x"]
    assert model.with_se(frame, strata="half")["x"].p == pytest.approx(expected.p, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (SURVEY | {"strata": "psu"}, 'only one primary unit in "0"'),
        (SURVEY | {"se": "classical", "cluster": None}, "inverse variances"),
        ({"se": "dk", "time": "year", "lags": 25}, "more than 25 times"),
        ({"se": "cr2"}, "needs cluster"),
        ({"se": lineal.Conley("x", "z", km=5), "cluster": "psu"}, "cluster= goes with"),
    ],
)
def test_errors_without_a_meaning_are_refused(options, cause):
    with pytest.raises(lineal.InputError, match=cause):
        lineal.fit(sampled(), **{"formula": "y ~ x"} | options)


def test_a_file_has_too_few_moments_to_give_away_small_clusters(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 16))).add_prefix("x")
    lineal.fit(frame, "x0", cluster=np.arange(60), se="cr2").save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())["satterthwaite"]
    directions = math.isqrt(len(b64decode(saved["mean"])) // 8)
    assert 1 < directions * (directions + 1) <= 60
    assert saved.keys() == {"each", "directions", "mean", "covariance"}


def test_a_large_category_beside_an_effect_takes_clusters():
    rng = np.random.default_rng(0)
    frame = sampled(6000).assign(kind=rng.integers(100, size=6000))
    swept = lineal.fit(frame, formula="y ~ x + C(kind) | psu", cluster="psu", se="cr3")
    both = lineal.fit(frame, formula="y ~ x | kind + psu", cluster="psu", se="cr3")
    assert swept["x"].stderr == pytest.approx(both["x"].stderr, rel=1e-7)
