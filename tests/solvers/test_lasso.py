"""Lasso, elastic net and bounds, judged by their optimality conditions and by other solvers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn.linear_model import ElasticNet
from support import conditioned, warned

import lineal
from lineal._solvers import planner
from lineal._solvers.lasso import on_columns


def problem(seed, kind="plain", rows=80, columns=12):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1))
    if kind == "sparse":
        X *= rng.random(X.shape) < 0.2
    y = X[:, :5] @ [3, -2, 1, 0.5, -0.1] + 4 + rng.standard_normal(rows)
    if kind == "duplicate":
        X[:, 5], X[:, 6], X[:, 7] = X[:, 0], -X[:, 1], X[:, 0] + X[:, 2]
    if kind == "constant":
        X[:, 5], X[:, 6] = 0.1, 0
    if kind == "offset":
        X[:, :2] += 1e8
    if kind == "scales":
        X *= np.geomspace(1e-3, 1e3, columns)
    return X, y, rng.uniform(0.1, 3, rows)


def violation(model, X, y, w, lasso, ridge=0.0, standardize=False, bounds=None, intercept=True):
    """Of the KKT conditions, for columns and a target of length 1."""
    X, y, shares = X.astype(np.longdouble), y.astype(np.longdouble), w / w.sum()
    spread = np.sqrt(shares @ (X - X[0] - shares @ (X - X[0])) ** 2)
    if intercept:
        assert shares @ (y - X @ model.coef) == pytest.approx(model.intercept, rel=1e-9)
        X, y = X - X[0] - shares @ (X - X[0]), y - shares @ y
    beta, weight = model.coef, spread if standardize else 1.0
    pull = (shares * (y - X @ beta)) @ X - ridge * weight**2 * beta
    low, high = bounds or (-np.inf, np.inf)
    assert ((low <= beta) & (beta <= high)).all()
    up = np.where(beta < high, pull - lasso * weight * np.where(beta >= 0, 1, -1), 0)
    down = np.where(beta > low, -pull - lasso * weight * np.where(beta <= 0, 1, -1), 0)
    lengths = np.sqrt(shares @ X**2 * (shares @ y**2))
    return np.max(np.maximum(up, down) / np.where(lengths > 0, lengths, 1))


@pytest.fixture(params=["sums", "dense columns", "sparse columns"])
def stored(request, monkeypatch):
    if request.param != "sums":
        monkeypatch.setattr(on_columns, "usable_memory", lambda: 0)
        monkeypatch.setattr(on_columns, "_SPARE_COLUMNS", 3)
    clear = [f.cache_clear for f in vars(planner).values() if hasattr(f, "cache_clear")]
    [f() for f in clear]
    yield sparse.csr_array if request.param == "sparse columns" else np.asarray
    [f() for f in clear]


@pytest.mark.parametrize(
    "kind", ["plain", "duplicate", "constant", "offset", "scales", "wide", "sparse"]
)
@pytest.mark.parametrize(
    "options",
    [
        {"lasso": 0.1},
        {"lasso": 1e-3},
        {"lasso": 0.05, "ridge": 0.2, "standardize": True},
        {"lasso": 0.1, "bounds": (-0.5, 1.5)},
        {"lasso": 0.0, "bounds": (0.0, np.inf)},
        {"lasso": 0.02, "ridge": 0.01, "bounds": (0.1, 2.0)},
        {"lasso": 0.1, "intercept": False},
    ],
    ids=str,
)
def test_the_optimality_conditions_hold(kind, options, stored):
    X, y, w = problem(0, kind, *(25, 60) if kind == "wide" else ())
    model = lineal.fit(stored(X), y, weights=w, **options)
    if kind == "offset" and "intercept" in options and not model.stats.converged:
        # About zero, the two columns are one to float64.
        assert "has not converged" in warned(model)
        return
    assert violation(model, X, y, w, **options) < 1e-9
    assert model.stats.converged and model.stats.duality_gap < 1e-9
    assert model.stats.lasso == options["lasso"] and model["x0"].stderr is None


@pytest.mark.parametrize("seed", range(4))
def test_it_is_no_worse_than_scikit_learn_and_has_its_zeros(seed, stored):
    X, y, w = problem(seed, rows=40, columns=30)
    model = lineal.fit(stored(X), y, weights=w, lasso=0.14, ridge=0.06)
    rival = ElasticNet(0.2, l1_ratio=0.7, tol=1e-15, max_iter=10**5).fit(X, y, w)
    loss = np.average((y - rival.predict(X)) ** 2, weights=w) / 2
    loss += 0.14 * np.abs(rival.coef_).sum() + 0.03 * rival.coef_ @ rival.coef_
    assert model.stats.loss == pytest.approx(loss, rel=1e-12)
    np.testing.assert_array_equal(model.coef == 0, rival.coef_ == 0)


def test_a_strong_lasso_and_a_constant_target_leave_the_mean(stored):
    X, y, _ = problem(0)
    for target, lasso in ((y, 1e3), (y, np.abs(X.T @ (y - y.mean())).max() / 80), (0 * y + 2, 0.1)):
        model = lineal.fit(stored(X), target, lasso=lasso)
        assert not model.coef.any() and model.intercept == pytest.approx(target.mean())
        assert model.stats.converged


@pytest.mark.parametrize("kappa", [1, 1e3, 1e6])
def test_bounds_agree_with_scipy(kappa, path):
    rng = np.random.default_rng(1)
    X = conditioned(rng, 200, 8, kappa)
    y = X @ rng.standard_normal(8) + rng.standard_normal(200) / kappa
    low, high = (
        np.array([-np.inf, 0, 0, -0.3, 0.2, -np.inf, -9, -9]),
        np.array([0, 1, np.inf, 0.3, 0.21, 9, 9, 9]),
    )
    model = lineal.fit(X, y, bounds=dict(enumerate(zip(low, high, strict=True))), intercept=False)
    expected = lsq_linear(X, y, (low, high), "bvls", tol=1e-15).x
    np.testing.assert_allclose(model.coef, expected, atol=1e-8)
    assert (
        np.isin(model.coef, [*low, *high]).sum() == np.isin(expected.round(12), [*low, *high]).sum()
    )


@pytest.fixture
def frame():
    X, y, w = problem(2, rows=300, columns=6)
    rows = pd.DataFrame(X, columns=list("abcdef")).assign(y=y, w=w, t=np.arange(300)[::-1] // 2)
    return rows.assign(g=np.where(rows.a > 0.5, "p", np.where(rows.b > 0, "q", "r")))


FORMULA = "y ~ a + b + c + d + e + f * g"


def test_updates_merges_refits_and_files_are_the_whole_fit(frame, write, tmp_path):
    options = {"lasso": 0.05, "bounds": {"b": (-1, None), "g": (0, None)}, "standardize": True}
    settings = options | {"formula": FORMULA, "weights": "w"}
    whole, first = lineal.fit(frame, **settings), lineal.fit(frame[:100], **settings)
    first.save(tmp_path / "m.json")
    assert repr(lineal.load(tmp_path / "m.json")) == repr(first)
    plain = lineal.fit(frame, formula=FORMULA, weights="w")
    for model in (
        lineal.load(tmp_path / "m.json").update(frame[100:]),
        lineal.merge([first, lineal.fit(frame[100:], **settings)]),
        lineal.fit(iter([frame[:7], frame[7:]]), **settings),
        lineal.fit(write(frame.to_csv(index=False)), **settings),
        plain.refit(**options),
    ):
        np.testing.assert_allclose(model.coef, whole.coef, rtol=1e-10, atol=0)
    assert whole["b"].estimate == -1
    assert whole.refit(lasso=0, bounds=None)["a"].p == pytest.approx(plain["a"].p)


def held_out(frame, folds, is_ordered=False, **options):
    """Each fold's scores, by fitting the others."""
    return [
        lineal.fit(frame[folds < fold if is_ordered else folds != fold], **options).score(
            frame[folds == fold], unseen="error"
        )
        for fold in np.unique(folds)[is_ordered:]
    ]


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("l1_ratio", [None, 0.5])
def test_a_search_scores_as_refitting_does(frame, is_ordered, l1_ratio, stored):
    folds, options = frame.t // 30, {"formula": FORMULA, "standardize": True}
    how = {"cv_order": "t"} if is_ordered else {"cv_by": folds.to_numpy()}
    model = lineal.fit(frame, lasso=[0.01, 0.1, 1], l1_ratio=l1_ratio, **how, **options)
    path = model.path.to_pandas().pivot(index="lasso", columns="term", values="estimate")
    for point in model.cv:
        penalties = options | {"lasso": point["lasso"], "ridge": point["lasso"] * bool(l1_ratio)}
        scores = held_out(frame, folds, is_ordered, **penalties)
        assert point["mse"] == pytest.approx(np.mean([own["mse"] for own in scores]), rel=1e-5)
        slopes = path.reindex(columns=model.terms, fill_value=0).loc[point["lasso"]]
        np.testing.assert_allclose(slopes, lineal.fit(frame, **penalties).coef, atol=1e-5)
    assert model.stats.lasso == min(model.cv, key=lambda point: point["mse"])["lasso"]


