"""Errors for panels whose units share shocks (Driscoll and Kraay, 1998).

They are Newey and West's for the one series of the scores' sums at each time.
"""

import math
from dataclasses import dataclass

import numpy as np

from lineal._covariance.covariance import Meat, Scores
from lineal._covariance.keyed import KeyedSums
from lineal._covariance.newey_west import NeweyWest
from lineal._covariance.timeline import TimedScores, Timeline
from lineal._design.block import Block
from lineal._design.design import Design
from lineal._diagnosis import Code
from lineal._errors import InputError, OptionError
from lineal._message import option
from lineal._native.doubledouble import Floats
from lineal._store import Store
from lineal._text import counted

# With fewer, a test at 5% rejects a true null over twice as often.
_FEW_PERIODS = 20


@dataclass(frozen=True)
class DriscollKraay(NeweyWest):
    names, needs_order, title = ("dk",), False, "Driscoll-Kraay"

    def require_suitable(self, design: Design) -> None:
        if not design.time:
            raise OptionError(option("se", "dk") + " needs " + option("time") + ".")

    def _is_of_panel(self, design: Design) -> bool:
        return True

    def _timeline(self, scores: Scores) -> Timeline:
        times, sums = scores.over_runs(_by_time).total()
        series = TimedScores(sums, np.zeros(len(times), np.int8), times)
        return Timeline(Store(math.inf, [series]), None, scores.design)

    def meat(self, scores: Scores) -> Meat:
        meat = super().meat(scores)
        periods, lags = meat.labels["periods"], meat.labels["lags"]
        if lags >= periods:
            raise InputError(
                f"With {counted(lags, 'lag')}, Driscoll-Kraay errors need more than "
                f"{counted(periods, 'time')}."
            )
        if periods >= _FEW_PERIODS:
            return meat
        note = f"With only {periods} times, Driscoll-Kraay errors tend to be too small."
        return meat._replace(notes=(Code.FEW_CLUSTERS.saying(note),))


def _by_time(block: Block, scores: Floats) -> KeyedSums:
    assert block.times is not None
    return KeyedSums.of(block.times, scores)
