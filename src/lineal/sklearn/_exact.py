"""LinearRegression and Ridge."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from lineal._descent.conjugate import CG
from lineal._errors import OptionError
from lineal._fitted import ExactFit, Fitted, IterativeFit
from lineal._machine import usable_cores
from lineal._native.doubledouble import Floats
from lineal._run.options import FitOptions
from lineal._run.update import require_summary
from lineal.sklearn._base import Regressor, strengths
from lineal.sklearn._sample import Sample
from lineal.sklearn._sums import Summariser, Sums, models_of

_SOLVERS = {"auto": "auto", "cholesky": "exact", "svd": "exact", "lsqr": "cg", "sparse_cg": "cg"}
_RESULTS = ("coef_", "intercept_", "model_", "rank_", "n_iter_")


def fit_targets(sample: Sample, options: FitOptions, alphas: Floats) -> list[Fitted]:
    ridges = (alphas / sample.weight).tolist()
    if len(ridges) > 1:
        summariser = Summariser(sample, replace(options, ridge=max(ridges)))
        if summariser.solver == "exact":
            return summariser.fit(alphas.tolist())
    return [sample.fit(at, replace(options, ridge=ridge)) for at, ridge in enumerate(ridges)]


class _LeastSquares(Regressor):
    # After `partial_fit`: the rows so far, the alphas, and whether y is a vector.
    _unsolved: tuple[Sums, Floats, bool] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit from scratch. y may have a column for each of several targets."""
        options = self._options()
        sample = Sample.of(self, X, y, sample_weight)
        self._adopt(self._fit(sample, options), sample.is_vector)
        self._unsolved = None
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is the exact fit of all rows so far, solved when first used."""
        options, unsolved = self._options(), self._unsolved
        if options.solver_name == "cg":
            raise OptionError("partial_fit is exact, so it needs solver='auto' or 'cholesky'.")
        sample = Sample.of(self, X, y, sample_weight, reset=not self.__sklearn_is_fitted__())
        if not sample.weight:
            return self
        sums, is_vector = Summariser(sample, options).precise(), sample.is_vector
        earlier = self._earlier_fits() if unsolved is None else []
        designs = unsolved[0].designs if unsolved else [fit.design for fit in earlier]
        if designs and len(designs) != len(sums.designs):
            raise OptionError(f"y has {len(sums.designs)} targets, and had {len(designs)} before.")
        if designs and designs[0].intercept != options.intercept:
            raise OptionError("fit_intercept cannot change between calls of partial_fit.")
        if unsolved:
            sums, is_vector = unsolved[0] + sums, unsolved[2]
        elif earlier:
            sums = replace(sums, designs=designs, earlier=earlier)
        self._unsolved = sums, self._alphas(len(sums.designs)), is_vector
        for name in _RESULTS:
            self.__dict__.pop(name, None)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _RESULTS and self._unsolved and "model_" not in vars(self):
            sums, alphas, is_vector = self._unsolved
            self._adopt(models_of(sums.attempts(alphas.tolist())), is_vector)
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self._unsolved is not None or "coef_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _options(self) -> FitOptions:
        self._require(positive=[False], fit_intercept=[True, False])
        return FitOptions(intercept=bool(self.fit_intercept), progress=False)

    def _alphas(self, targets: int) -> Floats:
        return np.zeros(targets)

    def _fit(self, sample: Sample, options: FitOptions) -> list[Fitted]:
        return fit_targets(sample, options, self._alphas(sample.Y.shape[1]))

    def _earlier_fits(self) -> list[ExactFit]:
        models = vars(self).get("model_", [])
        listed = models if isinstance(models, list) else [models]
        return [require_summary(model._fitted, "updated") for model in listed]


class LinearRegression(_LeastSquares):
    """Least squares, with scikit-learn's parameters. `model_` has the inference table.

    Where features are dependent, `coef_` is the solution of least norm, as in scikit-learn, and
    `model_` marks the later ones as aliased.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _options(self) -> FitOptions:
        self._require(tol=[1e-6])
        jobs = self.n_jobs
        threads = max(usable_cores() + 1 + jobs, 1) if jobs is not None and jobs < 0 else jobs
        return replace(super()._options(), threads=threads)

    def _adopt(self, fits: Sequence[Fitted], is_vector: bool) -> None:
        first = fits[0]
        self.rank_ = first.rank - first.design.intercept if isinstance(first, ExactFit) else None
        super()._adopt(fits, is_vector)


class Ridge(_LeastSquares):
    """Minimises ‖y − Xw − b‖² + alpha·‖w‖², with scikit-learn's parameters."""

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _options(self) -> FitOptions:
        self._require(solver=list(_SOLVERS))
        return replace(super()._options(), solver=_SOLVERS[self.solver])

    def _alphas(self, targets: int) -> Floats:
        alphas = strengths("alpha", self.alpha)
        if len(alphas) not in (1, targets):
            raise OptionError(f"alpha has {len(alphas)} values, for {targets} targets.")
        return np.resize(alphas, targets)

    def _fit(self, sample: Sample, options: FitOptions) -> list[Fitted]:
        if not isinstance(self.tol, Real) or not float(self.tol) >= 0:
            raise OptionError(f"tol must be a number from 0 up, not {self.tol!r}.")
        most = CG.max_iterations if self.max_iter is None else self.max_iter
        conjugate, ridge = CG(min(self.tol, CG.tol), most), strengths("alpha", self.alpha).max()
        # As in scikit-learn, these two settings reach only an iterative solver.
        if conjugate != CG() and Summariser(sample, replace(options, ridge=ridge)).solver == "cg":
            options = replace(options, solver=conjugate)
        return super()._fit(sample, options)

    def _adopt(self, fits: Sequence[Fitted], is_vector: bool) -> None:
        passes = (len(fit.end.history) if isinstance(fit, IterativeFit) else 1 for fit in fits)
        self.n_iter_ = np.array([max(count, 1) for count in passes])
        super()._adopt(fits, is_vector or len(fits) == 1)
        if not is_vector and self.fit_intercept:
            self.intercept_ = np.atleast_1d(self.intercept_)