def test_the_default_path_and_the_rule_of_one_error(frame, stored, tmp_path):
    best, sparse_one = (
        lineal.fit(frame, formula=FORMULA, lasso="cv", cv_rule=r) for r in ("min", "1se")
    )
    least = min(best.cv, key=lambda point: point["mse"])
    near = [point["lasso"] for point in best.cv if point["mse"] <= least["mse"] + least["stderr"]]
    assert len(best.cv) == 100 and sparse_one.stats.lasso == max(near) > best.stats.lasso
    sizes = best.path.to_pandas().groupby("lasso").estimate.apply(np.count_nonzero)
    assert sizes.iloc[-1] == 0 < sizes.iloc[-2]
    sparse_one.save(tmp_path / "m.json")
    loaded = lineal.load(tmp_path / "m.json")
    assert (repr(loaded), loaded.path.to_dicts()) == (repr(sparse_one), sparse_one.path.to_dicts())
    assert len(loaded.plot("path").axes[0].lines) > 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 0.1},
        {"ridge": 0.1, "solver": "cg"},
        {"lasso": 0.1},
        {"bounds": (0, 1)},
        {"lasso": [0.01, 0.3]},
    ],
    ids=str,
)
def test_cross_validation_is_refitting_each_fold(frame, options):
    frame = frame.assign(k=np.array(list("zyxw"))[frame.t % 4], twin=frame.a * 2)
    options = options | {"formula": f"{FORMULA} + twin", "weights": "w"}
    *found, whole = lineal.cross_validate(frame, cv_by="k", **options).to_dicts()
    nested = {"cv_by": "k"} if isinstance(options.get("lasso"), list) else {}
    for fold, expected in zip("wxyz", held_out(frame, frame.k, **options, **nested), strict=True):
        del expected["mae"], expected["n_unseen"]
        own = next(row for row in found if row["fold"] == fold)
        assert {key: own[key] for key in expected} == pytest.approx(expected, 1e-6)
    mse = np.average(
        [row["mse"] for row in found],
        weights=frame.w.groupby(frame.k).sum()[[r["fold"] for r in found]],
    )
    assert (whole["fold"], whole["n"], whole["mse"]) == ("all", 300, pytest.approx(mse))
    assert whole["r2"] == pytest.approx(1 - mse / np.cov(frame.y, aweights=frame.w, ddof=0))


