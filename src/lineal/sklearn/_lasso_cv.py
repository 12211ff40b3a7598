"""LassoCV and ElasticNetCV."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Self, TypeAlias

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.linear_model import enet_path, lasso_path
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter

from lineal._design.objective import Objective
from lineal._engines.threads import blas_threads_for
from lineal._errors import OptionError
from lineal._native.doubledouble import Floats, Integers
from lineal._problem.problem import Problem
from lineal._solvers.solver import Solver
from lineal._solvers.validation import estimates_along, fold_errors
from lineal._spec.spec import Spec
from lineal._summary.folds import MAX_FOLDS
from lineal.sklearn._base import Regressor, bounds_for, keep_parameters, listed_strengths
from lineal.sklearn._lasso import evidence_of, objective_for, require_ratio
from lineal.sklearn._routing import Splitter, routed, router_of
from lineal.sklearn._sample import MatrixLike, TrainingSet, options_of, require_finite

_Splits: TypeAlias = Sequence[tuple[Integers, Integers]]


class ElasticNetCV(Regressor):
    """`ElasticNet` with the best `alpha` and `l1_ratio` on the splits of `cv`.

    Splits that divide the rows among them, as K folds do, take one pass over X in all.
    """

    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: ArrayLike = 0.5,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: bool | ArrayLike = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Splitter = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: int | RandomState | None = None,
        selection: str = "cyclic",
    ) -> None:
        keep_parameters(**locals())

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: object
    ) -> Self:
        """Score each pair of strengths, and fit all the rows with the best."""
        self._require(fit_intercept=[True, False], positive=[False, True])
        self._require(selection=["cyclic", "random"])
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0)).tolist()
        for ratio in ratios or [None]:
            require_ratio(ratio)
        if getattr(y, "shape", ())[1:] > (1,):
            raise OptionError(f"For multi-task outputs, use MultiTask{type(self).__name__}.")
        routes = routed(self, sample_weight, params)
        sample = TrainingSet.of(self, X, y, sample_weight)
        metadata = routes.splitter.split if routes else {}
        splits = list(check_cv(self.cv).split(sample.X, sample.Y[:, 0], **metadata))
        options = options_of(bool(self.fit_intercept)).changed(lasso=1.0)
        folds = _folds_of(splits, sample)
        shared = options if folds is None else options.changed(lasso="cv", cv_by=folds)
        data = sample.prepared(shared)
        solver = shared.method.planned(data)
        with sample.reading(), np.errstate(all="ignore"), blas_threads_for(data.design.width, 1):
            grids = self._grids(solver, data, ratios)
            searches = map(self._search, ratios, grids)
            if folds is None:
                errors = [_by_splits(solver, sample, options, splits, *one) for one in searches]
            else:
                errors = [_by_folds(solver, data, *one) for one in searches]
        best = np.unravel_index(np.mean(errors, axis=1).argmin(), grids.shape)
        self.alpha_, self.mse_path_ = grids[best], np.squeeze(np.transpose(errors, (0, 2, 1)))
        self.alphas_ = grids if len(grids) > 1 and isinstance(self.alphas, Integral) else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[best[0]]
        objective = objective_for(float(self.alpha_), ratios[best[0]], self.positive)
        if objective.is_smooth:
            data, shared = sample.prepared(options), options
        self._adopt(draft := sample.fit(data, shared, [objective]), is_vector=True)
        self.dual_gap_, self.n_iter_ = evidence_of(draft)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        return router_of(self, splitter=(check_cv(self.cv), "split"))

    def _grids(self, solver: Solver, data: Problem, ratios: Sequence[float]) -> Floats:
        """Return falling alphas for each ratio."""
        if not isinstance(self.alphas, Integral):
            alphas = np.sort(listed_strengths(self.alphas, may_be_zero=True))[::-1]
            return np.tile(alphas, (len(ratios), 1))
        is_share = isinstance(self.eps, Real) and 0 < float(self.eps) < np.inf
        if int(self.alphas) < 1 or not is_share:
            raise OptionError("alphas must be a count from 1 up, and eps a number above 0.")
        if not all(ratios):
            raise OptionError(
                "With l1_ratio=0 no alpha zeroes the slopes, so give a list of alphas."
            )
        objective = Objective(bounds=bounds_for(self.positive), searches_lasso=True)
        tops = solver.default_strengths(solver.sample(data), objective)[0] / np.array(ratios)
        return np.geomspace(tops, tops * self.eps, int(self.alphas), axis=1)

    def _search(self, ratio: float, alphas: Floats) -> tuple[Objective, Floats]:
        objective = Objective(search=(), bounds=bounds_for(self.positive))
        if not ratio:
            return objective, alphas
        return replace(objective, searches_lasso=True, l1_ratio=ratio), alphas * ratio


class LassoCV(ElasticNetCV):
    """`Lasso` with the best `alpha` on the splits of `cv`."""

    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: bool | ArrayLike = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Splitter = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: int | RandomState | None = None,
        selection: str = "cyclic",
    ) -> None:
        keep_parameters(**locals())


def _folds_of(splits: _Splits, sample: TrainingSet) -> Integers | None:
    """Return each row's fold, if each is tested once and trained on by all the other splits."""
    folds = np.full(rows := len(sample.Y), -1, np.int32)
    for number, (_, test) in enumerate(splits):
        folds[test] = number
    if not 2 <= len(splits) <= MAX_FOLDS // 10 or folds.min() < 0:
        return None
    for number, (train, _) in enumerate(splits):
        if not np.array_equal(np.bincount(train, minlength=rows), folds != number):
            return None
    is_even = sum(len(test) for _, test in splits) == rows
    return folds if is_even and np.bincount(folds, sample.weights, len(splits)).all() else None


def _by_folds(solver: Solver, data: Problem, objective: Objective, lassos: Floats) -> Floats:
    folds = sorted(solver.sample(data).by_fold(), key=lambda pair: pair[1].fold)
    return fold_errors(solver, folds, objective, lassos, data.engine).errors[..., 0]


def _by_splits(
    solver: Solver,
    sample: TrainingSet,
    options: Spec,
    splits: _Splits,
    objective: Objective,
    lassos: Floats,
) -> Floats:
    require_finite(sample.X)
    errors = []
    for train, test in splits:
        training, held = solver.sample(sample.take(train).prepared(options)), sample.take(test)
        estimates = estimates_along(solver, training, objective, lassos)
        squares = (held.Y - held.X @ estimates[1:] - estimates[0]) ** 2
        errors.append(np.average(squares, 0, held.weights if held.weight else None))
    return np.array(errors)
