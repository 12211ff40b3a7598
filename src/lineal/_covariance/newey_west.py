"""Errors that allow for correlation between neighbouring rows (Newey and West, 1987)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from lineal._covariance.covariance import Covariance, Meat, Scores
from lineal._design.design import Design
from lineal._errors import InputError, OptionError
from lineal._inference.neighbours import Banded
from lineal._native.doubledouble import Floats
from lineal._summary.vcov import Vcov
from lineal._text import counted

# Positions may cancel three digits, and their running sums two.
_DIGITS = 11


@dataclass(frozen=True)
class NeweyWest(Covariance):
    lags: int | None = None
    names, options, needs_order = ("hac",), ("lags",), True

    @classmethod
    def asked(cls, name: str, options: Mapping[str, Any]) -> Self:
        lags = options.get("lags")
        if lags is not None and (not isinstance(lags, Integral) or int(lags) < 0):
            raise OptionError(f"lags must be a whole number from 0 up, not {lags!r}.")
        return cls(None if lags is None else int(lags))

    def labelled(self, classical: Vcov, design: Design) -> Vcov:
        lags = self._lags(classical.n)
        return replace(
            classical, kind=self.name, title=f"Newey-West, {counted(lags, 'lag')}", lags=lags
        )

    def meat(self, scores: Scores) -> Meat:
        if (lags := self._lags(n := float(scores.n))) >= n:
            raise InputError(f"{lags:,} lags need more rows than that, and there are {n:,.0f}.")
        sums = scores.add_up(partial(Banded.of, partial(_bartlett, lags), lags + 1))
        return Meat(sums.total, digits=_DIGITS).times(n / scores.df_resid)

    def _lags(self, n: float) -> int:
        return math.floor(4 * (n / 100) ** (2 / 9) + 1e-9) if self.lags is None else self.lags


def _bartlett(lags: int, rows: Floats) -> Floats:
    """Return Σ (1 − |s − t| / (lags + 1))₊ · rowₛ rowₜᵀ, the Gram matrix of their moving sums."""
    sums = np.cumsum(np.pad(rows, ((lags + 1, lags), (0, 0))), axis=0)
    moving = sums[lags + 1 :] - sums[: -lags - 1]
    return moving.T @ moving / (lags + 1)
