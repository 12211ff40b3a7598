"""The terms behind large variance inflation factors."""

from collections.abc import Sequence

import numpy as np

from lineal._design.coding import Column
from lineal._design.design import WHOLE_MATRIX_TERM
from lineal._native.doubledouble import Floats

# At this factor, the other terms explain 99% of a term's variance.
WARNING_VIF = 100


def collinear_terms(columns: Sequence[Column], vif: Floats, root: Floats) -> dict[str, float]:
    """The inflated terms with their factors, and for each the term that it depends on most.

    A column and its own powers, interactions or other levels are collinear by construction, so
    they count only where the closest term comes from other columns.
    `root` has their columns of R⁻ᵀ.
    """
    inflated = np.flatnonzero(vif >= WARNING_VIF)
    if not len(inflated):
        return {}
    norms = np.linalg.norm(root, axis=0)
    # Up to a factor for each row, these are the partial correlations.
    closeness = np.abs(root[:, inflated].T @ root) / np.where(norms > 0, norms, 1)
    closeness[np.arange(len(inflated)), inflated] = 0
    named = set()
    for own, closest in zip(inflated.tolist(), closeness.argmax(axis=1).tolist(), strict=True):
        if _sources(columns[own]).isdisjoint(_sources(columns[closest])):
            named |= {own, closest}
    return {columns[index].name: float(vif[index]) for index in sorted(named)}


def _sources(column: Column) -> set[str]:
    if column.term == WHOLE_MATRIX_TERM:
        return {column.name}
    return {field.name for factor in column.term for field in factor.columns}