@pytest.mark.parametrize("options", [{"weights": "w"}, {"ridge": 0.3}, {"lasso": 0.1}], ids=str)
def test_leaving_out_each_row(frame, options):
    frame, options = frame[:25], options | {"formula": "y ~ a + b + c"}
    errors = [own["mse"] for own in held_out(frame, np.arange(25), **options)]
    table = lineal.cross_validate(iter([frame]), folds="loo", **options)
    np.testing.assert_allclose(sorted(table["mse"][:-1]), sorted(errors), rtol=1e-8)
    assert table["mse"][-1] == pytest.approx(
        np.average(errors, weights=frame.get(options.get("weights")))
    )


def test_many_levels_go_to_the_columns():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.integers(5000, size=12000).astype(str), "x": rng.random(12000)})
    rows["y"] = rows.x + (rows.g == rows.g[0]) * 50 + rng.standard_normal(12000)
    model = lineal.fit(rows, "y", categorical="g", lasso=1e-3)
    assert model.stats.converged and model[f"g[{rows.g[0]}]"].estimate > 30
    with pytest.raises(lineal.LinealError, match="keeps no summary"):
        model.update(rows)
    assert not warned(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lasso": -1}, "lasso must be a finite number from 0 up"),
        ({"bounds": (1, 0)}, "bounds are crossed"),
        ({"bounds": {"nope": (0, 1)}}, 'no slope "nope" to bound'),
        ({"bounds": 0}, "two numbers or None"),
        ({"lasso": "cv", "folds": 400}, r"more folds \(400\) than rows to fit \(300\)"),
        ({"lasso": "cv", "ridge": "cv"}, "one penalty is searched"),
        ({"lasso": 1, "l1_ratio": 0.5}, "give both"),
        ({"lasso": "cv", "l1_ratio": 0}, "above 0"),
        ({"lasso": 1, "se": "hc1"}, "does not go with lasso"),
        ({"lasso": 1, "solver": "sgd"}, "lasso does not go with SGD"),
        ({"solver": "cd"}, "is for lasso"),
        ({"cv_rule": "1se"}, "cv_rule= goes with"),
    ],
)
def test_refusals(frame, options, message):
    with pytest.raises(lineal.InputError, match=message):
        lineal.fit(frame, formula=FORMULA, **options)
