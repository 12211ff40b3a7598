"""A look at how a file is read, and the table that shows it."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import PENGUINS, run

import lineal

TEXT = (
    "Flats\n\nday;rent;town;area\n1.3.2024;1,5;<b>;7\n20.3.2024;NA;=x;8 qm\n;;;\n2.3.2024;3;<b>;9\n"
)


def test_each_column_and_the_layout(write):
    table = lineal.scan(write(TEXT)).peek()
    day, rent, town, area = table.to_dicts()
    assert (day["kind"], day["levels"]) == ("date", "2024-03-01 to 2024-03-20")
    assert [rent[key] for key in ("kind", "missing", "min", "max")] == ["number", 1, 1.5, 3]
    assert (town["kind"], town["levels"], town["first"]) == ("category", "<b>, =x", "<b> | =x | ")
    assert 'line 5: "area" is numeric but holds "8 qm"' in area["note"]
    assert 'Separated by ";"; header on line 3; rows from line 4' in table.caption
    assert 'Decimal mark ","' in str(table)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
def test_any_format(suffix, tmp_path):
    frame = pd.read_csv(PENGUINS)
    for part, rows in enumerate((frame[:99], frame[99:].reset_index(drop=True))):
        getattr(pl.from_pandas(rows), f"write_{suffix.replace('feather', 'ipc')}")(
            tmp_path / f"{part}.{suffix}"
        )
    table = lineal.scan(tmp_path / "*").peek("sex", "body_mass_g")
    assert list(table["missing"]) == [11, 2]
    np.testing.assert_array_equal(table["max"], [np.nan, frame.body_mass_g.max()])


def test_in_the_shell(tmp_path):
    rows = json.loads(run("peek", "-", "--json", stdin=TEXT).stdout)
    assert [row["column"] for row in rows] == ["day", "rent", "town", "area"]
    run("peek", PENGUINS, "-x", "sex,year", "-o", tmp_path / "t.csv")
    assert list(pd.read_csv(tmp_path / "t.csv").missing) == [11, 0]


def test_a_table_keeps_text_as_text(tmp_path):
    table = lineal.Table({"term": ["<b>|a_b\x1b", "=1+1"], "p": [1 / 3, None]})
    assert (len(table), table.columns, table["p"][0]) == (2, ["term", "p"], 1 / 3)
    assert table.to_markdown().splitlines()[2] == r"| \<b\>\|a\_b\\x1b | 0.333333 |"
    assert r"\textless{}b\textgreater{}\textbar{}a\_b" in table.to_latex()
    assert "&lt;b&gt;" in table.to_html()
    assert "\x1b" not in str(table)
    assert table.to_polars().to_dicts() == pl.DataFrame(table).to_dicts() == table.to_dicts()
    for suffix in ("csv", "parquet", "md", "tex", "html"):
        table.save(tmp_path / f"t.{suffix}")
    assert pd.read_parquet(tmp_path / "t.parquet").equals(table.to_pandas())
    assert pd.read_csv(tmp_path / "t.csv").term[1] == "'=1+1"
    with pytest.raises(lineal.InputError, match=r"must be one of \.csv"):
        table.save(tmp_path / "t.pdf")
