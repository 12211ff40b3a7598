"""The part of a row's leverage that the absorbed effects have: dᵀ(DᵀWD)⁺d, for its dummies d.

With the largest effect eliminated, that is 1/W for the row's level of it, plus zᵀS⁺z. Here z is the
row's other dummies less their means in that level, and S is the Schur complement.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lineal._errors import LinealError
from lineal._machine import require_room_for
from lineal._native.doubledouble import Floats, Integers
from lineal._rows.panel import Panel
from lineal._summary.swept import LevelPairs, Swept, dummies_of, pair_weights

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A model keeps the pairs of levels for up to this many rows, or combinations of levels.
_MOST_CELLS = 2**19
_TILE_VALUES = 2**21


def level_pairs(panel: Panel, most_cells: float = _MOST_CELLS) -> LevelPairs | None:
    """Return the pairs of a panel's levels, unless they may be too many to keep."""
    sizes = [ids.size for ids in panel.effects]
    if min(panel.rows, math.prod(sizes)) > most_cells:
        return None
    chunks = []
    totals = np.zeros(math.prod(sizes)) if math.prod(sizes) < panel.rows else None
    for codes, weights in panel.codes(panel.effects):
        kept = slice(None) if codes[0].min() >= 0 else codes[0] >= 0
        codes, weights = [one[kept] for one in codes], None if weights is None else weights[kept]
        if totals is None:
            chunks.append([*codes, np.ones(len(codes[0])) if weights is None else weights])
        else:
            totals += np.bincount(np.ravel_multi_index(codes, sizes), weights, len(totals))
    if totals is not None:
        chunks = [[*np.unravel_index(cells := np.flatnonzero(totals), sizes), totals[cells]]]
    *levels, shares = map(np.concatenate, zip(*chunks, strict=True))
    return LevelPairs(partial(pair_weights, sizes, levels, shares))


class EffectLeverage:
    def __init__(self, swept: Swept) -> None:
        effects = swept.effects
        self.first = first = int(np.argmax([effect.count for effect in effects]))
        weights, self._sizes = effects[first].weights, [len(effect.sizes) for effect in effects]
        self.inverse = np.divide(1, weights, np.zeros(len(weights)), where=weights > 0)
        # F with S⁺ = FFᵀ, as far as z can tell.
        self.root = np.zeros((sum(self._sizes) - len(weights), 0))
        self.means: csr_array | Floats = np.broadcast_to(0.0, (len(weights), len(self.root)))
        if (rank := swept.absorbed - effects[first].count) > 0:
            self._factorise(swept.pairs, rank)

    def _factorise(self, pairs: LevelPairs | None, rank: int) -> None:
        from scipy.linalg import lapack, solve_triangular

        if pairs is None:
            raise LinealError(
                "The model does not know how the levels of its effects are linked, so it has no "
                f"leverage for a row. A fit keeps that for up to {_MOST_CELLS:,} rows or "
                "combinations of levels, and files of format 2 lack it."
            )
        require_room_for(len(self.root), " among the levels of its smaller effects", matrices=4)
        is_first = np.repeat(np.arange(len(self._sizes)) == self.first, self._sizes)
        links = pairs.matrix[is_first][:, ~is_first]
        self.means = (links * self.inverse[:, None]).tocsr()
        others = pairs.matrix[~is_first][:, ~is_first]
        scale = 1 / np.sqrt(np.where(others.diagonal() > 0, others.diagonal(), 1))
        schur = (others - links.T @ self.means).toarray() * scale * scale[:, None]
        # The rank is known exactly, so the largest pivots are the real ones.
        triangle, pivots, *_ = lapack.dpstrf(schur, tol=0)
        chosen, self.root = pivots[:rank] - 1, np.zeros((len(scale), rank))
        self.root[chosen] = solve_triangular(triangle[:rank, :rank], np.eye(rank))
        self.root *= scale[:, None]

    def dummies(self, codes: Sequence[Integers]) -> tuple[csr_array, csr_array]:
        """Return the rows' dummies: for the largest effect, and for the others."""
        from scipy.sparse import csr_array

        sizes, others = list(self._sizes), list(codes)
        first = dummies_of([sizes.pop(self.first)], [others.pop(self.first)])
        return first, dummies_of(sizes, others) if others else csr_array((first.shape[0], 0))

    def beyond_first(self, codes: Sequence[Integers]) -> Floats:
        """Return the rows' orthonormal positions in what the other effects add to the largest."""
        first, others = self.dummies(codes)
        return np.asarray((others - first @ self.means) @ self.root)

    def __call__(self, codes: Sequence[Integers]) -> Floats:
        """Return the leverage for a weight of 1. A row whose codes are -1 has none."""
        is_kept, codes = codes[0] >= 0, [levels.clip(0) for levels in codes]
        leverage = self.inverse[codes[self.first]]
        step = max(_TILE_VALUES // max(self.root.shape[1], 1), 1)
        for start in range(0, len(leverage) if self.root.size else 0, step):
            rows = slice(start, start + step)
            positions = self.beyond_first([levels[rows] for levels in codes])
            leverage[rows] += np.einsum("ij,ij->i", positions, positions)
        return np.asarray(leverage * is_kept)
