"""RidgeCV."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring, make_scorer, r2_score
from sklearn.model_selection import check_cv

from lineal._design.objective import Objective
from lineal._diagnosis import Code, warn_caller
from lineal._errors import InputError, OptionError
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._solvers.leave_one_out import left_out_errors
from lineal._solvers.validation import estimates_along
from lineal._spec.spec import Spec
from lineal.sklearn._base import Regressor, listed_strengths
from lineal.sklearn._routing import routed, router_of
from lineal.sklearn._sample import TrainingSet, options_of, require_finite


class RidgeCV(Regressor):
    """Ridge with the best of `alphas`, by leave-one-out or by `cv`, as in scikit-learn."""

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Score each alpha, and fit all the rows with the best."""
        self._require(fit_intercept=[True, False], gcv_mode=[None, "auto", "svd", "eigen"])
        routes = routed(self, sample_weight, params)
        alphas = listed_strengths(self.alphas, may_be_zero=self.cv is not None)
        if self.cv is None and not alphas.all():
            raise OptionError("Leave-one-out needs alphas above 0.")
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                raise OptionError(
                    f"cv!=None and {name}=True are incompatible: it goes with cv=None."
                )
        sample = TrainingSet.of(self, X, y, sample_weight)
        sample = replace(sample, score_params=dict(routes.scorer.score)) if routes else sample
        data = sample.prepared(options := options_of(bool(self.fit_intercept)))
        # A row of scores for each target, or one for all.
        if self.cv is None:
            with sample.reading(), np.errstate(all="ignore"):
                scores = self._leave_one_out(sample, data, options, alphas)
        else:
            by_split = self._split_scores(
                sample, options, alphas, routes.splitter.split if routes else {}
            )
            scores = np.mean(list(by_split), 0, keepdims=True)
        if np.isnan(scores).all(axis=1).any():
            raise InputError("No alpha could be scored. Each fold needs at least two rows.")
        best, score = alphas[np.nanargmax(scores, axis=1)], np.nanmax(scores, axis=1)
        self.alpha_, self.best_score_ = (best, score) if len(best) > 1 else (best[0], score[0])
        targets = sample.Y.shape[1]
        ridges = (best.repeat(targets // len(best)) / sample.weight).tolist()
        self._adopt(sample.fit(data, options, list(map(Objective, ridges))), targets == 1)
        if not sample.is_vector and self.fit_intercept:
            self.intercept_ = np.atleast_1d(self.intercept_)
        return self

    def get_metadata_routing(self) -> Any:
        scorer = check_scoring(self, self.scoring)
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        return router_of(self, scorer=(scorer, "score"), splitter=(self.cv, "split"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _leave_one_out(
        self, whole: TrainingSet, data: Problem, options: Spec, alphas: Floats
    ) -> Floats:
        weights = np.ones(len(whole.Y)) if whole.weights is None else whole.weights
        used = np.flatnonzero(weights)
        sample = whole if len(used) == len(weights) else whole.take(used)
        results = (
            np.zeros((len(weights), whole.Y.shape[1], len(alphas))) if self._keeps_rows else None
        )
        squares, start = np.zeros((whole.Y.shape[1], len(alphas))), 0
        for errors in left_out_errors(
            data if sample is whole else sample.prepared(options), alphas
        ):
            rows, start = used[start : start + errors.shape[2]], start + errors.shape[2]
            weighted = errors if whole.weights is None else errors * weights[rows]
            squares += np.vecdot(weighted, errors).T
            if results is not None and self.scoring is None:
                results[rows] = errors.T**2 * weights[rows, None, None]
            elif results is not None:
                results[rows] = whole.Y[rows, :, None] - errors.T
        if results is not None and self.store_cv_results:
            self.cv_results_ = results[:, 0] if whole.is_vector else results
        if results is None or self.scoring is None:
            scores = -squares / len(weights)
            return scores if self.alpha_per_target else scores.mean(axis=0, keepdims=True)
        groups: list[Any] = list(range(len(squares)))
        if not self.alpha_per_target and len(groups) > 1:
            groups = [slice(None)]
        return np.array(
            [
                [
                    self._score(results[used, targets, at], sample, targets)
                    for at in range(len(alphas))
                ]
                for targets in groups
            ]
        )

    @property
    def _keeps_rows(self) -> bool:
        return self.store_cv_results or self.scoring is not None

    def _split_scores(
        self, sample: TrainingSet, options: Spec, alphas: Floats, params: Any
    ) -> Iterator[list[float]]:
        require_finite(sample.X)
        y = sample.Y[:, 0] if sample.is_vector else sample.Y
        targets = 0 if sample.Y.shape[1] == 1 else slice(None)
        for train, test in check_cv(self.cv).split(sample.X, y, **params):
            training, held = sample.take(train), sample.take(test)
            data, strengths = training.prepared(options), alphas / training.weight
            solver = options.changed(ridge=strengths.max()).method.planned(data)
            with training.reading(), np.errstate(all="ignore"):
                paths = [
                    estimates_along(solver, solver.sample(one), Objective(), strengths)
                    for one in data.by_target()
                ]
            yield [
                self._score((held.X @ estimates[1:] + estimates[0])[:, targets], held, targets)
                for estimates in np.transpose(paths)
            ]

    def _score(self, predicted: Floats, held: TrainingSet, targets: Any) -> float:
        scorer = check_scoring(self, "r2" if self.scoring is None else self.scoring)
        score = partial(scorer, _Known(predicted), held.X, held.Y[:, targets])
        if held.score_params is not None:
            return float(score(**held.score_params))
        if held.weights is not None:
            try:
                return float(score(sample_weight=held.weights))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
            warn_caller(
                [
                    Code.UNWEIGHTED_SCORES.saying(
                        "scoring takes no sample_weight, so the scores are not weighted."
                    )
                ]
            )
        return float(score())


class _Known(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Scorers take an estimator, not its predictions."""

    def __init__(self, predicted: Floats) -> None:
        self.predicted = predicted

    def predict(self, X: Any) -> Floats:
        return self.predicted
