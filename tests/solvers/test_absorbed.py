"""Absorbed effects against the regression on all their dummies."""

import numpy as np
import pandas as pd
import pytest
import rational
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from support import column, warned

import lineal
from lineal._absorb import conjugate, eliminated, links, schur


def panel(seed, rows=120, levels=(25, 9, 4), sets=1):
    """Unbalanced, in that many disconnected sets."""
    rng = np.random.default_rng(seed)
    home = rng.integers(sets, size=rows)
    ids = {
        name: home * count + rng.binomial(count - 1, rng.uniform(0.1, 0.9, rows))
        for name, count in zip("abcd", levels, strict=False)
    }
    frame = pd.DataFrame(ids | {"w": rng.uniform(0.2, 3, rows)})
    shared = sum(np.sin(own) for own in ids.values())
    frame["x"], frame["z"] = rng.standard_normal((2, rows)) + shared
    frame["y"] = frame.x - 2 * frame.z + 3 * shared + rng.standard_normal(rows)
    return frame


def dummies(frame, effects):
    """An independent set of them."""
    from scipy.linalg import qr

    every = np.hstack([pd.get_dummies(frame[name]).to_numpy(float) for name in effects])
    return every[:, qr(every, mode="r", pivoting=True)[1][: np.linalg.matrix_rank(every)]]


def by_dummies(frame, effects, terms=("x", "z"), weights=None):
    X = np.hstack([frame[list(terms)], dummies(frame, effects)])
    return sm.WLS(frame.y.to_numpy(), X, 1.0 if weights is None else frame[weights]).fit()


def assert_same(model, expected, tolerance=1e-9):
    count = len(model.coef)
    assert model.stats.df_resid == expected.df_resid
    np.testing.assert_allclose(model.coef, expected.params[:count], rtol=tolerance)
    np.testing.assert_allclose(column(model, "stderr"), expected.bse[:count], rtol=tolerance)


ITERATED = ["formed", "implicit"]


@pytest.fixture(params=["dense", "direct", *ITERATED])
def method(request, monkeypatch):
    """Each way to solve the Schur complement, over several bands."""
    monkeypatch.setattr(links, "_SORTED_ROWS", 50)
    monkeypatch.setattr(links, "_BAND_ROWS", 30)
    monkeypatch.setattr(schur, "FEW_LEVELS", 4)
    monkeypatch.setattr(eliminated, "_FEW_LEVELS", 20)
    if request.param != "dense":
        monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
        monkeypatch.setattr(schur, "_ENTRIES_A_ROW", 100)
    if request.param == "formed":
        monkeypatch.setattr(links, "_FEW_SEEDS", 0)
        monkeypatch.setattr(eliminated, "factorised", lambda *_: None)
    if request.param == "implicit":
        monkeypatch.setattr(schur, "schur_matrix", lambda *_: None)
    return request.param


