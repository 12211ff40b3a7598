"""A summary of rows from which absorbed effects were swept, and what was swept out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count
from typing import TYPE_CHECKING, Any

import numpy as np

from lineal._cached import cached_property
from lineal._design.coding import LevelKey
from lineal._design.tally import Tally
from lineal._native.doubledouble import UNIT, Floats, Integers, Mask
from lineal._sources.batch import Level
from lineal._summary.cholesky import RANK_TOLERANCE
from lineal._summary.summary import EMPTY_EXPONENT, NO_PAIRS, Pairs, Summary

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Effect:
    """One absorbed effect. Arrays run over its levels, some of which may have no rows."""

    # For each of the crossed columns, its value at each level.
    labels: tuple[Sequence[Level], ...]
    weights: Floats
    # The rows, in which a frequency above 1 counts as two.
    sizes: Integers
    # The level's part in each of the summary's columns but the ones.
    table: Floats
    # With several effects: a row is identified if these add up to 0 modulo the prime.
    null_vector: Integers | None = None
    # For a slope: the mean and the mean square of its variable.
    means: Floats | None = None
    mean_squares: Floats | None = None
    # In a model with slopes: effects that add up to within ±1 only in a row that is identified.
    free: Floats | None = None

    def mean(self, values: Floats) -> Floats:
        """Return the mean, over the fitted rows, of its part in something."""
        weights = self.weights * self.is_known
        return np.asarray(
            weights * (1 if self.means is None else self.means) @ values / weights.sum()
        )

    @cached_property
    def is_known(self) -> Mask:
        """The levels that are no singletons. A single effect keeps those, for later rows."""
        return self.sizes > 1

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.is_known))

    @cached_property
    def positions(self) -> dict[Any, int]:
        """The position of each known level. Those of crossed columns are tuples."""
        levels = zip(*self.labels, strict=True) if len(self.labels) > 1 else self.labels[0]
        return dict(compress(zip(levels, count()), self.is_known.tolist()))

    @cached_property
    def squares(self) -> Floats:
        """The weighted sum of squares of its part in each column."""
        weights = self.weights * (1 if self.mean_squares is None else self.mean_squares)
        return np.asarray(np.einsum("i,ij,ij->j", weights, self.table, self.table))


@dataclass(frozen=True, eq=False)
class Swept:
    """A summary after a sweep. A column is its shift, plus the effects' parts, plus the rest."""

    summary: Summary
    shift: Floats
    effects: tuple[Effect, ...] = ()
    # The rest is for several effects. The rank of their dummies, and the rows that were dropped:
    rank: int = 0
    dropped: Tally = field(default_factory=Tally)
    # Each column's norm about its mean before the sweep, and how far the sweep may be off.
    unswept_norms: Floats | None = None
    errors: Floats | None = None
    # Whether those errors are bounds rather than estimates, and whether they are small enough.
    is_proven: bool = True
    converged: bool = True
    # None if there were too many rows to keep it for.
    pairs: LevelPairs | None = None

    @staticmethod
    def of(summary: Summary) -> Swept:
        """Wrap a summary from which nothing was swept."""
        return Swept(summary, summary.shifts)

    @property
    def absorbed(self) -> int:
        """The degrees of freedom that the effects take."""
        return self.effects[0].count if self.is_one_way else self.rank

    @property
    def is_one_way(self) -> bool:
        return len(self.effects) == 1 and self.effects[0].means is None

    @cached_property
    def singletons(self) -> Tally:
        if not self.is_one_way:
            return self.dropped
        weights = self.effects[0].weights[self.effects[0].sizes == 1]
        total, logs = float(weights.sum()), float(np.log(weights).sum())
        return Tally(len(weights), weight=total, log_weight=logs)

    @cached_property
    def norms(self) -> Floats:
        return norms_of(self.summary)

    @cached_property
    def centred_norms(self) -> Floats:
        """Each column's norm about its mean, before the sweep."""
        if self.unswept_norms is not None:
            return self.unswept_norms
        (effect,) = self.effects
        weights = effect.weights * effect.is_known
        mean, singletons = weights @ effect.table / weights.sum(), np.flatnonzero(~effect.is_known)
        between = effect.squares - effect.weights[singletons] @ effect.table[singletons] ** 2
        between -= weights.sum() * mean**2
        # Where that has cancelled, a column is worth a second pass.
        for at in np.flatnonzero(between < 0.1 * effect.squares):
            between[at] = weights @ (effect.table[:, at] - mean[at]) ** 2
        return np.append(0.0, np.hypot(self.norms[1:], np.sqrt(between)))

    @cached_property
    def parts(self) -> Floats:
        """The norms of what was taken from each column after its shift."""
        return np.append(0.0, sum(np.sqrt(effect.squares) for effect in self.effects))

    @cached_property
    def is_explained(self) -> Mask:
        """The columns that the effects explain, by the rank rule."""
        if not self.effects:
            return np.zeros(self.summary.size, bool)
        weights = np.full(self.summary.size, self.effects[0].weights.sum())
        weights[self.summary.dense - 1] = self._offset_weight
        sizes = self.parts + np.abs(self.shift) * np.sqrt(weights)
        return np.asarray((self.norms <= RANK_TOLERANCE * sizes) & (np.arange(len(sizes)) > 0))

    @property
    def _offset_weight(self) -> float:
        """The weight with which the rounding of the target's offset may stay after the sweep.

        Equal values round alike, so one effect leaves none. Several take the rounding of a heavy
        row with them, so every row counts as those of the lightest level do.
        """
        if self.is_one_way:
            return 0.0
        means = (e.weights[e.is_known] / e.sizes[e.is_known] for e in self.effects)
        return float(min(one.min(initial=np.inf) for one in means) * self.effects[0].sizes.sum())

    def settled(self, weight: float) -> Summary:
        """Return the summary with zeros for explained columns, and with the sweep's errors.

        `weight` is that of the rows without the singletons, which a penalty is scaled by.

        An error δ in the effects is at right angles to the swept columns, so it moves a product
        by only ‖δᵢ‖·‖δⱼ‖. Rounding each row moves it by that rounding times the other column.
        """
        summary, gone = self.summary, self.is_explained
        if not self.effects:
            return summary
        loss = 1 + np.max(self.parts[~gone] / self.norms[~gone], initial=0)
        squares = summary.error**2 + 4 * len(self.effects) * UNIT * loss * summary.diagonal
        if self.errors is not None:
            squares += np.ldexp(self.errors * ~gone, -summary.exponent) ** 2
        panel, (first, second, values) = summary.panel.copy(), summary.pairs
        panel[gone], panel[:, gone[: summary.dense]] = 0.0, 0.0
        panel[0], panel[:, 0] = 0.0, 0.0
        panel[0, 0] = np.ldexp(weight, -2 * summary.exponent[0])
        stays = ~(gone[first] | gone[second])
        return replace(
            summary,
            exponent=np.where(gone, EMPTY_EXPONENT, summary.exponent),
            error=np.where(gone, 0.0, np.sqrt(squares)),
            panel=panel,
            pairs=Pairs(first[stays], second[stays], values[stays]),
        )

    def faded(self, share: float) -> Swept:
        """Return it with every row's weight times that share. Several effects take no new rows."""
        effects = tuple(replace(effect, weights=effect.weights * share) for effect in self.effects)
        return replace(self, summary=self.summary.faded(share), effects=effects)

    def of_terms(self, dense: Integers, coded: Sequence[int]) -> Swept:
        """Keep only those dense columns and coded terms."""
        keyed = (at for (term, _), at in self.summary.position.items() if term in coded)
        kept = np.array([*dense, *keyed], np.intp)
        return replace(
            self,
            summary=self.summary.of_terms(dense, coded),
            shift=self.shift[kept],
            effects=tuple(replace(e, table=e.table[:, kept[1:] - 1]) for e in self.effects),
            unswept_norms=None if self.unswept_norms is None else self.unswept_norms[kept],
            errors=None if self.errors is None else self.errors[kept],
        )


