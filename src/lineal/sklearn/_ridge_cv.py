"""RidgeCV."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring, make_scorer, r2_score
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter

from lineal._design.objective import Objective
from lineal._diagnosis import Code, warn_caller
from lineal._errors import InputError, OptionError
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._solvers.leave_one_out import left_out_errors
from lineal._solvers.validation import estimates_along
from lineal._spec.spec import Spec
from lineal.sklearn._base import Regressor, keep_parameters, listed_strengths
from lineal.sklearn._routing import Splitter, routed, router_of
from lineal.sklearn._sample import MatrixLike, TrainingSet, options_of, require_finite


class RidgeCV(Regressor):
    """Ridge with the best of `alphas`, by leave-one-out or by `cv`, as in scikit-learn."""

    _takes_many_targets = True

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | Callable[..., float] | None = None,
        cv: Splitter = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        keep_parameters(**locals())

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: object
    ) -> Self:
        """Score each alpha, and fit all the rows with the best."""
        self._require(fit_intercept=[True, False], gcv_mode=[None, "auto", "svd", "eigen"])
        routes = routed(self, sample_weight, params)
        alphas = listed_strengths(self.alphas, may_be_zero=self.cv is not None)
        if self.cv is None and not alphas.all():
            raise OptionError("Leave-one-out needs alphas above 0.")
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                clash = f"cv!=None and {name}=True are incompatible"
                raise OptionError(f"{clash}: it goes with cv=None.")
        sample = TrainingSet.of(self, X, y, sample_weight)
        sample = replace(sample, score_params=dict(routes.scorer.score)) if routes else sample
        data = sample.prepared(options := options_of(bool(self.fit_intercept)))
        # A row of scores for each target, or one for all.
        if self.cv is None:
            with sample.reading(), np.errstate(all="ignore"):
                scores = self._leave_one_out(sample, data, options, alphas)
        else:
            metadata = routes.splitter.split if routes else {}
            by_split = self._split_scores(sample, options, alphas, metadata)
            scores = np.mean(list(by_split), 0, keepdims=True)
        if np.isnan(scores).all(axis=1).any():
            raise InputError("No alpha could be scored. Each fold needs at least two rows.")
        best, score = alphas[np.nanargmax(scores, axis=1)], np.nanmax(scores, axis=1)
        self.alpha_, self.best_score_ = (best, score) if len(best) > 1 else (best[0], score[0])
        ridges = (best.repeat(sample.Y.shape[1] // len(best)) / sample.weight).tolist()
        self._adopt(sample.fit(data, options, list(map(Objective, ridges))), sample.is_vector)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        scorer = check_scoring(self, self.scoring)
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        return router_of(self, scorer=(scorer, "score"), splitter=(self.cv, "split"))

    def _leave_one_out(
        self, whole: TrainingSet, data: Problem, options: Spec, alphas: Floats
    ) -> Floats:
        weights = np.ones(len(whole.Y)) if whole.weights is None else whole.weights
        used = np.flatnonzero(weights)
        sample = whole if len(used) == len(weights) else whole.take(used)
        shape = whole.Y.shape[1], len(alphas)
        keeps_rows = self.store_cv_results or self.scoring is not None
        results = np.zeros((len(weights), *shape)) if keeps_rows else None
        squares, start = np.zeros(shape), 0
        data = data if sample is whole else sample.prepared(options)
        for errors in left_out_errors(data, alphas):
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
        is_pooled = not self.alpha_per_target and len(squares) > 1
        groups: list[int | slice] = [slice(None)] if is_pooled else list(range(len(squares)))
        predictions = np.moveaxis(results[used], 2, 0)
        return np.array([[self._score(p[:, k], sample, k) for p in predictions] for k in groups])

    def _split_scores(
        self, sample: TrainingSet, options: Spec, alphas: Floats, params: dict[str, object]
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

    def _score(self, predicted: Floats, held: TrainingSet, targets: int | slice) -> float:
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
            doubt = "scoring takes no sample_weight, so the scores are not weighted."
            warn_caller([Code.UNWEIGHTED_SCORES.saying(doubt)])
        return float(score())


class _Known(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator that returns fixed predictions, since scorers take an estimator."""

    def __init__(self, predicted: Floats) -> None:
        self.predicted = predicted

    def predict(self, X: object) -> Floats:
        return self.predicted
