"""A type checker knows the interface: it passes right programs, and stops wrong ones."""

import os
import re

import pytest

RIGHT = """
from typing import assert_type
import lineal
model = lineal.fit("rows.csv", "y", ridge="cv", se="hc1", solver=lineal.Exact("high"))
assert_type(model, lineal.Model)
assert_type(lineal.fit("rows.csv", ["y", "z"]), lineal.Models)
assert_type(lineal.fit_by("rows.csv", "y", by="shop")["north"], lineal.Model)
assert_type(lineal.load("model.json"), lineal.Model | lineal.Models)
assert_type(model.stats.r2, float | None)
assert_type(model["x"].stderr, float | None)
"""
WRONG = [
    "model.stats.r22",
    'model["x"].pvalue',
    'model.predict("rows.csv", unseen="avg")',
    'model.score("rows.csv")["rsme"]',
    'lineal.fit("rows.csv", "y", se="hc9")',
    'lineal.fit("rows.csv", "y", rigde=1.0)',
    'lineal.fit_by("rows.csv", "y", by="shop", missing="mean")',
]


@pytest.mark.skipif(not os.environ.get("LINEAL_TEST_EXAMPLES"), reason="`make examples` runs it")
def test_mypy_stops_the_wrong_examples_alone(tmp_path):
    from mypy.api import run

    (program := tmp_path / "program.py").write_text(RIGHT + "\n".join(WRONG))
    report, _, _ = run([str(program), "--follow-imports=silent"])
    lines = program.read_text().splitlines()
    stopped = {lines[int(number) - 1] for number in re.findall(r":(\d+): error", report)}
    assert stopped == set(WRONG), report