def norms_of(summary: Summary) -> Floats:
    return np.asarray(np.ldexp(np.sqrt(summary.diagonal), summary.exponent))


def keyed(dense: Summary, keys: Sequence[LevelKey]) -> Summary:
    """Return the summary with its last dense columns, which have no shift, as coded ones."""
    edge = dense.size - len(keys)
    first, second = (edge + at for at in np.nonzero(np.triu(dense.panel.hi[edge:, edge:])))
    pairs = Pairs(first, second, dense.panel[first, second]) if keys else NO_PAIRS
    scales = dense.shift[:edge], dense.exponent, dense.error
    return Summary(*scales, tuple(keys), dense.panel[:, :edge].copy(), pairs)


class LevelPairs:
    """The matrix DᵀWD for all the effects' dummies D. It is made when first used."""

    def __init__(self, make: Callable[[], csr_array]) -> None:
        self._make = make

    @cached_property
    def matrix(self) -> csr_array:
        matrix, self._make = self._make(), lambda: matrix
        return matrix

    def __reduce__(self) -> tuple[object, ...]:
        """Leave the rows behind."""
        return LevelPairs, (self.matrix.copy,)


def dummies_of(sizes: Sequence[int], codes: Sequence[Integers]) -> csr_array:
    from scipy.sparse import csr_array

    columns = np.column_stack(codes) + np.cumsum([0, *sizes[:-1]])
    arrays = np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * len(sizes)
    return csr_array(arrays, (len(columns), sum(sizes)))


def pair_weights(sizes: Sequence[int], codes: Sequence[Integers], weights: Floats) -> csr_array:
    dummies = dummies_of(sizes, codes)
    return (dummies.T @ (dummies * weights[:, None])).tocsr()
