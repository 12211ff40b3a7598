import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
import scipy.sparse
from support import PENGUINS, run

import lineal

ODD = [
    "O'Brien",
    'say "hi"',
    "a\\'); DROP TABLE t; --",
    "100%",
    "two\nlines",
    "\x1b[2J",
    "é",
    "東京",
    "{0}",
]
TABLE = 'my "table"; --'


@pytest.fixture(scope="module")
def postgres():
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))), os.environ["PATH"]]
    if not (control := shutil.which("pg_ctl", path=os.pathsep.join(folders))):
        (pytest.fail if os.environ.get("LINEAL_TEST_ALL") else pytest.skip)("PostgreSQL is absent")
    # PostgreSQL does not run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]

        def pg_ctl(*arguments):
            command = [control, "-D", f"{folder}/data", "-s", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        pg_ctl("init", "-o", "-U test -A trust -E UTF8 --no-locale --no-sync")
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"host=127.0.0.1 port={port} user=test dbname=postgres"
        finally:
            pg_ctl("stop", "-m", "immediate")


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def database(request):
    """Scores a frame. Floats keep their NaN, and other missing values are NULL."""
    dialect = request.param
    if dialect == "postgres":
        connection = psycopg.connect(request.getfixturevalue("postgres"), autocommit=True)
        connection.execute("SET standard_conforming_strings = off")
    else:
        connection = duckdb.connect() if dialect == "duckdb" else sqlite3.connect(":memory:")
    if dialect != "sqlite":
        connection.execute("SET TimeZone = 'Asia/Tokyo'")

    def name(text):
        return '"' + text.replace('"', '""') + '"'

    def score(model, frame, select=None):
        frame = frame.assign(position=range(len(frame)))
        kinds = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}
        types = [kinds.get(t.kind, "TEXT") + "TZ" * hasattr(t, "tz") for t in frame.dtypes]
        columns = ", ".join(f"{name(c)} {kind}" for c, kind in zip(frame, types, strict=True))
        connection.execute(f"CREATE TEMP TABLE {name(TABLE)} ({columns})")
        rows = [
            [
                (None if pd.isna(v) else str(v))
                if kind.startswith("T")
                else None
                if v is pd.NA
                else v
                for v, kind in zip(row, types, strict=True)
            ]
            for row in frame.astype(object).to_numpy().tolist()
        ]
        if dialect == "duckdb":
            arrays = [pa.array(values) for values in zip(*rows, strict=True)]
            connection.from_arrow(pa.table(arrays, list(map(str, range(len(types)))))).create_view(
                "v"
            )
            connection.execute(f"INSERT INTO {name(TABLE)} FROM v")
        else:
            marks = ", ".join(["%s" if dialect == "postgres" else "?"] * len(types))
            connection.cursor().executemany(f"INSERT INTO {name(TABLE)} VALUES ({marks})", rows)
        cursor = connection.execute(select or model.to_sql(TABLE, dialect))
        assert [column[0] for column in cursor.description] == [*frame, "prediction"]
        found = [row[-1] for row in sorted(cursor.fetchall(), key=lambda row: row[-2])]
        assert not any(value != value for value in found)
        return np.array(found, float)

    score.dialect = dialect
    with closing(connection):
        yield score


def rows(count, seed):
    rng = np.random.default_rng(seed)
    moments = pd.Timestamp("1965-01-01") + pd.to_timedelta(rng.integers(0, 2**41, count), "ms")
    return pd.DataFrame(
        {
            "a": rng.uniform(0.5, 3, count),
            'b "%"': rng.normal(size=count),
            "tiny": rng.uniform(0, 1e-9, count),
            "n": rng.integers(1, 2**31, count),
            "k": rng.integers(2, 5, count),
            "id": 2**60 + rng.integers(0, 3, count),
            "g": rng.choice(ODD, count),
            "flag": rng.random(count) < 0.5,
            "when": moments,
            "zoned": moments.tz_localize("UTC").tz_convert("Etc/GMT+5"),
            "day": rng.choice(pd.date_range("2020-01-01", periods=3), count),
            "spelled": moments.strftime("%Y-%m-%d"),
            "y": rng.normal(100, 1, count),
        }
    )


