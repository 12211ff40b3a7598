"""Anderson-Rubin sets and the effective F, against regressions on dummies."""

import dummies
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lineal

KINDS = [{}, {"se": "hc1"}, {"se": "hc3"}, {"cluster": ["town"]}, {"se": "hac", "lags": 2}]


def market(strength, seed=2, flaw=0.0):
    rng = np.random.default_rng(seed)
    x, cost, tax, shock, noise = rng.normal(size=(5, 300))
    frame = pd.DataFrame({"x": x, "cost": cost, "tax": tax + cost / 2, "time": np.arange(300)})
    frame["town"], frame["w"] = rng.integers(25, size=300), rng.uniform(1, 3, 300)
    frame["price"] = strength * (cost + tax) + shock * (1 + abs(cost))
    return frame.assign(y=x - frame.price + 2 * shock + noise + flaw * (cost - tax))


def p_of_slope(frame, terms, options, slope):
    rows = dummies.usable(frame.assign(price=frame.y - slope * frame.price), terms, options)
    kind = {key: value for key, value in options.items() if key != "weights"}
    df = 24 if "cluster" in kind else 297 - (25 if terms.effects else 1)
    return stats.f.sf(dummies.first_stage_f(rows, terms, **kind), 2, df)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(("effects", "weights"), [((), {}), (("town",), {"weights": "w"})])
def test_the_ends_of_the_set_are_where_the_test_rejects(kind, effects, weights, tmp_path):
    frame, terms = market(0.4), dummies.Terms("y", ("x",), effects, ("price",), ("cost", "tax"))
    options = kind | weights | ({"time": "time"} if "lags" in kind else {})
    lineal.fit(frame, formula=terms.formula(), **options).save(tmp_path / "model.json")
    model = lineal.load(tmp_path / "model.json")
    (row,) = model.anderson_rubin(0.9).to_pandas().itertuples()
    found = [p_of_slope(frame, terms, options, slope) for slope in (row.conf_low, row.conf_high, 0)]
    assert found == pytest.approx([0.1, 0.1, row.p], rel=1e-6)


@pytest.mark.parametrize("kind", KINDS[:4], ids=str)
def test_the_effective_f_is_the_explained_variance_over_what_noise_would_explain(kind):
    frame = dummies.usable(market(0.2), dummies.Terms(controls=()), {"weights": "w"})
    first = dummies.Regression(frame, dummies.Terms("price", ("x", "cost", "tax")))
    gram, slopes = np.linalg.inv(first.bread()[-2:, -2:]), first.slopes[-2:]
    expected = slopes @ gram @ slopes / np.trace(first.covariance(**kind)[0][-2:, -2:] @ gram)
    model = lineal.fit(frame, formula="y ~ x | price ~ cost + tax", weights="w", **kind)
    assert model.stats.effective_f == pytest.approx(expected, rel=1e-8)


def test_useless_instruments_give_an_unbounded_set_and_wrong_ones_an_empty_one():
    formula = "y ~ x | price ~ cost + tax"
    with pytest.warns(lineal.LinealWarning, match="anderson_rubin"):
        found = lineal.fit(market(0.0), formula=formula).anderson_rubin()
    assert (found["conf_low"][0], found["conf_high"][-1]) == (-np.inf, np.inf)
    empty = lineal.fit(market(2.0, flaw=2.0), formula=formula).anderson_rubin()
    assert np.isnan(empty["conf_low"]).all() and "empty" in str(empty)
