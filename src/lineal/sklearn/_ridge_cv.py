"""RidgeCV."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from lineal._errors import InputError, OptionError, warn_caller
from lineal._fitted import Fitted
from lineal._native.doubledouble import Floats
from lineal._run.options import FitOptions
from lineal.sklearn._base import Regressor, strengths
from lineal.sklearn._exact import fit_targets
from lineal.sklearn._leave_one_out import left_out_errors
from lineal.sklearn._sample import Sample
from lineal.sklearn._sums import Summariser, models_of, pooled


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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score each alpha, and fit all the rows with the best."""
        self._require(fit_intercept=[True, False], gcv_mode=[None, "auto"])
        alphas = strengths("alphas", self.alphas)
        if self.cv is None and not alphas.all():
            raise OptionError("Leave-one-out needs alphas above 0.")
        if self.cv is not None and (self.store_cv_results or self.alpha_per_target):
            raise OptionError("store_cv_results and alpha_per_target go with cv=None.")
        sample = Sample.of(self, X, y, sample_weight)
        options = FitOptions(intercept=bool(self.fit_intercept), progress=False)
        # A row of scores for each target, or one for all.
        if self.cv is None:
            with np.errstate(all="ignore"):
                scores = self._leave_one_out(sample, alphas)
        else:
            scores = np.mean(list(self._split_scores(sample, options, alphas)), 0, keepdims=True)
        if np.isnan(scores).all(axis=1).any():
            raise InputError("No alpha could be scored. Each fold needs at least two rows.")
        best, score = alphas[np.nanargmax(scores, axis=1)], np.nanmax(scores, axis=1)
        self.alpha_, self.best_score_ = (best, score) if len(best) > 1 else (best[0], score[0])
        targets = sample.Y.shape[1]
        self._adopt(fit_targets(sample, options, np.resize(best, targets)), targets == 1)
        if not sample.is_vector and self.fit_intercept:
            self.intercept_ = np.atleast_1d(self.intercept_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _leave_one_out(self, whole: Sample, alphas: Floats) -> Floats:
        weights = np.ones(len(whole.Y)) if whole.weights is None else whole.weights
        used = np.flatnonzero(weights)
        sample = whole if len(used) == len(weights) else whole.take(used)
        results = (
            np.zeros((len(weights), whole.Y.shape[1], len(alphas))) if self._keeps_rows else None
        )
        squares, start = np.zeros((whole.Y.shape[1], len(alphas))), 0
        for errors in left_out_errors(sample, alphas, bool(self.fit_intercept)):
            rows, start = used[start : start + len(errors)], start + len(errors)
            weighted = errors**2 * weights[rows, None, None]
            squares += weighted.sum(axis=0)
            if results is not None:
                results[rows] = (
                    weighted if self.scoring is None else whole.Y[rows, :, None] - errors
                )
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
        self, sample: Sample, options: FitOptions, alphas: Floats
    ) -> Iterator[list[float]]:
        y = sample.Y[:, 0] if sample.is_vector else sample.Y
        splits = list(check_cv(self.cv).split(sample.X, y))
        targets = 0 if sample.Y.shape[1] == 1 else slice(None)
        for (_, test), paths in zip(splits, _paths(sample, options, alphas, splits), strict=True):
            held, scores = sample.take(test), []
            for fits in paths:
                slopes = np.transpose([fit.slopes for fit in fits])
                predicted = held.X @ slopes + [fit.intercept for fit in fits]
                scores.append(self._score(predicted[:, targets], held, targets))
            yield scores

    def _score(self, predicted: Floats, held: Sample, targets: Any) -> float:
        scorer = check_scoring(self, self.scoring)
        score = partial(scorer, _Known(predicted), held.X, held.Y[:, targets])
        if held.weights is not None:
            try:
                return float(score(sample_weight=held.weights))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
            warn_caller(["scoring takes no sample_weight, so the scores are not weighted."])
        return float(score())


class _Known(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Scorers take an estimator, not its predictions."""

    def __init__(self, predicted: Floats) -> None:
        self.predicted = predicted

    def predict(self, X: Any) -> Floats:
        return self.predicted


def _paths(
    sample: Sample, options: FitOptions, alphas: Floats, splits: list[Any]
) -> Iterator[Iterator[list[Fitted]]]:
    """For each split, the fits of its training rows with each alpha."""
    by_target = np.outer(alphas, np.ones(sample.Y.shape[1]))
    if Summariser(sample, replace(options, ridge=alphas.max())).solver != "exact":
        for train, _ in splits:
            rows = sample.take(train)
            yield (fit_targets(rows, options, alpha) for alpha in by_target)
        return
    # Rows that lie in the same splits share a summary, so each is read once.
    groups = np.zeros(len(sample.Y), np.intp)
    counts = [np.bincount(train, minlength=len(groups)) for train, _ in splits]
    if sample.weights is not None:
        counts = [count * (sample.weights > 0) for count in counts]
    for count in counts:
        groups = np.unique(groups * (count.max() + 1) + count, return_inverse=True)[1]
    if groups.max() > len(splits):
        parts = ([Summariser(sample.take(train), options).precise()] for train, _ in splits)
    else:
        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        members = [rows for rows in members if any(count[rows[0]] for count in counts)]
        sums = {rows[0]: Summariser(sample.take(rows), options).precise() for rows in members}
        parts = ([sums[row] for row in sums for _ in range(count[row])] for count in counts)
    for part in parts:
        total = pooled(part)
        yield (models_of(total.attempts(alpha.tolist())) for alpha in by_target)
