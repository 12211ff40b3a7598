"""Formula functions with the other features: SQL, merges, updates, and orders of levels."""

import json
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import lineal
from lineal._formula.bases import basis_of
from lineal._formula.syntax import parse_expression, spell
from lineal._rows import ranks

pytestmark = pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
FUNCTIONS = [
    "bs(x, 6) * g",
    "ns(x, 4) + poly(z, 7) + poly(x, 1):z",
    "scale(x) + offset(2 * z) + pmin(x, z, 0.5) + pmax(x, -1)",
    'I(x > 0 & !(z <= 1) | g == "b") + I(g %in% c("a", "c")):z + I(k %in% c(1, 2))',
    "ifelse(x > 0, z, 0) + ifelse(is.na(z), 1, x) + C(ifelse(k != 1, 3, 5))",
    'cut(x, c(-Inf, -1, 0, Inf)) + ifelse(z > 1, "high", ifelse(g != "a", "odd", "low"))',
    'ifelse(g == "a", "A", g):x + ifelse(x > 2, NA, z) + ifelse(z > 2, NA, ifelse(x > 0, g, "z"))',
    'is.na(g) + I(k %in% c("01", "2.0", "none")) + I(k != "3"):x',
    "cut(k, c(0, 2, 3), right = FALSE, include.lowest = TRUE)",
    'year(t) + C(quarter(t)) + month(t) + C(weekday(t)) + hour(t) + I("1970-06-01" <= t)',
]


def table(seed, size=300):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(size, 3)), columns=["x", "y", "z"])
    rows["g"], rows["k"] = rng.choice([*"abc", None], size), rng.integers(0, 4, size)
    rows["t"] = pd.Timestamp("1968-01-01") + pd.to_timedelta(rng.integers(0, 50_000, size), "h")
    return rows.assign(z=rows.z.mask(rng.random(size) < 0.1))


@pytest.mark.parametrize("right", FUNCTIONS)
def test_sql_and_a_saved_model_predict_alike(right, tmp_path):
    model, new = lineal.fit(table(0), formula=f"y ~ {right}"), table(1)
    model.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["version"] == 3
    loaded, expected = lineal.load(tmp_path / "m.json"), model.predict(new)
    assert np.isfinite(expected).sum() > 150
    assert_allclose(lineal.merge([loaded, model]).predict(new), expected, 1e-8)
    assert_allclose(duckdb.sql(loaded.to_sql("new")).df().prediction, expected, 1e-9, 1e-12)
    with sqlite3.connect(":memory:") as database:
        new.to_sql("new", database)
        found = pd.read_sql(loaded.to_sql("new", "sqlite"), database).prediction
    database.close()
    assert_allclose(found, expected, 1e-9, 1e-12)


@pytest.mark.parametrize("right", FUNCTIONS)
def test_another_solver_and_margins(right):
    rows = table(0)
    exact, iterated = (lineal.fit(rows, formula=f"y ~ {right}", solver=s) for s in ("exact", "cg"))
    assert_allclose(iterated.predict(rows), exact.predict(rows), atol=1e-5)
    assert np.isfinite(exact.margins(rows)["estimate"]).any()
    assert spell(tree := parse_expression(right)) == spell(parse_expression(spell(tree)))


def test_parts_of_dates():
    rows = table(0)
    when = rows.t.dt
    parts = np.column_stack([when.year, when.quarter, when.month, when.day_of_week + 1, when.hour])
    model = lineal.fit(rows, formula="y ~ year(t) + quarter(t) + month(t) + weekday(t) + hour(t)")
    assert_allclose(model.coef, lineal.fit(parts, rows.y).coef)


def test_update_holds_the_knots_and_merge_refuses_others():
    first, later = table(0), table(1)
    model = lineal.fit(first, formula="y ~ ns(x, 2)")
    low, middle, high = map(float, np.quantile(first.x, [0, 0.5, 1]))
    fixed = f"y ~ ns(x, knots = {middle!r}, Boundary.knots = c({low!r}, {high!r}))"
    merged = lineal.merge([lineal.fit(rows, formula=fixed) for rows in (first, later)])
    assert_allclose(model.update(later).coef, merged.coef)
    with pytest.raises(lineal.InputError, match=r'"ns\(x, 2\)" has other knots'):
        lineal.merge([model, lineal.fit(later, formula="y ~ ns(x, 2)")])


def test_the_kernel_gives_b_splines(level):
    basis = basis_of(parse_expression("bs(x, knots = c(1, 1, 4), Boundary.knots = c(0, 9))"))
    values, knots = np.linspace(-2, 11, 131), [0, 0, 0, 0, 1, 1, 4, 9, 9, 9, 9]
    expected = BSpline(knots, np.eye(7), 3)(values).T[1:]
    assert_allclose(basis.columns(values), expected, 1e-12, 1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_ranks_are_exact_with_few_cells(seed):
    rng = np.random.default_rng(seed)
    values = [
        rng.normal(size=500),
        1e8 + rng.normal(size=500),
        rng.integers(-3, 40, 500) * rng.choice([0.0, -0.0, 1.0, 5e-324], 500),
        rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500),
    ][seed % 4]

    def counted(some):
        return ranks.Counts.of(some[:90], 8) + ranks.Counts.of(some[90:], 8)

    wanted = [0, 17, 250, 251, 499]
    found = ranks.at_ranks(
        {"x": counted(values)},
        [("x", rank) for rank in wanted],
        lambda spans: [counted(s.of(values)) for _, s in spans],
    )
    assert [found["x", rank] for rank in wanted] == np.sort(values)[wanted].tolist()


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x > 0", "inside a function"),
        ("cut(x, 3)", "two or more different breaks"),
        ("poly(k, 4)", "5 different values"),
        ("bs(x, df = 2)", "df must be"),
        ("bs(x, knots = 99)", "knots must lie"),
        ("ns(x, nots = 1)", "it is written"),
        ("month(x)", "needs a column of dates"),
        ('I(g > "a")', "text takes only"),
        ('I(t > "soon")', "not a date"),
        ('ifelse(x > 0, "a", 1)', "text on one side"),
        ("offset(x):z", "interaction"),
        ("log(bs(x, 4))", "cannot be a part"),
        ("scale(0 * x)", "all the same"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(lineal.InputError, match=message):
        lineal.fit(table(0), formula=f"y ~ {right}")


def test_a_quoted_constant_is_read_as_its_column_is(write):
    rows = table(0).assign(zip=lambda d: np.where(d.k > 1, "02134", "10001"), b=lambda d: d.x > 0)
    rows["c"] = pd.Categorical(rows.k)
    expected = lineal.fit(rows, formula="y ~ I(k > 1) + b + I(k == 1)")
    formula = 'y ~ I(zip == "02134") + I(b == "TRUE") + I(c == 1)'
    for data in (rows, write(rows.to_csv(index=False))):
        model = lineal.fit(data, formula=formula)
        assert_allclose(model.coef, expected.coef)
        assert_allclose(duckdb.sql(model.to_sql("rows")).df().prediction, expected.predict(rows))


def test_a_column_that_only_jumps_has_no_slope():
    with pytest.warns(lineal.LinealWarning, match="only in steps"):
        found = lineal.fit(table(0), formula="y ~ year(t) + offset(x)").margins(
            table(0).assign(y=np.nan)
        )
    assert [row["estimate"] for row in found.to_dicts()] == [None, 1]
