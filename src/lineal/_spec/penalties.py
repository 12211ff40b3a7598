"""From a user's penalties and bounds to an objective."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from lineal._design.objective import Bound, Objective
from lineal._errors import OptionError
from lineal._text import quote


def objective_of(
    ridge: Any, lasso: Any, l1_ratio: Any, bounds: Any, standardize: bool, rule: str
) -> Objective:
    (ridge, ridges), (lasso, lassos) = _strength("ridge", ridge), _strength("lasso", lasso)
    if ridges is not None and lassos is not None:
        raise OptionError("Only one penalty is cross-validated. Tie the ridge to it by --l1-ratio.")
    if l1_ratio is not None:
        if not isinstance(l1_ratio, Real) or not 0 < float(l1_ratio) <= 1:
            raise OptionError(f"--l1-ratio must be above 0 and up to 1, unlike {l1_ratio!r}.")
        if lassos is None or ridge:
            raise OptionError(
                "--l1-ratio sets the ridge for --lasso cv. For a fixed elastic net, give both "
                "--lasso and --ridge."
            )
    search, ratio = ridges if lassos is None else lassos, l1_ratio and float(l1_ratio)
    return Objective(
        ridge, standardize, search, lasso, _bounds(bounds), lassos is not None, ratio, rule
    )


def _strength(name: str, given: Any) -> tuple[float, tuple[float, ...] | None]:
    """A fixed strength, or those to search."""
    if isinstance(given, float | Real) and 0 <= float(given) < math.inf:
        return float(given), None
    if isinstance(given, str) and given == "cv":
        return 0.0, ()
    is_list = isinstance(given, Collection) and getattr(given, "ndim", 1) == 1
    listed = list(given) if is_list else []
    if listed and all(isinstance(v, Real) and 0 < float(v) < math.inf for v in listed):
        return 0.0, tuple(sorted(set(map(float, listed))))
    raise OptionError(
        f"{name} must be a finite number from 0 up, 'cv', or a list of positive numbers to "
        f"cross-validate, not {given!r}."
    )


def _bounds(given: Any) -> tuple[Bound, ...]:
    if given is None:
        return ()
    pairs = given.items() if isinstance(given, Mapping) else [(None, given)]
    return tuple(sorted((_bound(*pair) for pair in pairs), key=lambda bound: bound.name or ""))


def _bound(name: Any, ends: Any) -> Bound:
    name = f"x{name}" if isinstance(name, int) else name
    whose = "The bounds" if name is None else f"The bounds of {quote(name)}"
    is_pair = isinstance(ends, Collection) and not isinstance(ends, str) and len(ends) == 2
    if not is_pair or not all(
        end is None or (isinstance(end, Real) and end == end) for end in ends
    ):
        raise OptionError(f"{whose} must be two numbers or None, as (0, None), not {ends!r}.")
    low, high = (
        default if end is None else float(end)
        for end, default in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if low > high or low == math.inf or high == -math.inf:
        raise OptionError(
            f"{whose} are crossed: no slope is at least {low:g} and at most {high:g}."
        )
    return Bound(name, *(end if math.isfinite(end) else None for end in (low, high)))
