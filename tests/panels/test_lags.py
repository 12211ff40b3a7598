"""Lags and `where` give what columns and filters that were made by hand do, on every route."""

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import run

import lineal

PANEL = {"unit": "firm", "time": "t"}
FORMULA = "y ~ lag(y) + diff(x, 2) + lag(kind)"
BY_HAND = "y ~ y1 + I(x - x2) + kind1"


def panel(firms=12, times=15):
    """Shuffled, with gaps, and with the lags that a join finds."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([[f"f{n}" for n in range(firms)], range(times)])
    rows = pd.DataFrame(rng.normal(size=(len(index), 2)), index, ["x", "y"])
    rows = rows.assign(kind=rng.choice(["a", "b", "c"], len(rows))).sample(frac=0.9, random_state=0)
    firm, t = (rows.index.get_level_values(at) for at in (0, 1))
    for name, k in (("y", 1), ("x", 2), ("kind", 1)):
        rows[f"{name}{k}"] = rows[name].reindex(zip(firm, t - k, strict=True)).to_numpy()
    return rows.reset_index(names=["firm", "t"])


def assert_alike(model, expected):
    for column in ("estimate", "stderr"):
        assert_allclose(model.tidy()[column], expected.tidy()[column], rtol=1e-9)


def as_file(rows, folder, suffix):
    getattr(rows, f"to_{suffix}")(path := folder / f"rows.{suffix}", index=False)
    return path


SOURCES = {
    "frame": lambda rows, _: rows,
    "csv": lambda rows, folder: as_file(rows, folder, "csv"),
    "parquet": lambda rows, folder: as_file(rows, folder, "parquet"),
    "pipe": lambda rows, _: (rows[at : at + 40] for at in range(0, len(rows), 40)),
    "dask": lambda rows, _: dask.dataframe.from_pandas(rows, 3, sort=False),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("room", [2**28, 2000])
def test_lags_look_at_all_rows_and_where_selects_among_them(source, room, tmp_path, monkeypatch):
    monkeypatch.setattr("lineal._rows.rows.KEPT_BYTES", room)
    rows, options = panel(), PANEL | {"cluster": "firm", "se": "cr2"}
    data = SOURCES[source](rows, tmp_path)
    model = lineal.fit(data, formula=FORMULA, where="t > 4 & firm != 'f3'", **options)
    assert_alike(model, lineal.fit(rows.query("t > 4 & firm != 'f3'"), formula=BY_HAND, **options))


@pytest.mark.parametrize("source", SOURCES)
def test_a_survey_keeps_its_whole_design_under_where(source, tmp_path):
    rows = panel().assign(w=lambda rows: 1 + rows.t)
    options = {"formula": "y ~ x", "weights": "w", "weight_kind": "sampling", "cluster": "firm"}
    model = lineal.fit(SOURCES[source](rows, tmp_path), where="firm != 'f3'", **options)
    assert_alike(model, lineal.fit(rows.assign(y=rows.y.mask(rows.firm == "f3")), **options))
    assert_alike(model.with_se(rows), model)


@pytest.mark.parametrize(
    "spelled",
    [
        lambda t: 1950 + 5 * t,
        lambda t: 2000 + t / 4,
        lambda t: 201800 + t // 12 * 100 + t % 12 + 1,
        lambda t: pd.date_range("2019-11", periods=15, freq="ME")[t],
        lambda t: pd.bdate_range("2020-01-01", periods=15)[t],
        lambda t: [f"{2019 + n // 4}Q{n % 4 + 1}" for n in t],
    ],
)
def test_a_step_follows_the_times(spelled):
    expected, rows = lineal.fit(panel(), formula=BY_HAND), panel().assign(t=lambda r: spelled(r.t))
    assert_alike(model := lineal.fit(rows, formula=FORMULA, **PANEL), expected)
    assert_allclose(model.predict(rows), expected.predict(rows))


def test_a_saved_model_keeps_its_step_and_takes_lags_as_columns(tmp_path):
    lineal.fit(rows := panel(), formula="y ~ lag(y)", **PANEL).save(tmp_path / "model.json")
    model = lineal.load(tmp_path / "model.json")
    assert np.isnan(model.predict(rows[rows.t % 2 == 0])).all()
    expected = model.intercept + model.coef * 3
    assert_allclose(model.predict({"lag(y)": [3.0]}), expected)
    sql = f'WITH one AS (SELECT 3.0 AS "lag(y)") {model.to_sql("one")}'
    assert_allclose(duckdb.sql(sql).df().prediction, expected)
    monthly = rows.assign(t=pd.date_range("2019-01", periods=15, freq="MS")[rows.t])
    daily = rows.assign(t=pd.date_range("2019-01-01", periods=15)[rows.t])
    with pytest.raises(lineal.InputError, match="other steps"):
        lineal.fit(monthly, formula="y ~ lag(y)", **PANEL).predict(daily)


def test_every_question_knows_lags_and_where(tmp_path):
    rows, options = panel(), PANEL | {"where": "x > -1"}
    model = lineal.fit(rows, formula=FORMULA, **options)
    expected = lineal.fit(chosen := rows[rows.x > -1], formula=BY_HAND, **PANEL)
    assert_alike(model.with_se(rows, se="hc3"), expected.with_se(chosen, se="hc3"))
    assert_allclose(model.checks(rows)["p"][:2], expected.checks(chosen)["p"][:2])
    assert model.score(rows) == pytest.approx(expected.score(rows))
    assert_allclose(model.margins(rows, "lag(y)")["estimate"], model["lag(y)"].estimate)
    early = lineal.fit(rows[rows.t < 9], formula="y ~ lag(y)", **options)
    assert_alike(early.update(rows[rows.t >= 8]), lineal.fit(rows, formula="y ~ lag(y)", **options))
    model.report(tmp_path / "report.html", rows)
    assert "where=&#39;x &gt; -1&#39;" in (tmp_path / "report.html").read_text()


def test_groups_windows_and_folds_know_lags():
    rows = panel(3, 60).sort_values("t")
    grouped = lineal.fit_by(rows, formula="y ~ lag(y)", by="firm", time="t")
    assert_alike(grouped, lineal.fit_by(rows, formula="y ~ y1", by="firm"))
    lagged, by_hand = (
        lineal.rolling(rows, formula=formula, window=20, on="t", by="firm", min_rows=8)["forecast"]
        for formula in ("y ~ lag(y)", "y ~ y1")
    )
    assert np.isfinite(by_hand).sum() > 50
    assert_allclose(lagged, by_hand)
    folds = (lineal.cross_validate(rows, formula=f, **PANEL)["mse"] for f in (FORMULA, BY_HAND))
    assert_allclose(*folds)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lineal.fit, {"formula": "y ~ lag(x)"}, "goes by time"),
        (lineal.fit, {"formula": "y ~ lag(x)", "time": "t"}, "name unit="),
        (lineal.fit, {"formula": "y ~ lag(x)", "time": "t", "unit": "kind"}, 'and "kind" "'),
        (lineal.fit, {"formula": "y ~ log(lag(x, 1:2))"} | PANEL, "stands alone"),
        (lineal.fit, {"formula": "y ~ lag(x, 0.5)"} | PANEL, "whole numbers"),
        (lineal.cross_validate, {"formula": "y ~ lead(x)"} | PANEL, "looks ahead"),
        (lineal.rolling, {"formula": "lead(y, 2) ~ x"} | PANEL, "looks ahead"),
        (lineal.fit, {"formula": "y ~ x", "where": "x > 0 and t < 3"}, "Join parts by &"),
        (lineal.fit, {"formula": "y ~ x", "where": "x + 1"}, "takes a condition"),
        (lineal.fit, {"formula": "y ~ x", "where": "t > 99"}, "no rows to fit where t > 99"),
    ],
)
def test_what_has_no_meaning_is_refused(function, options, cause):
    with pytest.raises(lineal.InputError, match=cause):
        function(panel(), **options)


def test_the_shell_takes_lags_and_where(tmp_path):
    path = as_file(rows := panel(), tmp_path, "csv")
    options = "--formula", "y ~ lag(y)", "--unit", "firm", "--time", "t", "--where", "t > 3"
    run("fit", path, *options, "-o", tmp_path / "model.json")
    assert_alike(
        lineal.load(tmp_path / "model.json"), lineal.fit(rows[rows.t > 3], formula="y ~ y1")
    )


@pytest.mark.parametrize(
    "formula", ["y ~ i(kind, x, ref = 'b')", "y ~ x + i(kind, t > 5, ref = 'a')"]
)
def test_each_group_drops_the_reference_of_i(formula):
    rows = panel(3, 60)
    tidy = lineal.fit_by(rows, formula=formula, by="firm").tidy().to_pandas()
    alone = lineal.fit(rows[rows.firm == "f1"], formula=formula).tidy()
    assert_allclose(tidy.estimate[tidy.firm == "f1"], alone["estimate"])
    assert sum("i(kind)" in term for term in alone["term"]) == 2
