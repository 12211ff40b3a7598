"""Slopes on one scale, so that terms in different units can be compared."""

from typing import NamedTuple

import numpy as np

from lineal._design.design import numerics_of
from lineal._fitted import Fit
from lineal._inference.statistics import tidy
from lineal._native.doubledouble import Floats, Mask


class EffectSize(NamedTuple):
    """The change in the target for a level, or for one standard deviation of any other term."""

    term: str
    size: float
    # The 95% interval; NaN without standard errors.
    low: float
    high: float
    slope: float
    is_level: bool


def largest_effects(fitted: Fit, count: int) -> list[EffectSize]:
    """Return the largest effects, in the model's order. Aliased terms have none."""
    table = tidy(fitted, 0.95, slice(int(fitted.design.intercept), None))
    values = np.array([table[key] for key in ("estimate", "conf_low", "conf_high")], float).T
    is_level = np.array([not numerics_of(column.term) for column in fitted.columns], bool)
    sds, is_dummy = column_sds(fitted)
    is_level |= is_dummy
    scaled = values * np.where(is_level, 1.0, sds)[:, None]
    # A rare level's large effect moves few rows, so the rank is by slope times SD.
    ranked = np.argsort(-np.abs(values[:, 0] * sds), kind="stable")
    return [
        EffectSize(fitted.columns[at].name, size, low, high, values[at, 0], bool(is_level[at]))
        for at in sorted(ranked[np.isfinite(scaled[ranked, 0])][:count])
        for size, low, high in [scaled[at].tolist()]
    ]


def column_sds(fitted: Fit) -> tuple[Floats, Mask]:
    """Return each column's standard deviation, and whether it is that of zeros and ones."""
    first = int(fitted.design.intercept)
    if fitted.evidence.sds is not None:
        sds, means = fitted.evidence.sds[:-1], fitted.evidence.means
    else:
        sds, means = np.zeros((2, len(fitted.estimates)))
        with np.errstate(all="ignore"):
            system = fitted.system()
            norms = np.array([system.centred_norm, system.uncentred_norm])
            sizes = norms / np.sqrt(system.summary.diagonal[0])
            exponent = system.exponent - system.summary.exponent[0]
            sds[system.present], roots = np.ldexp(sizes, exponent)[:, :-1]
            means[system.present] = roots**2
        sds, means = sds[first:], means[first:]
    if means is None:
        return sds, np.zeros(len(sds), bool)
    # Zeros and ones with the mean (or mean square) p have the variance p·(1 − p).
    with np.errstate(all="ignore"):
        return sds, (sds > 0) & np.isclose(sds**2, means * (1 - means), 1e-9, 0)
