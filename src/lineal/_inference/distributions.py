"""The tails of t and F. Importing scipy.special for them would take a third of a short run."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

_STIRLING_FROM = 100.0


def t_tails(t: float, df: float) -> float:
    """Return the two-sided p-value P(|T| > |t|)."""
    return f_tail(t * t, 1.0, df) if abs(t) < 1e150 else 0.0 if abs(t) > 0 and df > 0 else math.nan


@lru_cache(maxsize=64)
def t_beyond(tails: float, df: float) -> float:
    """Return the critical value of t whose two tails hold that probability, by bisection."""
    return _beyond(tails, partial(t_tails, df=df)) if df > 0 else math.nan


def f_beyond(tail: float, df_model: float, df_resid: float) -> float:
    return _beyond(tail, partial(f_tail, df_model=df_model, df_resid=df_resid))


def _beyond(probability: float, tail_of: Callable[[float], float]) -> float:
    low, high = 1e-150, 1e150
    while low < (middle := math.sqrt(low * high)) < high:
        low, high = (middle, high) if tail_of(middle) > probability else (low, middle)
    return high


def f_tail(f: float, df_model: float, df_resid: float) -> float:
    """Return P(F > f), which is the incomplete beta function Iₓ(a, b)."""
    if not (f >= 0 and df_model > 0 and df_resid > 0):
        return math.nan
    # Far beyond the other, a count of degrees no longer matters, and its powers would overflow.
    df_resid = min(df_resid, 1e30)
    a, b, odds = df_resid / 2, df_model / 2, f * (df_model / df_resid)
    if odds < 1e-300 or odds == math.inf:
        return float(odds < 1)
    # The fraction converges on the lower side of the mean.
    return _beta_below(a, b, odds) if a * odds >= b else 1 - _beta_below(b, a, 1 / odds)


def _beta_below(a: float, b: float, odds: float) -> float:
    """Return Iₓ(a, b) for x = 1 / (1 + odds), by the even part of its continued fraction.

    In this form (DiDonato and Morris, 1992) nothing cancels when x is within 1e-10 of 1, as it is
    for ten billion rows.
    """
    x, y = 1 / (1 + odds), odds / (1 + odds)
    front = math.exp(-a * math.log1p(odds) - b * math.log1p(1 / odds) - _log_beta(a, b))
    lead = (a * odds - b) * x + 1
    value = upper = a * lead / (a + 1)
    lower, change, n = 0.0, 0.0, 0
    while abs(change - 1) > 1e-15:
        n += 1
        middle, inner = a + 2 * n - 1, n * (b - n) * x
        numerator = (a + n - 1) * (a + b + n - 1) / middle**2 * inner * x
        denominator = n + inner / middle + (a + n) / (middle + 2) * (lead + n * (1 + y))
        # Lentz's method: the ratios of successive numerators and denominators.
        upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
        change = upper * lower
        value *= change
    return front / value


def _log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if large < _STIRLING_FROM:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    # log Γ(large + small) − log Γ(large) from Stirling's series, since the two would cancel.
    total = large + small
    rise = (large - 0.5) * math.log1p(small / large) + small * (math.log(total) - 1)
    rest = [1 / (12 * z) - 1 / (360 * z**3) + 1 / (1260 * z**5) for z in (total, large)]
    return math.lgamma(small) - rise - (rest[0] - rest[1])
