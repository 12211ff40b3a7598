"""The options of a fit, checked against each other."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from lineal._cached import cached_property
from lineal._design.design import WeightKind
from lineal._design.objective import Objective
from lineal._errors import OptionError, require_choice
from lineal._solvers.planner import able_solvers
from lineal._solvers.registry import NAMES
from lineal._solvers.sgd import SGD
from lineal._solvers.solver import Shape, Solver
from lineal._sources.scan import Scan
from lineal._spec.penalties import objective_of
from lineal._summary.folds import MAX_FOLDS

_OF_SGD = ("learning_rate", "batch_size", "epochs", "shuffle", "init", "plain", "tol")
# What other tools call an option.
_HABITS = {
    "alpha": "The penalties are ridge= and lasso=, on the mean squared error: for the alpha of "
    "scikit-learn's Ridge, give ridge=alpha / n, and for that of its Lasso, lasso=alpha.",
    "positive": "Write bounds=(0, None).",
    "cv": "Write folds=.",
    **dict.fromkeys(("by", "groupby"), "For a model of each group, call lineal.fit_by(..., by=)."),
    "window": "For a moving window, call lineal.rolling(..., window=).",
    **{name: f"Write solver=lineal.SGD({name}=...)." for name in _OF_SGD},
    **dict.fromkeys(("lr", "eta0"), "Write solver=lineal.SGD(learning_rate=...)."),
    **dict.fromkeys(("max_iter", "max_iterations"), "Write solver=lineal.CG(max_iterations=...)."),
    "precision": "Write solver=lineal.Exact(precision=...).",
    **dict.fromkeys(("cov_type", "vcov", "robust"), 'Write se=, as in se="hc1", or cluster=.'),
    **{
        field.name: f"Give lineal.scan(path, {field.name}=...) as the data."
        for field in fields(Scan)
    },
    "sep": "Give lineal.scan(path, separator=...) as the data.",
    "fit_intercept": "Write intercept=.",
    "sample_weight": "Write weights=.",
    "random_state": "Write seed=.",
    "n_jobs": "Write threads=.",
    "maxlags": "Write lags=.",
    "X": "Write data=.",
    "y": "Write target=.",
}


class UnknownOptionError(OptionError, TypeError):
    """A TypeError too, as Python's own refusal would be."""


