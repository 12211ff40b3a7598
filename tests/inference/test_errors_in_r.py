"""Each kind of standard error against R's packages, on public data in a shuffled order."""

import json
from pathlib import Path

import numpy as np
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
