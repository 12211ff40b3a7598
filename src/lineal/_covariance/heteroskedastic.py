"""Heteroskedasticity-robust errors, HC0 to HC3 (White, 1980; MacKinnon and White, 1985)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lineal._covariance.covariance import FULL_LEVERAGE, Covariance, Meat, Scores
from lineal._design.design import Design
from lineal._diagnosis import Code, Diagnosis
from lineal._message import option
from lineal._summary.vcov import Vcov

_LEVERAGE_POWER = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}


@dataclass(frozen=True)
class Heteroskedastic(Covariance):
    variant: str
    names = tuple(_LEVERAGE_POWER)

    @classmethod
    def asked(cls, name: str, options: Mapping[str, Any]) -> Self:
        return cls(name)

    @property
    def name(self) -> str:
        return self.variant

    def suits_batch(self, design: Design) -> bool:
        return True

    def labelled(self, classical: Vcov, design: Design) -> Vcov:
        return replace(classical, kind=self.name, title=f"robust ({self.name.upper()})")

    def meat(self, scores: Scores) -> Meat:
        meat = scores.by_row(_LEVERAGE_POWER[self.name])
        if meat.leverage >= FULL_LEVERAGE:
            return meat.times(np.nan)
        return meat.times(np.divide(scores.n, scores.df_resid)) if self.name == "hc1" else meat

    @property
    def undefined(self) -> Diagnosis:
        cause = f"{self.name} errors are undefined, since a row has leverage 1. Use "
        return Code.UNDEFINED_ERRORS.saying(cause + option("se", "hc1") + ".")
