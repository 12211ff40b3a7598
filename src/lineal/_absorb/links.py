"""How the rows link the levels of several effects. One of them, the largest, makes the groups."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lineal._engines.threads import side_by_side
from lineal._native.doubledouble import Floats, Integers
from lineal._native.effects import Band, new_table
from lineal._native.peeling import PRIME, null_space
from lineal._rows.ids import Ids
from lineal._rows.panel import Panel
from lineal._store import Store

# Rows that are sorted at once, unless there are many levels; and rows in a band.
_SORTED_ROWS, _BAND_ROWS = 2**24, 2**18
_SEEN_SLOTS = 2**22


class Freedom(NamedTuple):
    """The ways to change the effects that change no row."""

    # Levels of the other effects, one for each way. With those held at 0, the rest are unique.
    pinned: Integers
    # One random such change modulo the prime, for the groups and for the other levels.
    of_groups: Integers
    of_others: Integers


class Links:
    def __init__(self, panel: Panel, groups: Ids, others: Sequence[Ids]) -> None:
        self.offsets = np.cumsum([0, *(ids.size for ids in others)])
        self.size, self.group_sizes = int(self.offsets[-1]), groups.counts
        self._is_used = np.concatenate([ids.counts > 0 for ids in others])
        self.bands = Store[Band](panel.room * 1.75)
        is_weighted, effects = panel.blocks[0].weights is not None, [groups, *others]
        for start, stop in _ranges(groups.counts, max(_SORTED_ROWS, 2 * groups.size)):
            sizes = groups.counts[start:stop]
            whole = Band.of(start, sizes, self.offsets, panel.codes(effects), is_weighted)
            for edges in _ranges(sizes, _BAND_ROWS):
                self.bands.append(whole.part(*edges))
        self._shares = min(panel.threads, len(self.bands))

    def sweep(self, table: Floats | None, means: Floats | None, width: int = 0) -> Floats:
        """Run `Band.sweep` over all the bands, and return the sums if they have a `width`."""

        def work(share: int) -> Floats:
            sums = new_table(self.size, width) if width else None
            for at in range(share, len(self.bands), self._shares):
                self.bands[at].sweep(table, means, sums)
            return np.empty(0) if sums is None else sums

        first, *later = side_by_side(work, range(self._shares))
        for sums in later:
            first += sums
        return first

    def diagonal(self) -> Floats:
        def work(share: int) -> Floats:
            diagonal = np.zeros(self.size)
            for at in range(share, len(self.bands), self._shares):
                self.bands[at].add_diagonal(diagonal)
            return diagonal

        return np.asarray(sum(side_by_side(work, range(self._shares))))

    def freedom(self) -> Freedom:
        """Find the null space: changes whose sum over the other effects is equal within a group.

        Most of those equations say that two levels change alike. The rest are solved exactly.
        """
        parents, before = np.arange(self.size, dtype=np.int32), np.inf
        rng = np.random.default_rng(0)
        while 0 < (left := self._tie(parents)) < 0.5 * before:
            before = left
        rows = list(self._open_rows(parents)) if left else []
        roots, classes = np.unique(_rooted(parents), return_inverse=True)
        free: Integers = np.arange(len(roots))
        change: Integers = rng.integers(PRIME, size=len(roots))
        if rows:
            from scipy.sparse import csr_array

            unknowns = classes[np.concatenate(rows)]
            signs = np.tile(np.repeat([1, -1], unknowns.shape[1] // 2), len(unknowns))
            starts = np.arange(len(unknowns) + 1) * unknowns.shape[1]
            equations = csr_array((signs, unknowns.ravel(), starts), (len(unknowns), len(roots)))
            equations.sum_duplicates()
            equations.eliminate_zeros()
            free, change = null_space(equations, rng)
        of_others, of_groups = change[classes], np.zeros(len(self.group_sizes), np.int64)
        for band in self.bands:
            if len(band.levels):
                first_rows = band.levels.take(band.starts[:-1], axis=0, mode="clip")
                changes = -sum(of_others[levels] for levels in first_rows.T) % PRIME
                of_groups[band.first : band.first + band.groups] = changes
        pinned = roots[free]
        return Freedom(pinned[self._is_used[pinned]], of_groups, of_others)

    def _tie(self, parents: Integers) -> int:
        """Join levels and count the equations left open. It ends once each effect is all one."""
        left, effects = 0, len(self.offsets) - 1
        for band in self.bands:
            left += band.tie(parents)
            if np.count_nonzero((parents == np.arange(self.size)) & self._is_used) == effects:
                return 0
        return left

    def _open_rows(self, parents: Integers) -> Iterator[Integers]:
        """Yield the levels of each open equation's row, beside those of the row before it."""
        seen = np.zeros(min(_SEEN_SLOTS, 2 ** (64 * self.size).bit_length()), np.uint64)
        for band in self.bands:
            rows = band.open_rows(parents, seen)
            yield np.hstack([band.levels[rows], band.levels[rows - 1]])


def _rooted(parents: Integers) -> Integers:
    while ((higher := parents[parents]) != parents).any():
        parents = higher
    return parents


def _ranges(sizes: Integers, rows: int) -> Iterator[tuple[int, int]]:
    """Split the groups into runs of about that many rows."""
    ends = np.cumsum(sizes)
    cuts = np.searchsorted(ends, np.arange(rows, ends[-1], rows), "right")
    return pairwise(np.unique([0, *cuts, len(sizes)]).tolist())
