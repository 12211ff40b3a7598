"""Absorbed effects, instruments and clusters against fixest, on public panels."""

import json
from pathlib import Path

import pytest
from support import public_table, r_term

import lineal

CASES = json.loads((Path(__file__).parents[1] / "fixtures" / "panels.json").read_text())

OPTIONS = {"se", "cluster", "weights", "lags", "unit", "time"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_it_agrees_with_fixest(case):
    options = {key: case[key] for key in OPTIONS & case.keys()}
    rows = public_table(case["data"])
    rows = rows.sample(frac=1, random_state=0) if "time" in case else rows
    found = lineal.fit(rows, formula=case["formula"], **options).to_dict()
    rows = {r_term(row["term"]): row for row in found["coefficients"]}
    assert found["n"] == case["n"]
    assert sorted(rows) == sorted(map(r_term, case["terms"]))
    for key, tolerance in (("estimate", 1e-8), ("stderr", 1e-6), ("p", 1e-6)):
        own = [rows[r_term(term)][key] for term in case["terms"]]
        assert own == pytest.approx(case[key], rel=tolerance, abs=0), key
    for key in {"r2", "within_r2"} & case.keys():
        assert found[key] == pytest.approx(case[key], rel=1e-6, abs=0), key
    # These tests of fixest's are classical, whatever its errors are.
    for key in {"wu_hausman_p", "sargan_p"} & case.keys():
        plain = lineal.fit(
            public_table(case["data"]), formula=case["formula"], weights=case.get("weights")
        )
        assert plain.stats[key] == pytest.approx(case[key], rel=1e-6, abs=0), key
    if "first_stage_f" in case:
        assert list(found["first_stage_f"].values()) == pytest.approx(case["first_stage_f"], 1e-6)
