import pickle
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import rational
import scipy.sparse
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import PENGUINS, column, conditioned

import lineal
from lineal._rows.rows import Rows
from lineal.sklearn import LinearRegression, Ridge, RidgeCV, SGDRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 5)) * [1, 10, 0.1, 1, 3] + [0, 100, 0, 5, 0]
Y = X @ rng.normal(size=(5, 3)) + rng.normal(size=(90, 3)) * [0.1, 3, 30]
WEIGHTS = rng.uniform(0.2, 3, 90)
ALPHAS = [0.01, 30.0, 1.0, 1000.0]
close = np.testing.assert_allclose


def expected_failures(estimator):
    kinds = ("dense", "sparse") if isinstance(estimator, SGDRegressor) else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": "stochastic" for kind in kinds}


@parametrize_with_checks(
    [LinearRegression(), Ridge(), RidgeCV(), SGDRegressor()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csc_array, pd.DataFrame])
@pytest.mark.parametrize("weights", [None, WEIGHTS, 2.0], ids=["plain", "vector", "scalar"])
@pytest.mark.parametrize("targets", [0, [0], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV"])
def test_the_same_results_and_shapes(name, intercept, targets, weights, storage):
    ours, theirs = (
        getattr(m, name)(fit_intercept=intercept) for m in (lineal.sklearn, linear_model)
    )
    ours.fit(storage(X), Y[:, targets], weights)
    theirs.fit(X, Y[:, targets], weights)
    close(ours.coef_, theirs.coef_, rtol=1e-7, strict=True)
    close(ours.intercept_, theirs.intercept_, rtol=1e-7, strict=True)
    close(ours.predict(storage(X)), theirs.predict(X), rtol=1e-7, atol=1e-7, strict=True)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_targets_share_one_pass_and_may_have_their_own_alpha(storage, path):
    with patch.object(Rows, "add_up", autospec=True, side_effect=Rows.add_up) as run:
        ours = Ridge([0, 5, 50]).fit(storage(X), Y)
    assert run.call_count == 1
    close(ours.coef_, linear_model.Ridge(np.array([0, 5, 50])).fit(X, Y).coef_, rtol=1e-9)
    close(column(ours.model_[0], "stderr"), sm.OLS(Y[:, 0], sm.add_constant(X)).fit().bse, 1e-9)


def test_hard_targets_keep_their_digits(path):
    hard = conditioned(np.random.default_rng(1), 90, 5, 1e8) + 1000
    truth = [rational.solve(hard, y).coef for y in Y.T]
    close(LinearRegression().fit(hard, Y).coef_, truth, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [4, 90])
def test_dependent_columns_get_the_least_norm(rows, intercept, path):
    dummies = np.eye(3)[np.arange(90) % 3]
    wide = np.column_stack([X, dummies, X[:, 0] * 1.8 + 32, np.full(90, 0.5)])[:rows]
    ours, theirs = (
        kind(fit_intercept=intercept).fit(wide, Y[:rows])
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    close(ours.coef_, theirs.coef_, atol=1e-7)
    close(ours.intercept_, theirs.intercept_, atol=1e-5, strict=True)


def test_names_reach_the_model():
    frame = pd.DataFrame(X, columns=["Unnamed: 0", "y", "", "b c", "x0"])
    fitted = LinearRegression().fit(frame, pd.Series(Y[:, 0], name="price"))
    assert fitted.model_.terms == list(fitted.feature_names_in_) == list(frame)
    assert "regression of price" in str(fitted.model_)
    close(fitted.model_.predict(frame.iloc[:, ::-1]), fitted.predict(frame))
    close(LinearRegression().fit(frame, Y).coef_[0], fitted.coef_)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one", "three"])
def test_partial_fit_is_exact_and_solves_only_when_asked(y, first, storage):
    far, ours = X + 1e8, Ridge(7.0)
    getattr(ours, first)(storage(far[:20]), y[:20], WEIGHTS[:20])
    with patch.object(
        lineal.Exact, "draft", autospec=True, side_effect=lineal.Exact.draft
    ) as solve:
        for rows in (slice(20, 21), slice(21, 60), slice(60, None)):
            ours = pickle.loads(
                pickle.dumps(ours.partial_fit(storage(far[rows]), y[rows], WEIGHTS[rows]))
            )
        assert not solve.called
        truth = linear_model.Ridge(7.0).fit(far - 1e8, y, WEIGHTS)
        close(ours.coef_, truth.coef_, rtol=1e-10)
        close(ours.predict(far), truth.predict(far - 1e8), atol=1e-4)
        assert solve.call_count == y.size // len(y)
    close(ours.fit(X[:9], y[:9]).coef_, linear_model.Ridge(7.0).fit(X[:9], y[:9]).coef_)


def test_a_refused_batch_loses_nothing():
    ours = LinearRegression().partial_fit(X, Y[:, 0])
    for batch in ((X * np.nan, Y[:, 0]), (X, Y), (X[:, :2], Y[:, 0])):
        with pytest.raises(ValueError, match=r"NaN|targets|features"):
            ours.partial_fit(*batch)
    close(ours.partial_fit(X, Y[:, 1], 0.0).coef_, rational.solve(X, Y[:, 0]).coef)
    assert ours.model_.to_dict()["n"] == 90


@pytest.mark.parametrize("rows", [90, 6, 4])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"alpha_per_target": True},
        {"scoring": "neg_mean_absolute_error"},
        {"scoring": "r2", "alpha_per_target": True},
    ],
    ids=str,
)
def test_leave_one_out(options, weights, rows):
    data = X[:rows], Y[:rows], None if weights is None else weights[:rows]
    ours, theirs = (
        kind(ALPHAS, store_cv_results=True, **options).fit(*data)
        for kind in (RidgeCV, linear_model.RidgeCV)
    )
    for name in ("alpha_", "best_score_", "cv_results_", "coef_"):
        close(getattr(ours, name), getattr(theirs, name), rtol=1e-6)


