"""scikit-learn's linear regressors, fitted by lineal: change the import, and a pipeline runs."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("lineal.sklearn needs scikit-learn: install lineal with its extra [sklearn].")

from lineal.sklearn._exact import LinearRegression, Ridge
from lineal.sklearn._lasso import ElasticNet, Lasso
from lineal.sklearn._lasso_cv import ElasticNetCV, LassoCV
from lineal.sklearn._ridge_cv import RidgeCV
from lineal.sklearn._robust import HuberRegressor, QuantileRegressor
from lineal.sklearn._sgd import SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
]
