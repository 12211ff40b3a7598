"""Values are the same once they are in, whichever way they came."""

import json
import uuid
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import warned

import lineal
from lineal.sklearn import LinearRegression, Ridge

N = 60
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, N))
MONTHS = np.arange("2020-01", "2025-01", dtype="datetime64[M]")
DAYS = MONTHS.astype("datetime64[D]").astype(float)
Y = DAYS / 100 + NOISE
SLOPE = np.polyfit(DAYS, Y, 1)[0]
GROUP = np.arange(N) % 3
MEANS = [NOISE[group == GROUP].mean() for group in range(3)]


@pytest.mark.parametrize(
    "time",
    [
        MONTHS,
        MONTHS.astype("datetime64[h]"),
        MONTHS.astype("datetime64[15m]"),
        pd.period_range("2020-01", periods=N, freq="M"),
        pd.to_timedelta(DAYS, "D"),
        (DAYS * 24).astype("timedelta64[h]"),
    ],
    ids=lambda time: str(time.dtype),
)
def test_times_count_in_days(time, tmp_path):
    frame = pd.DataFrame({"t": time if str(time.dtype) != "datetime64[15m]" else MONTHS, "y": Y})
    frame.to_parquet(tmp_path / "t.parquet")
    for data in ({"t": time, "y": Y}, frame, tmp_path / "t.parquet"):
        assert lineal.fit(data, formula="y ~ t").coef == pytest.approx([SLOPE])
    assert "Left out" in warned(lineal.fit({"t": time, "x": X, "y": Y}, "y"))
    estimator = LinearRegression().fit(frame[["t"]], Y)
    assert estimator.coef_ == pytest.approx([SLOPE])
    assert estimator.predict(frame[["t"]]).mean() == pytest.approx(Y.mean())


def test_a_duration_is_no_plain_number():
    rows = duckdb.sql("SELECT to_hours(6 * range) t, range y FROM range(9)")
    assert lineal.fit(rows, formula="y ~ t").coef == pytest.approx([4])
    with pytest.raises(lineal.InputError, match='"t" is numeric but holds'):
        lineal.fit({"t": X, "y": Y}, "y").predict({"t": pd.to_timedelta([3], "s")})


def test_dates_in_arrays_and_polars():
    dated = pl.DataFrame({"t": MONTHS.astype("datetime64[ms]")})
    with pytest.raises(lineal.InputError, match="datetime64"):
        lineal.fit(X, Y).predict(MONTHS)
    for data in (MONTHS[:, None], dated):
        assert LinearRegression().fit(data, Y).coef_ == pytest.approx([SLOPE])


