"""The lasso's estimators, and what all of them share, beside scikit-learn's."""

import warnings

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

import lineal.sklearn

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 8)) + RNG.standard_normal((60, 1))
Y, W = X[:, :3] @ [2, -1, 0.5] + RNG.standard_normal(60), RNG.uniform(0.5, 2, 60)
TIGHT = {"tol": 1e-14, "max_iter": 10**5}


def both(name, *data, **settings):
    return (getattr(own, name)(**settings).fit(*data) for own in (lineal.sklearn, linear_model))


@pytest.mark.parametrize("name", ["Lasso", "ElasticNetCV"])
def test_scikit_learns_own_checks(name):
    settings = {"alphas": 5} if name.endswith("CV") else {}
    check_estimator(getattr(lineal.sklearn, name)(**settings), on_skip=None)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Lasso", {"alpha": 0.1}),
        ("ElasticNet", {"alpha": 0.2, "positive": True, "fit_intercept": False}),
        ("LassoCV", {"alphas": 20}),
        ("LassoCV", {"alphas": 20, "cv": TimeSeriesSplit(3), "positive": True}),
        ("ElasticNetCV", {"alphas": 10, "l1_ratio": [0.3, 1.0], "cv": 3}),
    ],
    ids=str,
)
def test_they_give_scikit_learns_answer(name, settings, stored):
    own, rival = both(name, stored(X), Y, W, **settings, **TIGHT)
    for key in {"coef_", "intercept_", "alpha_", "alphas_", "mse_path_", "l1_ratio_"} & vars(
        rival
    ).keys():
        np.testing.assert_allclose(getattr(own, key), getattr(rival, key), 1e-8, 1e-10, err_msg=key)


def test_positive_slopes_and_several_targets():
    for name, settings in (("LinearRegression", {}), ("Ridge", {"tol": 1e-14}), ("Lasso", TIGHT)):
        own, rival = both(name, X, np.c_[Y, -Y], positive=True, **settings)
        np.testing.assert_allclose(own.coef_, rival.coef_, atol=1e-6)
    own = lineal.sklearn.Lasso(0.1).partial_fit(X[:9], Y[:9]).partial_fit(X[9:], Y[9:])
    np.testing.assert_allclose(own.coef_, linear_model.Lasso(0.1, **TIGHT).fit(X, Y).coef_)


def test_hints_and_attributes():
    own, rival = both("Ridge", X, Y, solver="saga", random_state=0, **TIGHT)
    assert own.solver_ == "saga" and own.coef_ == pytest.approx(rival.coef_)
    own, rival = both("LinearRegression", X, Y, W, tol=1e-9)
    np.testing.assert_allclose(own.singular_, rival.singular_)


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_groups_and_weights_are_routed(name):
    with sklearn.config_context(enable_metadata_routing=True):
        own, rival = (
            getattr(module, name)(alphas=[0.01, 0.3, 30], cv=GroupKFold(3))
            .set_fit_request(sample_weight=True)
            .fit(X, Y, groups=np.arange(60) % 7)
            for module in (lineal.sklearn, linear_model)
        )
    assert own.alpha_ == rival.alpha_


def test_each_fit_of_a_search_warns_of_float32():
    rows = np.random.default_rng(0).standard_normal((200, 10)) @ RNG.standard_normal((10, 40))
    rows, target = rows.astype(np.float32), np.sin(np.arange(200))
    for _ in range(2):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            GridSearchCV(lineal.sklearn.LinearRegression(), {"copy_X": [True, False]}).fit(
                rows, target
            )
        assert sum("Add a small ridge" in str(one.message) for one in said) == 2 * 5 + 1
