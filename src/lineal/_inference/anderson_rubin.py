"""The slopes that Anderson and Rubin's test (1949) accepts, however weak the instruments are.

A slope is tested by regressing what it leaves of the target on the instruments. At the estimate
plus δ steps, their projections are a − δb, and have a covariance M(δ) that is quadratic in δ. The
test accepts where c·M(δ) − (a − δb)(a − δb)ᵀ has no negative eigenvalue, for a critical value c.
"""

import math
from itertools import pairwise

import numpy as np

from lineal._errors import LinealError, OptionError
from lineal._fitted import Fit
from lineal._inference.distributions import f_beyond, f_tail
from lineal._inference.statistics import errors_name
from lineal._inference.wald import require_errors, require_level
from lineal._table import Table


def anderson_rubin(fitted: Fit, level: float) -> Table:
    require_level(level)
    if len(fitted.first_stages) != 1:
        raise OptionError(
            f"Anderson-Rubin sets are for one instrumented term, not {len(fitted.first_stages)}."
        )
    require_errors(fitted, "confidence set")
    if not (form := fitted.reduced_form):
        raise LinealError(
            "The model has no test of its instruments. The clusters or residuals are too few for "
            "one, or an earlier release has saved it: call with_se to renew its errors."
        )
    from scipy.linalg import eigvals

    (a, b), count, meats = form.projections, form.projections.shape[1], form.covariances

    def f_at(move: float) -> float:
        gap, covariance = a - move * b, meats[0] + move * meats[1] + move**2 * meats[2]
        return float(form.factor * gap @ np.linalg.pinv(covariance, 1e-14) @ gap / count)

    critical = f_beyond(1 - level, count, form.df)
    squares = np.outer(a, a), -np.outer(a, b) - np.outer(b, a), np.outer(b, b)
    constant, linear, quadratic = meats * (critical * count / form.factor) - squares
    one, zero = np.eye(count), np.zeros((count, count))
    roots = eigvals(
        np.block([[zero, one], [-constant, -linear]]), np.block([[one, zero], [zero, quadratic]])
    )
    ends = np.unique(roots.real[np.isfinite(roots) & (np.abs(roots.imag) <= 1e-7 * np.abs(roots))])
    intervals: list[list[float]] = []
    for low, high in pairwise([-math.inf, *ends.tolist(), math.inf]):
        if f_at(math.tan((math.atan(low) + math.atan(high)) / 2)) <= critical:
            is_joined = intervals and intervals[-1][1] == low
            intervals.append([intervals.pop()[0] if is_joined else low, high])
    (term,) = fitted.first_stages
    estimate = float(fitted.estimates[fitted.coefficient_names.index(term)])
    p = f_tail(f_at(-estimate / form.step), count, form.df)
    lows, highs = estimate + form.step * np.reshape(intervals, (-1, 2)).T
    caption = [f"Anderson-Rubin {level:.6g} confidence set; standard errors: {errors_name(fitted)}"]
    if not intervals:
        caption.append("It is empty: every slope is rejected, so the instruments disagree.")
        lows = highs = np.array([None])
    columns: dict[str, list[object]] = {"term": [term] * len(lows), "p": [p] * len(lows)}
    columns["conf_low"], columns["conf_high"] = lows.tolist(), highs.tolist()
    return Table(columns, caption)
