"""The terms behind large variance inflation factors."""

from collections.abc import Callable, Sequence

import numpy as np

from lineal._design.coding import Column
from lineal._design.design import WHOLE_MATRIX_TERM
from lineal._native.doubledouble import Floats, Integers, Mask

# At this factor, the other terms explain 99% of a term's variance.
WARNING_VIF = 100


def collinear_terms(columns: Sequence[Column], vif: Floats, root: Floats) -> dict[str, float]:
    """Return the inflated terms with their factors, and the term that each depends on most.

    A column and its powers, interactions or other levels are collinear by construction, so they
    count only where the closest term comes from other columns. `root` has their columns of R⁻ᵀ.
    """
    if not len(inflated := np.flatnonzero(vif >= WARNING_VIF)):
        return {}
    pairs = zip(inflated.tolist(), _closest(root, inflated).tolist(), strict=True)
    named = {at for pair in pairs if _are_unrelated(*(columns[i] for i in pair)) for at in pair}
    return {columns[at].name: float(vif[at]) for at in sorted(named)}


def has_collinear_terms(
    columns: Sequence[Column], details: Callable[[], tuple[Floats, Floats]]
) -> Mask | bool:
    """Return whether `collinear_terms` names any, for each of many models with an inflated term.

    `details` gives their factors and roots. It is called only if the answer depends on them.
    """
    unrelated = np.array([[_are_unrelated(a, b) for b in columns] for a in columns])
    if (pairs := np.count_nonzero(unrelated)) in (0, len(columns) * (len(columns) - 1)):
        return bool(pairs)
    (vif, root), every = details(), np.arange(len(columns))
    return np.asarray(((vif >= WARNING_VIF) & unrelated[every, _closest(root, every)]).any(axis=-1))


def _closest(root: Floats, terms: Integers) -> Integers:
    """Return, for each of those terms, the other with which its partial correlation is largest."""
    norms = np.linalg.norm(root, axis=-2, keepdims=True)
    closeness = np.abs(root[..., terms].mT @ root) / np.where(norms > 0, norms, 1)
    closeness[..., np.arange(len(terms)), terms] = 0
    return np.asarray(closeness.argmax(axis=-1))


def _are_unrelated(first: Column, second: Column) -> bool:
    return _sources(first).isdisjoint(_sources(second))


def _sources(column: Column) -> set[str]:
    if column.term == WHOLE_MATRIX_TERM:
        return {column.name}
    return {field.name for factor in column.term for field in factor.columns}
