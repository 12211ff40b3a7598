"""Terms that only one cluster or row has, where the fit leaves no residual to show their error."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lineal._design.design import Design
from lineal._fitted import Fit
from lineal._text import quoted_listing

if TYPE_CHECKING:
    from lineal._rows.panel import Panel


def about_lone(names: Sequence[str], is_clustered: bool) -> list[str]:
    warning = (
        f"Only one {'cluster' if is_clustered else 'row'} tells the effect of "
        f"{quoted_listing(names)}, or only rows that are fitted exactly, so the errors that "
        "rest on it are far too small."
    )
    return [warning] if names else []


def lone_terms(fitted: Fit, read: Design, panel: "Panel") -> list[str]:
    """Those that leave their usual value in one place only. Most are ruled out by a few rows."""
    aliased = fitted.require_solution("errors").aliased[fitted.design.intercept :]
    columns = fitted.coding.positions(panel.keys, 1, read) - 1
    ways = [ids for ids in panel.clusters if np.count_nonzero(ids.counts) > 2]
    if panel.clusters and not ways:
        return []
    # For each way and each open term, the one cluster or row so far.
    found: dict[tuple[int, int], int | None] = {
        (way, at): None for way in range(len(ways) or 1) for at in np.flatnonzero(~aliased).tolist()
    }
    start = 0
    for chunk, rows, values, _ in panel.swept(range(len(panel.blocks))):
        places = [ids.codes[chunk][rows] for ids in ways] or [start + np.arange(len(values))]
        for (way, at), before in list(found.items()):
            if len(own := places[way][values[:, columns[at]] != 0]):
                found[way, at] = int(own[0])
                if before not in (None, own[0]) or own.min() < own.max():
                    del found[way, at]
        start += len(values)
        if not found:
            break
    lone = sorted({at for (_, at), place in found.items() if place is not None})
    return [fitted.columns[at].name for at in lone]