def test_the_year_9999_in_int96(tmp_path):
    times = [datetime(2000, 1, 1), datetime(2001, 1, 1), datetime(9999, 12, 31)]
    table = pa.table({"t": times, "y": [time.toordinal() for time in times]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert lineal.fit(tmp_path / "t.parquet", formula="y ~ t").coef == pytest.approx([1])


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ C(t)"])
@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP"])
@pytest.mark.parametrize("end", ["infinity", "-infinity"])
def test_an_infinite_date(end, kind, formula):
    rows = f"(VALUES ('2020-01-01', 1), ('2020-02-01', 3), ('{end}', 2)) rows(t, y)"
    with pytest.raises(lineal.InputError, match=r'row 2: "t" .*inf'):
        lineal.fit(duckdb.sql(f"SELECT t::{kind} t, y FROM {rows}"), formula=formula)


IDS = [uuid.UUID(int=group) for group in GROUP.tolist()]


@pytest.mark.parametrize(
    "labels",
    [
        IDS,
        pa.array([one.bytes for one in IDS], pa.uuid()),
        pl.Series([uuid.UUID(int=one.int) for one in IDS], dtype=pl.Object),
        np.array([b"a", b"b", b"c"])[GROUP],
        pd.cut(GROUP, 3),
        pd.Series(pd.cut(GROUP, 3)),
        [2**63 + group for group in GROUP.tolist()],
        pd.Series([10**30 + group for group in GROUP.tolist()]),
        np.array([2**64 + group for group in GROUP.tolist()]),
    ],
    ids=lambda labels: f"{type(labels).__name__} of {type(labels[0]).__name__}",
)
def test_labels_of_any_type_stay_apart(labels):
    data = {"g": labels, "x": X, "y": NOISE}
    assert lineal.fit(data, formula="y ~ 0 + C(g)").coef == pytest.approx(MEANS)
    for cluster in ("g", labels):
        assert lineal.fit(data, formula="y ~ x", cluster=cluster).to_dict()["n_clusters"] == 3


@pytest.mark.parametrize("start", [2**53, 2**63, 2**70])
def test_long_identifiers_in_json_lines(start, write):
    rows = [{"g": start + at % 3, "y": y} for at, y in enumerate(NOISE)] + [{"g": None, "y": 0}]
    model = lineal.fit(write("\n".join(map(json.dumps, rows)), "a.jsonl"), formula="y ~ 0 + C(g)")
    assert model.coef == pytest.approx(MEANS)
    assert model.terms[1] == f"C(g)[{start + 1}]"
    assert "floats" not in warned(model)


def test_identifiers_that_came_as_floats():
    model = lineal.fit(X, NOISE, cluster=2.0**63 + 1500 * GROUP)
    assert "floats too large" in warned(model)


@pytest.mark.parametrize("values", [["1.1", "1.10", "1.2"], ["EU", "NA", "SA"]])
def test_partitions_are_levels_as_they_are_spelled(values, tmp_path):
    for group, value in enumerate(values):
        (tmp_path / f"k={value}").mkdir()
        rows = pd.DataFrame({"y": np.tile(NOISE[group == GROUP], 600), "x": np.tile(X[:20], 600)})
        rows.to_parquet(tmp_path / f"k={value}" / "0.parquet")
    model = lineal.fit(tmp_path, formula="y ~ 0 + C(k)")
    assert model.terms == [f"C(k)[{value}]" for value in values]
    assert model.coef == pytest.approx(MEANS)
    for alone in (tmp_path / f"k={values[1]}", tmp_path / f"k={values[1]}" / "0.parquet"):
        assert model.predict(alone)[0] == pytest.approx(MEANS[1])
        assert lineal.fit(alone, "y").terms == ["x"]


def csv_of(levels, write):
    return write(pd.DataFrame({"g": np.array(levels)[GROUP], "y": NOISE}).to_csv(index=False))


@pytest.mark.parametrize(
    ("fitted", "terms", "spelled"),
    [
        (pd.Categorical([2, 10, 30]), ["g[10]", "g[30]"], ["2.0", "10.0", "30.0"]),
        (pd.Categorical(["2", "10", "30"]), ["g[2]", "g[30]"], ["2.0", "10", "30.00"]),
        (np.array([True, False, False]), ["g[TRUE]"], ["t", "f", "f"]),
        (pd.arrays.SparseArray([True, False, False]), ["g[TRUE]"], ["TRUE", "FALSE", "FALSE"]),
        (np.array(["t", "f", "f"]), ["g[t]"], ["TRUE", "FALSE", "FALSE"]),
        (np.array(["EU", "NA", "null"]), ["g[NA]", "g[null]"], ["EU", "NA", "null"]),
    ],
)
def test_a_file_may_spell_the_levels_otherwise(fitted, terms, spelled, write):
    frame, file = pd.DataFrame({"g": fitted[GROUP], "y": NOISE}), csv_of(spelled, write)
    model = lineal.fit(frame, "y")
    assert model.terms == terms
    assert model.predict(file) == pytest.approx(model.predict(frame))
    updated = model.update(file)
    assert (updated.terms, updated.to_dict()["n"]) == (terms, 2 * N)


def test_t_and_f_beside_booleans(write):
    model = lineal.fit(csv_of(["t", "f", "f"], write), "y")
    assert model.update({"g": GROUP == 0, "y": NOISE}).terms == ["g[t]"]
    mixed = lineal.fit({"g": np.array(["t", "True", "f"])[GROUP], "y": NOISE}, "y")
    assert 'kept apart: "True" and "t"' in warned(mixed)


def test_f_beside_m_is_not_false(write):
    model = lineal.fit(csv_of(["f", "m", "m"], write), "y")
    assert np.isnan(model.predict({"g": [False]})).all()


@pytest.mark.parametrize("levels", [["4", "f", "r"], ["2", "4", "5more"]])
def test_a_few_repeated_values_are_a_category(levels, write):
    for data in (csv_of(levels, write), {"g": np.array(levels)[GROUP], "y": NOISE}):
        assert lineal.fit(data, formula="y ~ 0 + g").coef == pytest.approx(MEANS)


@pytest.mark.parametrize(
    "cells", [["1", "2", "?"], ["1", "2", "oops"], ["1.5", "low", "2.5", "hi"]]
)
def test_words_among_measurements_stay_an_error(cells, write):
    text = pd.DataFrame({"g": np.resize(cells, N), "y": NOISE}).to_csv(index=False)
    with pytest.raises(lineal.InputError, match="is numeric but holds"):
        lineal.fit(write(text), "y")


def test_the_estimators_take_a_masked_cell_as_missing():
    masked = np.ma.masked_array(X, np.arange(N) == 3)
    fitted = Ridge().fit(X[:, None], Y)
    for call in (
        lambda: Ridge().fit(masked[:, None], Y),
        lambda: Ridge().fit(Y[:, None], masked),
        lambda: Ridge().fit(X[:, None], Y, masked**2),
        lambda: fitted.predict(masked[:, None]),
    ):
        with pytest.raises(ValueError, match="NaN"):
            call()


@pytest.mark.parametrize(
    "names",
    [["x", "y"], [0, 1], [1, 0], pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")])],
    ids=str,
)
def test_the_target_is_no_feature(names):
    frame, y = pd.DataFrame(np.column_stack([DAYS, Y]), columns=names), names[1]
    for target in (frame[y], frame[[y]]):
        assert lineal.fit(frame, target).coef == pytest.approx([SLOPE])


def test_a_target_that_is_made_from_a_column():
    frame = pd.DataFrame({"x": DAYS, "y": Y})
    table, nested = pa.table(frame), pd.concat({"a": frame[["x"]], "b": frame[["y"]]}, axis=1)
    for data, target in (
        (frame, frame[["y"]] + 1),
        (table, table.select(["y"])),
        (nested, nested["b"]),
    ):
        assert lineal.fit(data, target).coef == pytest.approx([SLOPE])
    numbered = frame.set_axis([0, 1], axis=1)
    assert "like a column that stays a feature" in warned(lineal.fit(numbered, numbered[1] ** 2))


def test_a_target_of_polars_or_with_a_name_by_chance():
    frame = pl.DataFrame({"x": DAYS, "y": Y})
    assert lineal.fit(frame, frame.select("y")).coef == pytest.approx([SLOPE])
    assert lineal.fit(pd.DataFrame(DAYS), pd.DataFrame(3 * DAYS)).coef == pytest.approx([3])
