"""Absorbed slopes predict as their dummies do, and say what they cannot."""

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lineal


def trends(origin=0.0):
    """Firm 0 is seen in one year only, and firm 1 twice."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"firm": np.arange(120) // 10, "year": np.arange(120) % 10})
    rows = rows.assign(year=rows.year * (rows.firm > 0))[(rows.firm != 1) | (rows.year < 2)]
    rows = rows.assign(x=rng.normal(size=len(rows)), t=rows.year * 1000.0 + origin)
    return rows.assign(y=rows.x + rows.firm * rows.year / 9 + rng.normal(size=len(rows)))


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_rank_and_the_fit_are_those_of_the_dummies(origin, is_sparse, monkeypatch):
    monkeypatch.setattr("lineal._absorb.slopes._CELLS_A_ROW", 0 if is_sparse else 4)
    rows = trends(origin)
    firms, years = (pd.get_dummies(rows[name]).to_numpy(float) for name in ("firm", "year"))
    matrix = np.hstack([rows[["x"]], firms, firms * rows[["year"]].to_numpy(), years])
    slopes, _, rank, _ = np.linalg.lstsq(matrix, rows.y)
    model = lineal.fit(rows, formula="y ~ x | firm[t] + year")
    assert model.stats.df_resid == len(rows) - rank
    assert_allclose(model.coef, slopes[0], rtol=1e-9)
    assert_allclose(model.predict(rows), matrix @ slopes, atol=1e-7)


def test_a_slope_that_no_rows_tell_gives_no_prediction_anywhere():
    model = lineal.fit(rows := trends(), formula="y ~ x | firm[t]")
    new = pd.DataFrame({"firm": [0, 0, 5], "t": [0.0, 3000.0, 20_000.0], "x": 1.0})
    own = rows[rows.firm == 5]
    line = np.polyfit(own.t, own.y - model.coef * own.x, 1)
    with pytest.warns(lineal.LinealWarning, match="a value never seen with its level"):
        predicted = model.predict(new)
    assert np.isnan(predicted).tolist() == [False, True, False]
    assert_allclose(predicted[2], model.coef + np.polyval(line, 20_000))
    effects = model.effects.to_pandas().query("level == '5'").set_index("effect").estimate
    assert_allclose(effects[["firm[[t]]", "firm"]], line)
    assert_allclose(duckdb.sql(model.to_sql("new")).df().sort_values("t").prediction, predicted)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {c: new[c].to_numpy(float) for c in new})[0], predicted)


def test_a_term_that_the_slopes_explain_is_aliased():
    with pytest.warns(lineal.LinealWarning, match=r"firm\[\[t\]\]"):
        model = lineal.fit(trends(), formula="y ~ x + t | firm[t]")
    assert model["t"].estimate is None
