"""Refusing an option that lineal lacks, with the name that it goes by here."""

from collections.abc import Collection, Iterable
from dataclasses import fields

from lineal._errors import OptionError
from lineal._sources.scan import Scan

_OF_SGD = ("learning_rate", "batch_size", "epochs", "shuffle", "init", "plain", "tol")
# What other tools call an option.
_OTHER_NAMES = {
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
    **dict.fromkeys(("subset", "filter"), 'Write where=, as in where="age >= 18".'),
    "maxlags": "Write lags=.",
    "X": "Write data=.",
    "y": "Write target=.",
}


class UnknownOptionError(OptionError, TypeError):
    """A TypeError too, as Python's refusal would be."""


def require_known(function: str, options: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(set(options).difference(known)):
        from difflib import get_close_matches

        nearest = "".join(f"Did you mean {one}=?" for one in get_close_matches(name, known, 1))
        advice = _OTHER_NAMES.get(name) or nearest or f"It has {', '.join(known)}."
        raise UnknownOptionError(f"{function} has no option {name!r}. {advice}")
