"""Models that an earlier release saved do what they did there."""

import json
import re
import runpy

import numpy as np
import pytest
from support import FIXTURES, column

import lineal

FOLDER = FIXTURES / "version-1"
KINDS = runpy.run_path(str(FOLDER / "make.py"))["KINDS"]
SAID = json.loads((FOLDER / "said.json").read_text("utf-8"))
# From R² on, their lines show Wald's F, say "uncentred", or leave out what ridge biases.
RELABELLED = ("hc3", "clustered", "ridge", "cv", "no-intercept")
EXACT = [kind for kind in KINDS if "summary" in json.loads((FOLDER / f"{kind}.json").read_bytes())]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("flags")
def test_it_prints_predicts_and_saves_as_before(kind, tmp_path):
    model, said = lineal.load(FOLDER / f"{kind}.json"), SAID[kind]
    tables = str(model).splitlines(), said["table"]
    if kind in RELABELLED:
        tables = [
            [re.sub(r"^(R²)\D*([\d.]+).*", r"\1 \2", line) for line in lines] for lines in tables
        ]
        tables = [lines[: [line[:2] for line in lines].index("R²") + 1] for lines in tables]
    assert tables[0] == tables[1]
    np.testing.assert_allclose(model.predict(KINDS[kind][0])[:3], said["predicted"], rtol=1e-13)
    model.save(tmp_path / "again.json")
    again, saved = (f.read_bytes() for f in (tmp_path / "again.json", FOLDER / f"{kind}.json"))
    assert json.loads(again) == json.loads(saved)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "updated" in SAID[kind]])
def test_it_updates_as_before(kind):
    data, target, _ = KINDS[kind]
    updated = lineal.load(FOLDER / f"{kind}.json").update(data, target)
    np.testing.assert_allclose(updated.predict(data)[:3], SAID[kind]["updated"], rtol=1e-9)


@pytest.mark.parametrize("kind", EXACT)
def test_it_merges_with_an_updated_one(kind):
    """Three copies of the same rows have the same slopes."""
    model = lineal.load(FOLDER / f"{kind}.json")
    merged = lineal.merge([model, model.update(*KINDS[kind][:2])])
    assert merged.to_dict()["n"] == 3 * model.to_dict()["n"]
    np.testing.assert_allclose(column(merged, "estimate"), column(model, "estimate"), rtol=1e-9)


@pytest.mark.parametrize("kind", ["cg", "dual"])
def test_one_without_a_summary_is_still_refused(kind):
    with pytest.raises(lineal.LinealError, match="keeps no summary"):
        lineal.load(FOLDER / f"{kind}.json").update(*KINDS[kind][:2])
