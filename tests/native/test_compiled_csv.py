"""The compiled parser agrees with Python's float() to the bit, or declines."""

import numpy as np
import pytest

import lineal
from lineal._native.compiled_csv import parse_numbers
from lineal._sources import delimited


def parse(text, width=2, columns=(1,), separator=",", decimal="."):
    data = text.encode()
    return parse_numbers(data, data.count(b"\n"), width, [*columns], separator, decimal, ["", "NA"])


@pytest.mark.parametrize("spelling", ["{!r}", "{:.18e}", "{:.6g}", "{:.15E}"])
def test_random_numbers_round_correctly(spelling):
    rng = np.random.default_rng(0)
    powers = np.concatenate([rng.uniform(-8, 8, 20_000), rng.uniform(-200, -30, 5000)])
    cells = [spelling.format(value) for value in (rng.normal(size=25_000) * 10**powers).tolist()]
    values = parse("".join(f"x,{cell}\n" for cell in cells))
    assert values[0].tolist() == list(map(float, cells))


def test_forms_that_it_takes():
    cells = ["0", "-.5", "7.", "1e+5", "0.000000000000000000000123", "12345678.12345678", "", "NA"]
    values = parse("".join(f'"a;""b";{c.replace(".", ",")}\r\n' for c in cells), 2, [1], ";", ",")
    np.testing.assert_array_equal(values[0], [*map(float, cells[:-2]), np.nan, np.nan])


@pytest.mark.parametrize(
    "row",
    [
        *(f"a,{cell}" for cell in (".", "-", "1e", "1.2.3", "N", "NAN", " 1", "1 km", "1e999")),
        *("a,9007199254740993", "a," + "1" * 20, "a", "a,1,2", "", '"a\nb",1', '"a,1', "a,1\rb,2"),
    ],
)
def test_anything_else_is_declined(row):
    assert parse(f"a,1\n{row}\na,2\n") is None


def test_a_file_gives_the_same_model_through_it(write, small_chunks, monkeypatch):
    rows = [",".join(map(repr, row)) for row in np.random.default_rng(0).random((500, 3)).tolist()]
    rows[100], rows[300] = "NA,1,2", " 1,2 ,3"
    file = write("\n".join(["a,b,y", *rows]))
    through_arrow = lineal.fit(file, "y").to_dict()
    monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)
    assert lineal.fit(file, "y").to_dict() == through_arrow
