"""What the estimators share."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from lineal._design.coding import Coding
from lineal._design.objective import Bound
from lineal._diagnosis import Code, Diagnosis, warn_caller
from lineal._errors import OptionError
from lineal._fitted import Fit
from lineal._model import Model
from lineal._native.doubledouble import Floats
from lineal._solvers.draft import Draft
from lineal.sklearn._least_norm import least_norm
from lineal.sklearn._sample import as_plain, require_finite


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    coef_: Floats
    intercept_: Any
    model_: Any

    def predict(self, X: Any) -> Floats:
        """One value for each row of X, or a column of them for each target."""
        check_is_fitted(self)
        X = validate_data(
            self, as_plain(X), reset=False, accept_sparse=["csr", "csc"], ensure_all_finite=False
        )
        with np.errstate(all="ignore"):
            predicted: Floats = X @ self.coef_.T
            predicted += self.intercept_
            if not np.isfinite(predicted.sum()):
                require_finite(X)
        return predicted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _adopt(self, draft: Draft, is_vector: bool, estimates: Floats | None = None) -> None:
        """`estimates` are those of least norm, if the caller has them."""
        draft, first = draft.then(_dropping_missing), int(draft.coding.design.intercept)
        models = [Model(draft, at) for at in range(len(draft.estimates))]
        if estimates is None and draft.has_aliased:
            estimates = np.array([least_norm(model._fitted) for model in models])
        estimates = draft.estimates if estimates is None else estimates
        coef, intercept = estimates[:, first:].copy(), estimates[:, 0].copy()
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if is_vector else (coef, intercept)
        if not first:
            self.intercept_ = 0.0
        self.model_ = models[0] if is_vector else models
        warn_caller(map(_explained, dict.fromkeys(chain(*draft.diagnoses))), depth=3)

    def _require(self, **supported: Sequence[Any]) -> None:
        """Refuse, by name, a parameter whose value is none of those supported."""
        for name, values in supported.items():
            if (value := getattr(self, name)) not in values:
                raise OptionError(
                    f"lineal's {type(self).__name__} does not support {name}={value!r}, only "
                    f"{' or '.join(map(repr, values))}."
                )


def _dropping_missing(fitted: Fit) -> Fit:
    """Refusing missing values is the estimator's rule, and none of its `model_`."""
    coding = Coding(replace(fitted.design, missing="drop"), fitted.tally)
    return replace(fitted, coding=coding)


def _explained(diagnosis: Diagnosis) -> Diagnosis:
    if diagnosis.code is not Code.ALIASED:
        return diagnosis
    return Code.ALIASED.saying(diagnosis.message + " That is in model_; coef_ has the least norm.")


def strengths(name: str, given: Any) -> Floats:
    if isinstance(given, float) and 0 <= given < math.inf:
        return np.array([given])
    try:
        values = np.atleast_1d(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise OptionError(f"{name} takes finite numbers from 0 up, not {given!r}.")
    return values


def bounds_for(positive: Any) -> tuple[Bound, ...]:
    return (Bound(None, 0.0, None),) if positive else ()


def listed_strengths(given: Any, may_be_zero: bool) -> Floats:
    """A wrong one is named by its place, in scikit-learn's words."""
    for at, value in enumerate(given) if isinstance(given, list | tuple) else ():
        try:
            check_scalar(
                value,
                f"alphas[{at}]",
                Real,
                min_val=0.0,
                include_boundaries="left" if may_be_zero else "neither",
            )
        except ValueError as error:
            raise OptionError(str(error)) from None
    return strengths("alphas", given)
