"""The options of a fit, checked against each other."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from lineal._design.design import WeightKind
from lineal._errors import OptionError, require_choice
from lineal._solvers.cg import CG
from lineal._solvers.ladder import Exact
from lineal._solvers.sgd import SGD
from lineal._solvers.validation import Search
from lineal._summary.stack import MAX_FOLDS
from lineal._summary.system import Penalty

_SOLVER_NAMES = {Exact: "exact", CG: "cg", SGD: "sgd"}


@dataclass(frozen=True)
class FitOptions:
    features: Any = None
    formula: str | None = None
    categorical: Any = ()
    weights: Any = None
    weight_kind: WeightKind = "precision"
    intercept: bool = True
    ridge: Any = 0.0
    standardize: bool = False
    folds: int = 5
    cv_by: Any = None
    solver: str | Exact | CG | SGD = "auto"
    se: str = "auto"
    cluster: Any = None
    seed: int = 0
    validation: Any = None
    missing: str = "drop"
    client: Any = None
    threads: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        require_choice("se", self.se, ("auto", "classical", "hc0", "hc1", "hc2", "hc3", "none"))
        require_choice("missing", self.missing, ("drop", "error"))
        require_choice("solver", self.solver_name, ("auto", "exact", "cg", "sgd"))
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise OptionError(f"seed must be a whole number from 0 up, not {self.seed!r}.")
        if self.validation is not None and not self.descent:
            raise OptionError("validation goes with the SGD solver, which stops early on it.")
        if self.client is not None and not hasattr(self.client, "submit"):
            raise OptionError("client must be a distributed.Client, as Client(address) gives.")
        if self.client is not None and self.descent:
            raise OptionError("SGD steps one after another, so it does not run on a cluster.")
        self._check_ridge()
        if self.solver_name in ("cg", "sgd") and self.errors_wish == "wanted":
            name = self.solver_name.upper()
            raise OptionError(
                f"{name} gives no standard errors: se and cluster need the exact solver."
            )
        if self.cluster is not None and self.se not in ("auto", "hc1"):
            raise OptionError(f"se={self.se!r} does not go with cluster, whose errors are HC1's.")
        if self.has_ridge and self.errors_wish == "wanted":
            asked = "cluster" if self.cluster is not None else f"se={self.se!r}"
            raise OptionError(f"{asked} does not go with ridge, whose slopes are biased.")
        if self.weight_kind == "frequency" and self.weights is None:
            raise OptionError("weight_kind is 'frequency', but no weights were given.")

    def _check_ridge(self) -> None:
        if not self.search and not (
            isinstance(self.ridge, Real) and 0 <= float(self.ridge) < math.inf
        ):
            raise OptionError(
                f"ridge must be a finite number from 0 up, 'cv', or a list of positive numbers to "
                f"cross-validate, not {self.ridge!r}."
            )
        if not isinstance(self.folds, Integral) or not 2 <= self.folds <= MAX_FOLDS:
            raise OptionError(f"folds must be from 2 to {MAX_FOLDS:,}, not {self.folds!r}.")
        is_dealt = self.folds != FitOptions.folds
        if not self.search and (is_dealt or self.cv_by is not None):
            raise OptionError("folds and cv_by go with ridge='cv'.")
        if is_dealt and self.cv_by is not None:
            raise OptionError("cv_by makes a fold of each of its values, so give no folds.")
        if self.search and self.descent:
            raise OptionError(
                "SGD does not cross-validate ridge. Use lineal tune, or another solver."
            )

    @property
    def are_plain(self) -> bool:
        """Whether they ask for nothing but least squares with classical errors."""
        named = self.features, self.formula, self.weights, self.cluster, self.client
        if any(option is not None for option in named) or self.has_ridge or self.standardize:
            return False
        is_usual = self.se in ("auto", "classical") and self.solver in ("auto", "exact")
        is_quiet = not self.progress and (
            self.threads is None or (type(self.threads) is int and self.threads > 0)
        )
        has_none = isinstance(self.categorical, tuple) and not self.categorical
        return is_usual and is_quiet and has_none and bool(self.intercept)

    @property
    def solver_name(self) -> Any:
        return _SOLVER_NAMES.get(type(self.solver), self.solver)

    @property
    def descent(self) -> SGD | None:
        if isinstance(self.solver, SGD):
            return self.solver
        return SGD() if self.solver == "sgd" else None

    @property
    def exact(self) -> Exact:
        return self.solver if isinstance(self.solver, Exact) else Exact()

    @cached_property
    def search(self) -> Search | None:
        if isinstance(self.ridge, str):
            return Search(None) if self.ridge == "cv" else None
        is_list = isinstance(self.ridge, Collection) and getattr(self.ridge, "ndim", 1) == 1
        listed = list(self.ridge) if is_list else []
        is_sound = all(isinstance(value, Real) and 0 < float(value) < math.inf for value in listed)
        return Search(tuple(sorted(set(map(float, listed))))) if listed and is_sound else None

    @property
    def has_ridge(self) -> bool:
        return bool(self.search or self.ridge)

    @property
    def penalty(self) -> Penalty:
        """Of no strength yet, if that is to be searched."""
        return Penalty(0.0 if self.search else float(self.ridge), bool(self.standardize))

    @property
    def errors_wish(self) -> str:
        is_wanted = self.cluster is not None or self.se not in ("auto", "none")
        return "wanted" if is_wanted else self.se

    @property
    def standard_errors(self) -> str:
        """Of an exact fit."""
        if self.cluster is not None:
            return "cluster"
        return self.se if self.se != "auto" else "none" if self.has_ridge else "classical"

    @property
    def is_robust(self) -> bool:
        return self.standard_errors not in ("classical", "none")
