"""Slopes on one scale, so that terms in different units can be compared."""

from typing import NamedTuple

import numpy as np

from lineal._design.design import numerics_of
from lineal._fitted import Fit
from lineal._inference.statistics import results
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
    """In the model's order. Aliased terms have none."""
    entries = results(fitted)["coefficients"][int(fitted.design.intercept) :]
    keys = ("estimate", "conf_low", "conf_high")
    values = np.array([[entry[key] for key in keys] for entry in entries], float).reshape(-1, 3)
    is_level = np.array([not numerics_of(column.term) for column in fitted.columns], bool)
    spreads, is_dummy = spreads_of(fitted)
    is_level |= is_dummy
    scaled = values * np.where(is_level, 1.0, spreads)[:, None]
    # A rare level's large effect moves few rows, so all are ranked by their spread.
    ranked = np.argsort(-np.abs(values[:, 0] * spreads), kind="stable")
    return [
        EffectSize(entries[at]["term"], size, low, high, values[at, 0], bool(is_level[at]))
        for at in sorted(ranked[np.isfinite(scaled[ranked, 0])][:count])
        for size, low, high in [scaled[at].tolist()]
    ]


def spreads_of(fitted: Fit) -> tuple[Floats, Mask]:
    """Each column's standard deviation, and whether it is that of zeros and ones."""
    first = int(fitted.design.intercept)
    if fitted.evidence.sds is not None:
        spreads, means = fitted.evidence.sds[:-1], fitted.evidence.means
    else:
        spreads, means = np.zeros((2, len(fitted.estimates)))
        with np.errstate(all="ignore"):
            system = fitted.system()
            sizes = np.array([system.spread, system.uncentred_norm]) / np.sqrt(
                system.summary.diagonal[0]
            )
            exponent = system.exponent - system.summary.exponent[0]
            spreads[system.present], roots = np.ldexp(sizes, exponent)[:, :-1]
            means[system.present] = roots**2
        spreads, means = spreads[first:], means[first:]
    if means is None:
        return spreads, np.zeros(len(spreads), bool)
    # Zeros and ones with the mean (or mean square) p have the variance p·(1 − p).
    with np.errstate(all="ignore"):
        return spreads, (spreads > 0) & np.isclose(spreads**2, means * (1 - means), 1e-9, 0)
