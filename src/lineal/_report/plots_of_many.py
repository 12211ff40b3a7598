"""One term across many models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter

from lineal._native.doubledouble import Floats
from lineal._report.plots import GUIDE, INK, LINES, label

# Beyond these, groups are not named, and their lines are not told apart or not drawn.
_NAMED_GROUPS, MOST_LINES, _MOST_POINTS = 40, 100, 2000


def across(term: str, keys: str, names: Sequence[str], values: Floats, axes: Any) -> None:
    """`values` has the estimates and their intervals, which are sorted."""
    order = np.argsort(values[0])[: np.count_nonzero(np.isfinite(values[0]))]
    ranks = np.unique(
        np.linspace(0, len(order) - 1, min(len(order), _MOST_POINTS)).round().astype(int)
    )
    (middle, low, high), is_named = values[:, order[ranks]], len(order) <= _NAMED_GROUPS
    axes.hlines(
        ranks, low, high, INK, linewidth=2 if is_named else 0.5, alpha=1 if is_named else 0.4
    )
    axes.plot(middle, ranks, "o", color=INK, markersize=4 if is_named else 1.5)
    axes.axvline(0, color=GUIDE, linewidth=0.8)
    if is_named:
        axes.set_yticks(ranks, [label(names[at]) for at in order.tolist()])
        axes.figure.set_figheight(1.2 + 0.22 * max(len(order), 4))
    axes.set(xlabel=label(term), ylabel=label(keys) + ", ranked" * (not is_named))


def over_time(
    term: str, on: str, lines: Sequence[tuple[str, Any, Floats, Floats | None]], axes: Any
) -> None:
    """Each line has a name, its moments, its estimates and any standard errors."""
    is_few = len(lines) <= len(LINES)
    for at, (name, moments, estimates, errors) in enumerate(lines):
        colour = LINES[at] if is_few else INK
        axes.plot(
            moments,
            estimates,
            color=colour,
            linewidth=1.2 if is_few else 0.4,
            label=f" {label(name)}",
        )
        if errors is not None and is_few:
            axes.fill_between(
                moments,
                estimates - 2 * errors,
                estimates + 2 * errors,
                color=colour,
                alpha=0.2,
                linewidth=0,
            )
    if lines[0][1].dtype.kind == "M":
        formatter: Any = ConciseDateFormatter
        axes.xaxis.set_major_formatter(formatter(axes.xaxis.get_major_locator()))
    if is_few and lines[1:]:
        axes.legend(frameon=False)
    axes.set(xlabel=label(on), ylabel=label(term))
