"""The residual sum of squares of any subset of a model's terms, and what one term changes."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from lineal._design.objective import Objective
from lineal._fitted import Fit
from lineal._inference.terms import spans_of
from lineal._native.doubledouble import Floats, Integers, Mask, rounded
from lineal._summary.cholesky import Cholesky
from lineal._summary.system import Selection, system_of

# Among columns of length 1, a direction shorter than this is rounding.
_NO_LENGTH = 1e-10


class Subset(NamedTuple):
    # As a share of what no term leaves.
    squares: float
    rank: int


class Subsets:
    """Fits of subsets of terms, from the triangular factor, which does not square the condition.

    Every level has a column, so that a term's span does not depend on how others are coded.
    """

    def __init__(self, fitted: Fit) -> None:
        owners, cholesky = _factorised(fitted)
        first, system = int(cholesky.system.intercept), cholesky.system
        root = rounded(cholesky.root)[first:, first:]
        lengths = np.linalg.norm(root, axis=0)
        is_real = lengths > 1e-13 * system.uncentred_norm[first:-1]
        self._columns = np.pad(root[:, is_real] / lengths[is_real], ((0, 1), (0, 0)))
        residual = max(cholesky.target.residual_squares, 0) ** 0.5
        target = np.append(cholesky.target_projections[first:], residual)
        self._target = target / (np.linalg.norm(target) or 1)
        self._owners = owners[system.present[first:]][is_real]

    def of(self, terms: Collection[int]) -> "SubsetFit":
        is_in = np.isin(self._owners, list(terms))
        return SubsetFit(self._columns, self._owners, is_in, self._target)


class SubsetFit:
    def __init__(self, columns: Floats, owners: Integers, is_in: Mask, target: Floats) -> None:
        self._columns, self._owners, self._members = columns, owners, owners[is_in]
        left, sizes, right = np.linalg.svd(columns[:, is_in], full_matrices=False)
        rank = int(np.count_nonzero(sizes > _NO_LENGTH))
        self._basis, self._ties = left[:, :rank], right[rank:].T
        self._duals, self._along = right[:rank].T / sizes[:rank], target @ self._basis
        self._residual = target - self._basis @ self._along
        self.subset = Subset(float(self._residual @ self._residual), rank)

    def without(self, term: int) -> Subset:
        """Drop a term, and so the combinations of its coefficients that no dependency touches."""
        duals, ties = self._duals[self._members == term], self._ties[self._members == term]
        if ties.size:
            left, sizes, _ = np.linalg.svd(ties)
            duals = left[:, np.count_nonzero(sizes > 1e-7) :].T @ duals
        basis = np.linalg.qr(duals.T)[0] if len(duals) != 1 else duals.T / np.linalg.norm(duals)
        lost = self._along @ basis
        return Subset(self.subset.squares + float(lost @ lost), self.subset.rank - len(lost))

    def beside(self, term: int) -> Subset:
        rest = self._columns[:, self._owners == term]
        rest = rest - self._basis @ (self._basis.T @ rest)
        left, sizes, _ = np.linalg.svd(rest, full_matrices=False)
        new = left[:, sizes > _NO_LENGTH]
        residual = self._residual - new @ (self._residual @ new)
        return Subset(float(residual @ residual), self.subset.rank + new.shape[1])


def _factorised(fitted: Fit) -> tuple[Integers, Cholesky]:
    """Return each column's term, and the factorisation with a column for every level."""
    design, summary, spans = fitted.design, fitted.summary, spans_of(fitted)
    assert summary is not None
    if not design.categories:
        owners = [at for at, span in enumerate(spans) for _ in span.positions]
        return np.array(owners, int), fitted.factorise()
    expanded = (product(*(factor.powers for factor in term)) for term in design.terms)
    term_of = {part: at for at, parts in enumerate(expanded) for part in parts}
    owners = [term_of[term] for term in design.dense_terms]
    owners += [term_of[design.coded_terms[number]] for number, _ in summary.keys]
    columns = np.delete(np.arange(summary.size), [0, summary.dense - 1])
    every = Selection(design.intercept, columns, columns > 0, np.array([summary.dense - 1]))
    system = system_of(replace(summary, probes={}), every, Objective())
    return np.array(owners), Cholesky(system, system.size <= 600)
