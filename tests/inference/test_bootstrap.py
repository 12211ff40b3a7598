"""The wild cluster bootstrap against a refit for every draw."""

from itertools import product

import dummies
import numpy as np
import pandas as pd
import pytest
from support import run

import lineal

CLUSTERS = 7


def uneven(clusters=CLUSTERS, rows=150):
    rng = np.random.default_rng(5)
    town = (clusters * rng.random(rows) ** 2).astype(int)
    x, z, u, noise = rng.normal(size=(4, rows)) + rng.normal(size=(4, clusters))[:, town]
    frame = pd.DataFrame({"town": town, "year": rng.integers(3, size=rows), "x": x, "z": z})
    frame["price"], frame["w"] = 2 * z + u, rng.integers(1, 4, rows)
    return frame.assign(y=x / 3 - frame.price / 4 + u + noise, other=noise)


def brute_p(frame, terms, options, name, null):
    """Fit under the null, turn each cluster's residuals, and take t from a whole new fit."""
    fit = dummies.Regression(dummies.usable(frame, terms, options), terms)
    weights, town = fit.weights, fit.frame.town.to_numpy()
    actual = np.hstack([fit.dummies, fit.actual])[:, fit.kept]
    at = fit.names.index(name) - len(fit.names)
    influence, others = (fit.design * weights[:, None]) @ fit.bread(), np.delete(actual, at, 1)
    rest = fit.y - null * actual[:, at]
    residuals = rest - others @ dummies.projected(rest, np.delete(fit.design, at, 1), weights)

    def t(y):
        slopes = y @ influence
        scores = np.bincount(town, influence[:, at] * (y - actual @ slopes))
        return abs(slopes[at] - null) / np.linalg.norm(scores)

    signs = np.array(list(product([1, -1], repeat=CLUSTERS)))
    drawn = [t(fit.y - residuals + residuals * one[town]) for one in signs]
    return np.mean(drawn > t(fit.y) * (1 + 1e-8))


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"weights": "w", "weight_kind": "frequency"}], ids=str
)
@pytest.mark.parametrize("effects", [(), ("town",), ("year",), ("town", "year")], ids=str)
@pytest.mark.parametrize("stages", [((), ()), (("price",), ("z", "other"))], ids=["ols", "iv"])
def test_all_the_signs_give_what_refits_do(options, effects, stages):
    frame, terms = uneven(), dummies.Terms("y", ("x",), effects, *stages)
    name = "price" if stages[0] else "x"
    model = lineal.fit(frame, formula=terms.formula(), cluster="town", **options)
    found = model.bootstrap(f"{name} = 0.1", frame, level=0.9).to_pandas().iloc[0]
    assert found.p == brute_p(frame, terms, options, name, 0.1)
    for end, outward in ((found.conf_low, -1e-5), (found.conf_high, 1e-5)):
        inner, outer = (brute_p(frame, terms, options, name, end + s * outward) for s in (-1, 1))
        assert inner > 0.1 >= outer


def test_draws_come_near_all_the_signs_and_follow_the_seed():
    model = lineal.fit(uneven(14, 400), formula="y ~ x + price", cluster="town")

    def p(**options):
        return model.bootstrap("x + price = 0.2", **options)["p"][0]

    assert 0.05 < (exact := p(draws=2**14)) < 0.95
    assert p() == p(seed=0) != p(seed=1)
    assert [p(), p(signs="webb")] == pytest.approx([exact] * 2, abs=0.03)


def test_a_saved_model_needs_its_rows_or_its_clusters(tmp_path):
    (frame := uneven()).to_csv(rows := tmp_path / "rows.csv", index=False)
    model, path = lineal.fit(frame, formula="y ~ x", cluster="town"), tmp_path / "model.json"
    with pytest.warns(lineal.LinealWarning, match="webb"):
        expected = model.bootstrap("x = 0")["p"][0]
    model.save(path)
    with pytest.raises(lineal.LinealError, match=r"bootstrap\(\.\.\., data\)"):
        lineal.load(path).bootstrap("x = 0")
    assert f'"p": {expected}' in run("bootstrap", path, "x = 0", rows, "--json").stdout
    model.save(path, clusters=True)
    assert lineal.load(path).bootstrap("x = 0")["p"][0] == expected


@pytest.mark.parametrize(
    ("options", "hypothesis", "cause"),
    [
        ({}, "x = 0", "cluster"),
        ({"cluster": ["town", "year"]}, "x = 0", "several ways"),
        ({"cluster": "town"}, "x = z = 0", "takes one"),
        ({"ridge": 1.0}, "x = 0", "biased"),
    ],
)
def test_what_cannot_be_drawn_is_refused(options, hypothesis, cause):
    model = lineal.fit(frame := uneven(), formula="y ~ x + z", **options)
    with pytest.raises(lineal.LinealError, match=cause):
        model.bootstrap(hypothesis, frame)
