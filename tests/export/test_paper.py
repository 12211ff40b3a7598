"""Tables for papers, in which names stay text."""

import sys

import docx
import numpy as np
import openpyxl
import pytest

import lineal

NAMES = ["=1+1", "a_b & 5%", "<b>*x*</b>|"]


@pytest.fixture(scope="module")
def models():
    rng = np.random.default_rng(0)
    rows = {name: rng.normal(size=50) for name in NAMES}
    rows["y"] = rows[NAMES[0]] * 2 + rng.normal(size=50)
    return {"A": lineal.fit(rows, "y", features=NAMES[:1]), "B": lineal.fit(rows, "y", se="hc1")}


def test_its_cells(models):
    table, row = lineal.compare(models), models["B"][NAMES[0]]
    assert table["B"][:2].tolist() == [f"{row.estimate:.3f}***", f"({row.stderr:.3f})"]
    assert table["A"][2] == ""
    assert table["term"][-4:].tolist() == ["n", "R²", "Mean of target", "Std. errors"]
    assert table["B"][-1] == "robust (HC1)"
    chosen = lineal.compare(
        models, False, keep=NAMES[::-1], drop=NAMES[1], rename={NAMES[0]: "sum"}
    )
    assert chosen["term"][:4].tolist() == [NAMES[2], "", "sum", ""]
    assert "*" not in chosen["B"][2]
    with pytest.raises(lineal.InputError, match="no coefficient or term"):
        lineal.compare(models, keep="c")


def test_names_stay_text(models, tmp_path):
    table = lineal.compare(models)
    assert r"a\_b \& 5\%" in table.to_latex()
    assert r"\<b\>\*x\*\</b\>\|" in table.to_markdown()
    assert "<b>" not in table.to_html()
    table.save(tmp_path / "t.docx")
    assert docx.Document(str(tmp_path / "t.docx")).tables[0].cell(5, 0).text == NAMES[2]
    models["B"].tidy().save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert (sheet["A3"].value, sheet["A3"].data_type) == (NAMES[0], "s")
    assert sheet["B3"].value == pytest.approx(models["B"].coef[0], 1e-15)


def test_a_missing_library_is_named(models, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(lineal.LinealError, match="pip install python-docx"):
        lineal.compare(models).save(tmp_path / "t.docx")
    assert not list(tmp_path.iterdir())


def test_characters_that_xml_forbids_are_spelled_out(tmp_path):
    name, spelled = "a\ufffe\uffff\x0b", r"a\ufffe\uffff\x0b"
    rows = {name: [1, 2, 4, 7, 3], "g": [name, "b"] * 2 + ["b"], "y": [1, 3, 2, 5, 9]}
    model = lineal.fit(rows, "y")
    table = lineal.compare({name: model})
    for suffix in ("docx", "xlsx"):
        table.save(tmp_path / f"t.{suffix}")
    assert docx.Document(str(tmp_path / "t.docx")).tables[0].cell(1, 0).text == spelled
    assert openpyxl.load_workbook(tmp_path / "t.xlsx").active["B1"].value == spelled
    model.report(tmp_path / "r.html", rows)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert not set(name[1:]) & set(table.to_html() + table.to_latex() + page)
