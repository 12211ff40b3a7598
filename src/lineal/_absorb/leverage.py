"""The part of a row's leverage that the absorbed effects have: dᵀ(DᵀWD)⁺d, for its dummies d.

With the largest effect eliminated, that is 1/W for the row's level of it, plus zᵀS⁺z. Here z is the
row's other dummies less their means in that level, and S is the Schur complement.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lineal._design.block import Block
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


class Leverage(ABC):
    """The rows' orthonormal positions among the effects."""

    # The effect that was eliminated, and its columns in each level.
    first: int
    width = 1
    # F with S⁺ = FFᵀ, as far as z can tell.
    root: Floats

    @abstractmethod
    def within_first(self, block: Block) -> Floats:
        """Return the rows' positions among the columns of their level of that effect."""

    @abstractmethod
    def beyond_first(self, block: Block) -> Floats:
        """Return the rows' positions in what the other effects add to it."""

    def __call__(self, block: Block) -> Floats:
        """Return the leverage for a weight of 1. A row whose codes are -1 has none."""
        leverage, step = np.zeros(block.rows), max(_TILE_VALUES // max(self.root.shape[1], 8), 1)
        kept = np.flatnonzero(block.effects[0] >= 0)
        bare = replace(block, matrix=np.empty((block.rows, 0)), vectors=[], coded=[], ids={})
        for rows in np.split(kept, range(step, len(kept), step)):
            for part in (self.within_first, self.beyond_first)[: 1 + bool(self.root.size)]:
                positions = part(bare.take(rows))
                leverage[rows] += np.einsum("ij,ij->i", positions, positions)
        return leverage


def inverse_root_of(matrix: Floats, least: float = 0, rank: int | None = None) -> Floats:
    """Return F with FFᵀ a generalised inverse, from the pivots above the least, or so many."""
    from scipy.linalg import lapack, solve_triangular

    if not matrix.diagonal().max(initial=0) > least:
        return np.zeros((len(matrix), 0))
    triangle, pivots, found, _ = lapack.dpstrf(matrix, tol=least)
    root = np.zeros((len(matrix), rank := rank or found))
    root[pivots[:rank] - 1] = solve_triangular(triangle[:rank, :rank], np.eye(rank))
    return root


class EffectLeverage(Leverage):
    def __init__(self, swept: Swept) -> None:
        effects = swept.effects
        self.first = first = int(np.argmax([effect.count for effect in effects]))
        weights, self._sizes = effects[first].weights, [len(effect.sizes) for effect in effects]
        self.inverse = np.divide(1, weights, np.zeros(len(weights)), where=weights > 0)
        self.root = np.zeros((sum(self._sizes) - len(weights), 0))
        self.means: csr_array | Floats = np.broadcast_to(0.0, (len(weights), len(self.root)))
        if (rank := swept.absorbed - effects[first].count) > 0:
            self._factorise(swept.pairs, rank)

    def _factorise(self, pairs: LevelPairs | None, rank: int) -> None:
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
        self.root = inverse_root_of(schur, rank=rank) * scale[:, None]

    def dummies(self, codes: Sequence[Integers]) -> tuple[csr_array, csr_array]:
        """Return the rows' dummies: for the largest effect, and for the others."""
        from scipy.sparse import csr_array

        sizes, others = list(self._sizes), list(codes)
        first = dummies_of([sizes.pop(self.first)], [others.pop(self.first)])
        return first, dummies_of(sizes, others) if others else csr_array((first.shape[0], 0))

    def within_first(self, block: Block) -> Floats:
        return np.asarray(np.sqrt(self.inverse[block.effects[self.first], None]))

    def beyond_first(self, block: Block) -> Floats:
        first, others = self.dummies(block.effects)
        return np.asarray((others - first @ self.means) @ self.root)