def require_known(function: str, options: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(set(options).difference(known)):
        from difflib import get_close_matches

        nearest = "".join(f"Did you mean {one}=?" for one in get_close_matches(name, known, 1))
        advice = _HABITS.get(name) or nearest or f"It has {', '.join(known)}."
        raise UnknownOptionError(f"{function} has no option {name!r}. {advice}")


def refuse(refused: Mapping[str, object], beside: str) -> None:
    """The first of those options that was given."""
    if option := next(filter(refused.get, refused), None):
        raise OptionError(f"{option} does not go with {beside}.")


@dataclass(frozen=True)
class FitOptions:
    features: Any = None
    formula: str | None = None
    categorical: Any = ()
    weights: Any = None
    weight_kind: WeightKind = "precision"
    intercept: bool = True
    ridge: Any = 0.0
    lasso: Any = 0.0
    l1_ratio: float | None = None
    bounds: Any = None
    standardize: bool = False
    folds: int = 5
    cv_by: Any = None
    cv_order: Any = None
    cv_rule: str = "min"
    cv_targets: str = "each"
    solver: str | Solver = "auto"
    se: str = "auto"
    lags: int | None = None
    cluster: Any = None
    absorb: Any = None
    level_order: str = "sorted"
    seed: int = 0
    validation: Any = None
    missing: str = "drop"
    client: Any = None
    threads: int | None = None
    progress: bool | None = None
    # No options of `fit`: whether the caller will pass over the rows again, and score on folds.
    keeps_rows: bool = False
    validates: bool = False
    # Nor are these: the columns that make groups, and the one along which windows move.
    by: Any = None
    on: Any = None

    def __post_init__(self) -> None:
        # A generator can be read only once.
        for name in ("features", "categorical", "absorb", "by"):
            if isinstance(columns := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(columns))
        if isinstance(self.cluster, list | tuple) and not self.cluster:
            object.__setattr__(self, "cluster", None)
        require_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        self._check_errors()
        require_choice("level_order", self.level_order, ("sorted", "declared"))
        require_choice("missing", self.missing, ("drop", "error", "impute"))
        require_choice("cv_rule", self.cv_rule, ("min", "1se"))
        if not isinstance(self.solver, Solver):
            require_choice("solver", self.solver, ("auto", *NAMES))
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise OptionError(f"seed must be a whole number from 0 up, not {self.seed!r}.")
        if self.client is not None and not hasattr(self.client, "submit"):
            raise OptionError("client must be a distributed.Client, as Client(address) gives.")
        self._check_folds()
        if self.cluster is not None and self.se not in ("auto", "hc1"):
            raise OptionError(f"se={self.se!r} does not go with cluster, whose errors are HC1's.")
        if not self.objective.is_unpenalised and self.shape.errors == "wanted":
            asked = "cluster" if self.cluster is not None else f"se={self.se!r}"
            name = self.objective.penalty_name
            raise OptionError(f"{asked} does not go with {name}, whose slopes are biased.")
        able_solvers(self.solver, self.objective, self.shape)
        if self.weight_kind == "frequency" and self.weights is None:
            raise OptionError("weight_kind is 'frequency', but no weights were given.")

    def _check_errors(self) -> None:
        if isinstance(self.se, str):
            object.__setattr__(self, "se", self.se.lower())
        require_choice(
            "se", self.se, ("auto", "classical", "hc0", "hc1", "hc2", "hc3", "hac", "none")
        )
        if self.lags is not None and self.se != "hac":
            raise OptionError("--lags goes with --se hac.")
        if self.lags is not None and (not isinstance(self.lags, Integral) or self.lags < 0):
            raise OptionError(f"lags must be a whole number from 0 up, not {self.lags!r}.")
        if self.se == "hac" and self.weight_kind == "frequency":
            raise OptionError("--se hac does not go with frequency weights: copies have no order.")

    def require_fit_for(self, structure: str) -> None:
        """Refuse what does not go with absorbed effects or instruments."""
        name = getattr(self.solver, "name", self.solver)
        refused = {
            f"--solver {name}": name not in ("auto", "exact"),
            self.objective.penalty_name: not self.objective.is_unpenalised,
            "cross-validation": self.validates,
            "--missing impute": self.missing == "impute",
            f"--se {self.se}": self.se in ("hc2", "hc3"),
        }
        refuse(refused, structure)

    def _check_folds(self) -> None:
        if not isinstance(self.folds, Integral) or not 2 <= self.folds <= MAX_FOLDS:
            raise OptionError(
                f"folds must be from 2 to {MAX_FOLDS:,}, not {self.folds!r}. "
                'In measuring the held-out error, it may also be "loo".'
            )
        is_dealt, has_column = self.folds != FitOptions.folds, self.cv_by is not None
        if not self.has_folds and (is_dealt or has_column or self.cv_order is not None):
            raise OptionError("--folds, --cv-by and --cv-order go with --ridge cv or --lasso cv.")
        if self.cv_rule != "min" and self.objective.search is None:
            raise OptionError("--cv-rule goes with --ridge cv or --lasso cv.")
        require_choice("cv_targets", self.cv_targets, ("each", "all"))
        if self.cv_targets == "all" and (
            self.objective.search is None or not self.objective.is_smooth
        ):
            raise OptionError("--cv-targets all goes with --ridge cv, without a lasso or bounds.")
        if has_column and (is_dealt or self.cv_order is not None):
            other = "folds" if is_dealt else "cv_order"
            raise OptionError(f"cv_by makes a fold of each of its values, so give no {other}.")

    @property
    def has_folds(self) -> bool:
        return self.validates or self.objective.search is not None

    @cached_property
    def objective(self) -> Objective:
        given = self.ridge, self.lasso, self.l1_ratio, self.bounds
        return objective_of(*given, bool(self.standardize), self.cv_rule)

    @cached_property
    def shape(self) -> Shape:
        """What the options alone say of it."""
        wants_errors = self.cluster is not None or self.se not in ("auto", "none")
        return Shape(
            folds=int(self.folds) * self.has_folds,
            refills_folds=self.has_folds and self.missing == "impute",
            is_precise=getattr(self.solver, "precision", None) == "high",
            has_client=self.client is not None,
            has_held_out=self.validation is not None,
            errors="wanted" if wants_errors else self.se,
        )

    @property
    def takes_all_columns(self) -> bool:
        """Whether a matrix is fitted as it is, in this process, and may be read whole."""
        others = (
            self.features,
            self.formula,
            self.cluster,
            self.absorb,
            self.by,
            self.on,
            self.validation,
            self.client,
        )
        is_plain = isinstance(self.categorical, tuple) and not self.categorical
        is_plain &= self.missing != "impute"
        is_whole = getattr(self.solver, "name", self.solver) != SGD.name and not self.has_folds
        return is_plain and is_whole and all(option is None for option in others)

    @property
    def robust_kind(self) -> str | None:
        if self.cluster is not None:
            return "cluster"
        return self.se if self.se.startswith("h") else None