@pytest.mark.parametrize("seed", range(12))
def test_it_is_the_dummy_regression(seed, method):
    effects, weights = "abcd"[: 1 + seed % 4], "w" if seed % 3 else None
    frame = panel(seed, 150, (25, 12, 7, 3), sets=1 + seed // 4)
    model = lineal.fit(frame, "y", features=["x", "z"], absorb=list(effects), weights=weights)
    expected = by_dummies(frame, effects, weights=weights)
    assert_same(model, expected)
    predicted = model.predict(frame)
    known = ~np.isnan(predicted)
    assert known.sum() == model.stats.n == len(frame) - model.stats.n_singletons
    np.testing.assert_allclose(predicted[known], expected.fittedvalues[known], atol=1e-8)
    assert model.stats.converged
    assert (model.digits is None) == (method in ITERATED and len(effects) > 1)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("seeds", [48, 0])
def test_the_rank_and_what_it_identifies_are_exact(seed, seeds, monkeypatch):
    """Few rows for their levels leave dependencies that no pair of effects shows."""
    monkeypatch.setattr(links, "_FEW_SEEDS", seeds)
    rng = np.random.default_rng(seed)
    effects = "abcd"[: 3 + seed % 2]
    cells = pd.DataFrame({name: rng.integers(9, size=12 + seed // 2) for name in effects})
    frame = pd.concat([cells, cells], ignore_index=True)
    frame["x"], frame["y"] = rng.standard_normal((2, len(frame)))
    model = lineal.fit(frame, "y", absorb=list(effects))
    assert_same(model, by_dummies(frame, effects, ["x"]))
    new = pd.DataFrame({name: rng.choice(cells[name], 30) for name in effects})
    both = pd.concat([cells, new])
    every = np.hstack([pd.get_dummies(both[name]).to_numpy(float) for name in effects])
    seen, asked = every[: len(cells)], every[len(cells) :]
    is_outside = np.abs(asked - asked @ np.linalg.pinv(seen) @ seen).max(axis=1) > 1e-8
    np.testing.assert_array_equal(np.isnan(model.predict(new.assign(x=0.0))), is_outside)


def test_pairs_and_both_sides_by_year_have_their_rank():
    i, j, t = (axis.ravel() for axis in np.indices((7, 6, 5)))
    x, z, y = np.random.default_rng(0).standard_normal((3, len(i)))
    frame = pd.DataFrame({"i": i, "j": j, "t": t, "x": x, "z": z, "y": y})
    model = lineal.fit(frame, formula="y ~ x + z | i^j + i^t + j^t")
    assert_same(model, by_dummies(frame.assign(a=i * 9 + j, b=i * 9 + t, c=j * 9 + t), "abc"))
    assert model.stats.absorbed == {"i^j": 42, "i^t": 35, "j^t": 30}


@pytest.mark.parametrize("effects", ["a", "ab"])
@pytest.mark.parametrize("kind", ["offset", "cubic", "tiny", "between"])
def test_digits_is_a_bound(effects, kind):
    frame = panel(3, 60, (6, 4))
    frame["x"] = {
        "offset": frame.x + 1e8,
        "cubic": (2000 + frame.z) ** 2,
        "tiny": frame.x * 1e-9,
        "between": frame.x + 1e6 * frame.a,
    }[kind]
    model = lineal.fit(frame, "y", features=["x", "z"], absorb=list(effects))
    exact = rational.solve(
        np.hstack([frame[["x", "z"]], dummies(frame, effects)]), frame.y, None, False
    )
    assert rational.digits(model.coef, exact.coef[:2]) >= max(model.digits - 0.5, 9)


def test_a_chain_converges_or_says_that_it_has_not(method, monkeypatch):
    frame = panel(0, 600).assign(a=np.arange(600) // 3, b=(np.arange(600) + 1) // 3)
    assert_same(lineal.fit(frame, formula="y ~ x + z | a + b"), by_dummies(frame, "ab"))
    monkeypatch.setattr(conjugate, "MOST_STEPS", 2)
    model = lineal.fit(frame, formula="y ~ x + z | a + b")
    assert (not model.stats.converged) == (method in ITERATED) == ("not converge" in warned(model))


@pytest.mark.parametrize("effects", ["a + b", "a + b + c"])
def test_terms_that_the_effects_explain_are_aliased(effects, method):
    frame = panel(1, 300)
    frame = frame.assign(born=1950 + frame.a * 0.1, age=frame.b * 1.7 - frame.a * 0.1 + 50)
    frame["twin"] = frame.x * 1.8 + frame.age
    model = lineal.fit(frame, formula=f"y ~ x + born + age + z + twin | {effects}")
    assert list(np.isnan(column(model, "estimate"))) == [False, True, True, False, True]
    np.testing.assert_allclose(model.coef[[0, 3]], by_dummies(frame, effects[::4]).params[:2])
    assert '"born". The absorbed effect "a" explains it' in warned(model)
    assert '"age". The absorbed effects "a", "b" explain it' in warned(model)
    with pytest.warns(lineal.LinealWarning, match="^1 row that the fit cannot estimate"):
        model.predict(frame.assign(age=frame.age + (frame.index == 0)))


def test_a_constant_in_large_groups_is_aliased():
    frame = panel(0, 30_000, (3,)).assign(k=lambda rows: rows.a * 0.1 + 0.7)
    assert lineal.fit(frame, formula="y ~ x + k | a")["k"].estimate is None


def test_a_nested_effect_adds_nothing():
    frame = panel(2).assign(c=lambda rows: rows.a // 5)
    assert_same(lineal.fit(frame, formula="y ~ x + z | c + a + b"), by_dummies(frame, "ab"))


def test_singletons_go_repeatedly():
    tail = pd.DataFrame({"a": [0, 90, 90, 91, 91], "b": [50, 50, 51, 51, 52], "x": 1.0, "y": 2.0})
    core = panel(0, 200, (5, 4))
    model = lineal.fit(pd.concat([tail, core]), formula="y ~ x | a + b", cluster="a")
    assert (model.stats.n, model.stats.n_singletons, model.stats.n_clusters) == (200, 5, 5)
    assert model.stats.absorbed == {"a": 5, "b": 4}
    for formula in ("y ~ x | b", "y ~ x | a + b"):
        with pytest.raises(lineal.InputError, match="each is alone in a level"):
            lineal.fit(tail.iloc[1::2] if "a" not in formula else tail, formula=formula)


@pytest.mark.parametrize("formula", ["y ~ x | a", "y ~ x | a + b", "y ~ 1 | a + b | x ~ z + w"])
@pytest.mark.parametrize("errors", [{}, {"se": "hc1"}, {"cluster": ["a", "c"]}])
def test_frequencies_are_repeated_rows(formula, errors):
    frame = panel(5, 90, (40, 9, 12)).assign(f=np.random.default_rng(0).integers(4, size=90))
    model = lineal.fit(frame, formula=formula, weights="f", weight_kind="frequency", **errors)
    expected = lineal.fit(frame.loc[frame.index.repeat(frame.f)], formula=formula, **errors)
    np.testing.assert_allclose(column(model, "stderr"), column(expected, "stderr"), rtol=1e-9)
    for key in ("n", "n_singletons", "df_resid", "r2", "within_r2", "absorbed", "sargan_p", "aic"):
        assert model.stats[key] == pytest.approx(expected.stats[key]), key


@pytest.mark.parametrize("formula", ["y ~ x + g | a", "y ~ x * g | b^c", "y ~ x + g | a + b^c"])
@pytest.mark.parametrize("errors", [{}, {"se": "hac", "time": "t"}, {"cluster": ["a", "b"]}])
def test_every_source_gives_the_same(formula, errors, write, small_chunks, monkeypatch):
    frame = panel(4, 500, (150, 9, 4))
    frame["g"] = np.where(frame.index > 400, "late", np.where(frame.z > 0, "u", "v"))
    frame["a"], frame["b"] = "w" + frame.a.astype(str), frame.b * 10**12
    frame.loc[::37, "x"], frame.loc[::41, "a"] = np.nan, None
    frame["x"] += 1e6 * ("*" not in formula)
    frame["t"] = frame.index[::-1]
    expected = lineal.fit(frame, formula=formula, weights="w", **errors)
    monkeypatch.setattr("lineal._rows.rows.KEPT_BYTES", 5000)
    batches = (frame[start : start + 13] for start in range(0, 500, 13))
    for data in (write(frame.to_csv(index=False)), batches):
        model = lineal.fit(data, formula=formula, weights="w", **errors)
        for key in ("estimate", "stderr"):
            np.testing.assert_allclose(column(model, key), column(expected, key), rtol=1e-9)
        np.testing.assert_allclose(
            model.effects["estimate"], expected.effects["estimate"], 1e-8, 1e-3
        )
        for key in ("n", "n_missing", "absorbed", "r2", "loglik"):
            assert model.stats[key] == pytest.approx(expected.stats[key]), key


def test_uneven_weights_do_not_slow_the_search_for_the_rank(monkeypatch):
    rng = np.random.default_rng(3)
    cells = pd.DataFrame({name: rng.integers(120, size=460) for name in "abcd"})
    frame = pd.concat([cells, cells], ignore_index=True)
    frame["x"], frame["y"] = rng.normal(size=(2, len(frame)))
    frame["w"] = 10 ** rng.uniform(-6, 6, len(frame))
    weights, sweep = [], links.Band.sweep
    monkeypatch.setattr(links.Band, "sweep", lambda *a: weights.append(a[0].weights) or sweep(*a))
    model = lineal.fit(frame, formula="y ~ x | a + b + c + d", weights="w")
    rank = np.linalg.matrix_rank(np.hstack([pd.get_dummies(cells[name]) for name in cells]) * 1.0)
    assert model.stats.df_resid == len(frame) - rank - 1
    assert weights[0] is None


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("effects", [["firm"], ["firm", "year"]], ids=" + ".join)
def test_many_dummies_are_swept_by_subtraction(effects, is_nested, monkeypatch):
    monkeypatch.setattr("lineal._steps.absorbed._SMALL_VALUES", 0)
    rng, rows = np.random.default_rng(0), 3000
    sizes = {"firm": 40, "year": 70, "kind": 110}
    frame = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in sizes.items()})
    frame["x"], frame["w"] = rng.normal(size=rows) + frame.firm, rng.uniform(0.1, 3, rows)
    frame["y"] = frame.x + np.sin(frame.kind) + frame.firm + rng.normal(size=rows)
    frame.loc[0, "firm"] = 99
    if is_nested:
        frame.loc[frame.firm == 3, "kind"] = 200
    formula = f"y ~ x + C(kind) | {' + '.join(effects)}"
    model, kept = lineal.fit(frame, formula=formula, weights="w"), frame[1:]
    terms = " + ".join(f"C({name})" for name in effects)
    merged = kept.assign(kind=kept.kind % 200)
    expected = smf.wls(f"y ~ x + C(kind) + {terms}", merged, weights=kept.w).fit()
    names = ["x", *(f"C(kind)[T.{level}]" for level in range(1, 110))]
    tidy = model.tidy().to_pandas()
    assert tidy.stderr.isna().sum() == is_nested and model.digits >= 10
    assert_allclose(tidy.estimate[:110], expected.params[names], atol=1e-10)
    assert_allclose(tidy.stderr[:110].astype(float), expected.bse[names], 1e-10)
