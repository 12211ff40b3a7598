"""Lags, i(), absorbed slopes, event studies and Fama-MacBeth means against R, on shuffled rows."""

import json

import numpy as np
import pytest
from support import FIXTURES, public_table

import lineal

CASES = json.loads((FIXTURES / "dynamics.json").read_text())


def rows_of(case):
    rows = public_table(case["data"])
    rows = rows.assign(post=rows.law == "yes") if "law" in rows else rows
    is_kept = np.arange(1, len(rows) + 1) % case.get("gaps", 10**9) != 0
    if case["call"] == "did":
        start = rows.year.where(rows.post == 1).groupby(rows[case["options"]["unit"]])
        rows = rows.assign(start=start.transform("min"))
        is_kept |= rows.year == rows.start - 1
    return rows[is_kept].sample(frac=1, random_state=0)


def assert_agrees(table, case):
    for key in ("estimate", "stderr"):
        assert list(table[key][: len(case[key])]) == pytest.approx(case[key], rel=1e-6, abs=1e-11)


def cases_of(call):
    cases = [case for case in CASES if case["call"] == call]
    return pytest.mark.parametrize("case", cases, ids=lambda case: str(case["options"]))


@cases_of("fit")
def test_a_formula_agrees(case, tmp_path):
    model = lineal.fit(rows := rows_of(case), **case["options"])
    model.save(tmp_path / "model.json")
    assert_agrees((loaded := lineal.load(tmp_path / "model.json")).tidy(), case)
    assert len(model.tidy()) == len(case["estimate"])
    assert model.stats.n == case.get("n", len(rows))
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))


@cases_of("did")
def test_an_event_study_agrees(case, tmp_path):
    options = case["options"] | {"time": "year"}
    timing = {"cohort": "start"} if "gaps" in case else {"treated": "post"}
    lineal.did(rows_of(case), **options, **timing).save(tmp_path / "model.json")
    assert_agrees((model := lineal.load(tmp_path / "model.json")).tidy(), case)
    assert [model.stats.att, model.stats.att_stderr] == pytest.approx(case["att"], rel=1e-6)
    assert model.stats.n == case["n"]


@cases_of("average")
def test_fama_and_macbeths_means_agree(case):
    assert_agrees(lineal.fit_by(rows_of(case), **case["options"]).average(), case)