def with_gaps(frame):
    frame = frame.astype({"n": "Int64", "flag": "boolean"})
    for row, column in enumerate(["a", "n", "g", "flag", "when", "zoned", "day", "spelled"]):
        frame.loc[row, column] = None
    frame.loc[10:14, "g"] = ["unseen", "", " 100%\t", "e\u0301", "o'brien"]
    frame.loc[15, "k"], frame.loc[16, "id"], frame.loc[17, "a"] = 7, 2**60 + 3, -2.0
    return frame


@pytest.mark.parametrize(
    "terms",
    [
        'a + `b "%"` + n + g + flag',
        "0 + g:a + C(k) * flag",
        "C(g, base = '100%') * C(k) + C(id) + C(day)",
        "log(a) + log2(n) + sqrt(a) + log10(k) + exp(-a) + log1p(tiny) + log1p(a)",
        'poly(a, 3, raw = TRUE):flag + I(k / n) + I(n * n) + abs(`b "%"`) + I(a - -k^2)',
        'I(a^0.5) + I(a^-2) + I(a^k) + I(a^`b "%"`) + I(1 / (1 + exp(-a))) + I(a^0)',
        "when + spelled",
        "zoned * flag",
        "a + I(2 * a)",
        "bs(a, 5) + ns(tiny, 3):flag + poly(n, 3) + scale(k) + offset(pmin(a, k, 2.5))",
        'cut(a, c(-Inf, 1, Inf)) + I(flag & a > 2 | !(k %in% c(2, 7))) + ifelse(g == "100%", a, 0)',
        'year(when) + C(weekday(zoned)) + quarter(spelled) + hour(when) + I(day > "2020-01-02")',
        "1",
    ],
)
def test_sql_equals_predict(terms, database):
    model, new = lineal.fit(rows(300, 0), formula=f"y ~ {terms}"), with_gaps(rows(60, 1))
    expected = model.predict(new)
    assert np.isfinite(expected).sum() > 40
    np.testing.assert_allclose(database(model, new), expected, rtol=1e-12)


def test_what_predict_refuses_is_null(database):
    frame = rows(50, 0)
    model = lineal.fit(frame, formula="y ~ log(a) + I(1 / k) + I(tiny^-1) + exp(n / 1e9)")
    frame.loc[0, "a"], frame.loc[1, "k"], frame.loc[2, "tiny"], frame.loc[3, "n"] = 0, 0, 0, 10**13
    assert np.isnan(database(model, frame)).tolist() == [True] * 4 + [False] * 46


@pytest.mark.parametrize("solver", ["exact", "cg", "sgd"])
def test_many_levels(solver, database):
    frame = rows(900, 0).assign(g=[f"it's {row % 300}" for row in range(900)])
    model, new = (
        lineal.fit(frame, formula="y ~ g:flag + a", ridge=0.1, solver=solver),
        with_gaps(frame),
    )
    assert "JOIN" in model.to_sql("t")
    np.testing.assert_allclose(database(model, new), model.predict(new), rtol=1e-12)


def test_more_terms_than_an_expression_may_be_deep(database):
    X = scipy.sparse.random_array((20, 1010), density=0.1, rng=0)
    model = lineal.fit(X, np.arange(20.0) + 50, ridge=1)
    frame = pd.DataFrame(X.toarray()).add_prefix("x")
    np.testing.assert_allclose(database(model, frame), model.predict(X), rtol=1e-12)


def test_a_missing_column_is_an_error(database):
    model = lineal.fit(rows(20, 0), "y", features=["a"])
    with pytest.raises(Exception, match="column"):
        database(model, rows(5, 1).drop(columns="a"))


def test_sqlite_does_not_take_text_for_zero():
    model = lineal.fit({"x": [1, 2, 3], "y": [3, 5, 7]}, "y")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE t (x TEXT)")
        connection.execute("INSERT INTO t VALUES ('1.5'), (''), ('NA')")
        found = connection.execute(model.to_sql("t", "sqlite", schema="main")).fetchall()
    assert found == [("1.5", 4.0), ("", None), ("NA", None)]


