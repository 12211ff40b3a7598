"""Groups and windows treat trouble alike, in the compiled loop and one by one."""

import numpy as np
import pytest
from test_features import rows_of, said_by

import lineal

FRAME = rows_of(0, "none")
both_routes = pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | firm"])


def changed(rows, **values):
    frame = FRAME.copy()
    frame.loc[rows, list(values)] = list(values.values())
    return frame


@both_routes
@pytest.mark.parametrize("column", ["x", "shop"])
def test_a_gap_is_an_error_on_request(formula, column):
    with pytest.raises(lineal.InputError, match=f'row 7.*"{column}"'):
        lineal.fit_by(changed(7, **{column: None}), formula=formula, by="shop", missing="error")


@both_routes
def test_an_update_never_costs_a_group_its_model(formula):
    with pytest.raises(lineal.InputError, match="infinite"):
        lineal.fit_by(FRAME, formula=formula, by="shop").update(changed(7, x=np.inf))


@both_routes
def test_a_group_without_usable_rows_takes_later_ones(formula):
    first = lineal.fit_by(changed(FRAME.shop == "b", x=np.nan), formula=formula, by="shop")
    later = lineal.fit_by(FRAME, formula=formula, by="shop")
    for models in (first.update(FRAME), first.merge(later)):
        assert list(models.stats["n"]) == [len(FRAME), len(FRAME) / 2]


@both_routes
def test_a_group_of_one_cluster_keeps_its_estimates(formula):
    frame = changed(FRAME.shop == "b", town=0)
    model = lineal.fit_by(frame, formula=formula, by="shop", cluster="town")["b"]
    alone = lineal.fit(frame[frame.shop == "b"], formula=formula)
    assert (model["x"].estimate, model["x"].stderr) == (pytest.approx(alone["x"].estimate), None)
    assert "undefined_errors" in model.diagnoses["code"]


@both_routes
def test_a_target_that_one_group_lacks(formula):
    frame, formula = (
        changed(FRAME.shop == "a", other=np.nan),
        formula.replace("y", "cbind(y, other)"),
    )
    notes = lineal.fit_by(frame, formula=formula, by="shop").stats.to_pandas().note
    assert list(notes.fillna("")) == ["", "", "It has no rows to fit.", ""]


def test_a_perfect_group_has_errors_of_zero():
    tidy = lineal.fit_by(FRAME.assign(y=1.0), formula="y ~ x", by="shop", cluster="town").tidy()
    assert list(tidy["stderr"]) == [0] * 4


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_float32_rounding_is_told_by_every_route(noise):
    third = (FRAME.x + FRAME.cost) / 3 + noise * FRAME.tax
    frame = FRAME.assign(third=third).astype(dict.fromkeys(["x", "cost", "third"], "f4"))
    for fit, more in ((lineal.fit, {}), (lineal.fit_by, {"by": "shop"}), (lineal.rolling, {})):
        _, codes = said_by(fit, frame, formula="y ~ x + cost + third", **more)
        assert ("float32_rounding" in codes) == (not noise)


def test_a_window_counts_its_effects_among_its_coefficients():
    rows = {"x": [1, 2, 4, 3], "y": [1, 5, 2, 8], "firm": [1] * 4}
    table = lineal.rolling(rows, formula="y ~ x | firm", window="expanding")
    assert list(np.isfinite(table["x"])) == [False, False, True, True]
    with pytest.raises(lineal.InputError, match="standard errors"):
        lineal.rolling(FRAME, formula="y ~ x", solver="cg", stderr=True)