@pytest.mark.parametrize(
    "scoring",
    [None, "neg_mean_squared_error", "neg_median_absolute_error", lambda e, X, y: e.score(X, y)],
)
@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize(
    "cv",
    [
        4,
        KFold(3, shuffle=True, random_state=0),
        TimeSeriesSplit(3),
        ShuffleSplit(4, random_state=0),
    ],
    ids=str,
)
def test_splits(cv, scoring):
    weights = WEIGHTS * (np.arange(90) % 7 > 0)
    ours, theirs = (
        kind(ALPHAS, cv=cv, scoring=scoring).fit(X, Y, weights)
        for kind in (RidgeCV, linear_model.RidgeCV)
    )
    for name in ("alpha_", "best_score_", "coef_"):
        close(getattr(ours, name), getattr(theirs, name), rtol=1e-8)


def test_wide_sparse_input_and_cg():
    wide = scipy.sparse.random_array((60, 3000), density=0.05, rng=0, format="csr")
    for ours, theirs in [
        (Ridge(), linear_model.Ridge()),
        (Ridge(solver="sparse_cg", max_iter=500), linear_model.Ridge()),
        (RidgeCV(cv=2), linear_model.RidgeCV(cv=2)),
    ]:
        close(ours.fit(wide, Y[:60]).coef_, theirs.fit(wide.toarray(), Y[:60]).coef_, atol=1e-6)
    with pytest.warns(lineal.LinealWarning, match="not converged"):
        assert list(Ridge(solver="lsqr", max_iter=2).fit(wide, Y[:60, 0]).n_iter_) == [2]


def test_sgd_has_scikit_learns_objective_and_needs_no_scaling():
    ours = SGDRegressor(alpha=0.5, tol=1e-12, random_state=0).fit(X, Y[:, 1], sample_weight=WEIGHTS)
    close(ours.coef_, linear_model.Ridge(0.5 * 90).fit(X, Y[:, 1], WEIGHTS).coef_, atol=1e-4)


def test_a_constant_rate_takes_scikit_learns_steps():
    scaled = StandardScaler().fit_transform(X)
    settings = {"learning_rate": "constant", "eta0": 0.02, "shuffle": False, "alpha": 0.1}
    ours, theirs = SGDRegressor(**settings), linear_model.SGDRegressor(**settings)
    for rows in (slice(40), slice(40, 41), slice(41, None)):
        for estimator in (ours, theirs):
            estimator.partial_fit(scaled[rows], Y[rows, 0], WEIGHTS[rows])
    close(ours.coef_, theirs.coef_, rtol=1e-9)
    close(ours.intercept_, theirs.intercept_, rtol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (LinearRegression(positive="yes"), "positive"),
        (LinearRegression(tol=-1), "tol"),
        (Ridge(solver="newton"), "solver"),
        (Ridge(-1), "alpha"),
        (Ridge([1, 2]), "alpha"),
        (RidgeCV([0, 1]), "alphas"),
        (RidgeCV(cv=3, store_cv_results=True), "store_cv_results"),
        (SGDRegressor("huber"), "loss"),
        (SGDRegressor(penalty="l1"), "penalty"),
        (SGDRegressor(learning_rate="invscaling"), "learning_rate"),
        (SGDRegressor(eta0=1), "eta0"),
        (SGDRegressor(warm_start=True), "warm_start"),
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(estimator, name):
    with pytest.raises(lineal.InputError, match=name):
        estimator.fit(X, Y[:, 0])


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, RidgeCV, SGDRegressor])
def test_in_a_pipeline_a_search_a_clone_and_a_pickle(kind):
    birds = pd.read_csv(PENGUINS).dropna()
    columns = make_column_transformer(
        (OneHotEncoder(), ["species", "sex"]), (StandardScaler(), ["flipper_length_mm"])
    )
    pipeline = make_pipeline(columns, kind())
    grid = {f"{kind.__name__.lower()}__fit_intercept": [True, False]}
    search = GridSearchCV(clone(pipeline), grid, cv=KFold(3, shuffle=True, random_state=0))
    search = pickle.loads(pickle.dumps(search.fit(birds, birds.body_mass_g)))
    truth = sm.OLS.from_formula("body_mass_g ~ species + sex + flipper_length_mm", birds).fit()
    assert search.score(birds, birds.body_mass_g) == pytest.approx(truth.rsquared, abs=1e-3)


def test_lineal_alone_does_not_import_scikit_learn():
    code = "import sys, lineal; assert not {'sklearn', 'matplotlib', 'jinja2'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("cv", [None, 3])
def test_a_constant_target_and_a_tiny_column(cv):
    data = np.column_stack([X, X[:, 0] ** 2 * 1e-160]), np.column_stack([Y[:, 0], np.ones(90)])
    ours, theirs = (kind(ALPHAS, cv=cv).fit(*data) for kind in (RidgeCV, linear_model.RidgeCV))
    assert ours.alpha_ == theirs.alpha_
    close(ours.coef_, theirs.coef_, atol=1e-9)


def test_only_the_estimator_refuses_missing_values():
    holed = np.where(np.arange(90)[:, None] == 3, np.nan, X)
    with pytest.raises(lineal.InputError, match="contains NaN"):
        RidgeCV(cv=3).fit(holed, Y)
    assert Ridge().fit(X, Y[:, 0]).model_.update(holed, Y[:, 0]).to_dict()["n"] == 179