def test_words_that_the_database_took_for_booleans(write):
    path = write("v,prediction,y\n" + "T,1,5\nF,2,3\nT,4,1\nF,0,9\n")
    model = lineal.fit(path, "y")
    with pytest.raises(lineal.InputError, match="column="):
        model.to_sql("t")
    found = duckdb.sql(model.to_sql(str(path), column="score")).df()
    assert found.v.dtype == bool
    np.testing.assert_allclose(found.score, model.predict(path), rtol=1e-12)


def test_refusals():
    model = lineal.fit({"x": [1, 2, 3, 5], "X": [1, 0, 4, 2], "y": [3, 5, 7, 1]}, "y")
    with pytest.raises(lineal.InputError, match="ignores case"):
        model.to_sql("t")
    with pytest.raises(lineal.InputError, match="duckdb, postgres, sqlite"):
        model.to_sql("t", "oracle")
    with pytest.raises(lineal.InputError, match="name in SQL"):
        model.to_sql("", "postgres")


def test_export_in_the_shell(database, tmp_path):
    model = lineal.fit(PENGUINS, formula="log(body_mass_g) ~ species * bill_length_mm + sex")
    model.save(tmp_path / "m.json")
    done = run("export", tmp_path / "m.json", "--sql", database.dialect, "--table", TABLE)
    assert "formula's scale" in done.stderr
    found = database(model, pd.read_csv(PENGUINS), done.stdout)
    np.testing.assert_allclose(found, model.predict(PENGUINS), rtol=1e-12)


def test_absorbed_effects_are_looked_up(database):
    frame = rows(300, 3).assign(side=lambda own: own.id % 2, y=np.sin(np.arange(300)))
    frame["k"] += 10 * frame.side
    model = lineal.fit(frame, formula="y ~ a | g^side + k + I(a > 2)")
    new = frame.assign(k=np.roll(frame.k, 1), g=frame.g.mask(frame.index == 5, "new"))
    expected = model.predict(new)
    assert 100 < np.isnan(expected).sum() < 200
    np.testing.assert_allclose(database(model, new), expected, atol=1e-12)


def test_imputation(database):
    frame = rows(200, 4).assign(y=np.sin(np.arange(200))).astype({"k": "Int64", "flag": "boolean"})
    frame.loc[::5, ["a", "g"]], frame.loc[::7, ["k", "flag"]] = None, None
    formula = "y ~ log(a) * g + a:tiny + C(k) + flag + I(a > 2) + I(tiny > 5e-10)"
    model = lineal.fit(frame, formula=formula, missing="impute", ridge=0.01)
    frame.loc[::3, "tiny"] = None
    np.testing.assert_allclose(database(model, frame), model.predict(frame), atol=1e-12)


@pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
def test_each_row_takes_its_groups_model(database):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": rng.choice(ODD[:3], 200), "year": rng.integers(2, size=200), "x": rng.random(200)}
    )
    frame["kind"], frame["y"] = rng.choice(ODD[3:6], 200), rng.normal(size=200)
    lacks = (frame.shop == ODD[0]) & (frame.kind == ODD[3])
    models = lineal.fit_by(
        frame[~lacks & (frame.year + (frame.shop == ODD[1]) < 2)],
        formula="y ~ log(x) * kind",
        by=["shop", "year"],
    )
    wanted = models.predict(frame)
    assert 20 < np.isnan(wanted).sum() < 100
    np.testing.assert_allclose(database(models, frame), wanted, rtol=1e-11)


def test_each_target_has_a_column():
    frame = pd.read_csv(PENGUINS).dropna()
    numbers = list(frame.select_dtypes("number"))
    models = lineal.fit(frame, numbers[:2], features=["species", numbers[2]])
    found = duckdb.sql(models.to_sql("frame")).df()[[f"prediction({name})" for name in numbers[:2]]]
    np.testing.assert_allclose(found, models.predict(frame), rtol=1e-12)
