"""The table of a moving window."""

from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from lineal._batched.rolling import Rolled
from lineal._batched.separate import Key
from lineal._diagnosis import Code, warn_caller
from lineal._inference.terms import unknown
from lineal._sources.batch import level_name
from lineal._table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RollingTable(Table):
    """A table with a row for each of the data's, and the fit of the window that ends with it."""

    def __init__(self, rolled: Rolled) -> None:
        super().__init__(rolled.columns)
        self._by, self._on = rolled.by, rolled.on

    def plot(self, term: str) -> "Figure":
        """Plot one column over time: a line for each group, within ± 2 of any standard errors."""
        from lineal._report.figures import figure_by
        from lineal._report.plots import MOST_LINES, over_time

        known = [name for name in self.columns if name not in (*self._by, self._on)]
        if term not in known:
            raise unknown("column", term, known)
        moments = self[self._on] if self._on else np.arange(len(self))
        values, errors = self[term], self[name] if (name := f"stderr({term})") in known else None
        groups: dict[Key, list[int]] = {} if self._by else {(): [*range(len(self))]}
        for row, key in enumerate(zip(*(self[name].tolist() for name in self._by), strict=True)):
            if None not in key:
                groups.setdefault(key, []).append(row)
        if len(groups) > MOST_LINES:
            warn_caller([Code.NOT_SHOWN.saying(f"Only the first {MOST_LINES} groups are drawn.")])
        lines = []
        for key, rows in islice(groups.items(), MOST_LINES):
            label, band = ", ".join(map(level_name, key)), None if errors is None else errors[rows]
            lines.append((label, moments[rows], values[rows], band))
        figure: Figure = figure_by(partial(over_time, term, self._on or "row", lines))
        return figure
