"""The estimates of absorbed effects, and their part in predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from lineal._design.design import effect_name
from lineal._errors import LinealError
from lineal._fitted import Fit
from lineal._native.doubledouble import Floats, Integers, Mask
from lineal._native.peeling import PRIME
from lineal._rows.lookup import label_of, looked_up
from lineal._sources.batch import Batch
from lineal._table import Table


class EffectEstimates:
    """The first effect holds the constant. Without the target, it is what slopes alone imply."""

    def __init__(self, fitted: Fit, has_target: bool = True) -> None:
        sums = fitted.before_steps
        assert sums is not None
        swept, columns = sums.swept, sums.slope_columns(fitted.coding)
        vector = np.zeros(swept.summary.size)
        vector[columns[columns >= 0]] = -fitted.slopes[columns >= 0]
        vector[sums.target] = has_target
        self.terms, self.effects = fitted.design.absorbed, swept.effects
        self.values = [effect.table @ vector[1:] for effect in swept.effects]
        self.values[0] += swept.shift @ vector
        self._shift, self._columns = swept.shift, columns

    def mean_row(self) -> Floats:
        """Return each slope's column averaged over the fitted rows."""
        means = sum(np.average(e.table, 0, e.weights * e.is_known) for e in self.effects)
        return np.where(self._columns >= 0, (self._shift + np.append(0, means))[self._columns], 0)

    @property
    def blinds(self) -> list[Integers]:
        """Empty if every combination of known levels is identified."""
        blinds = [(e.blind, e.is_known) for e in self.effects if e.blind is not None]
        is_split = any(np.ptp(blind[is_known]) for blind, is_known in blinds)
        return [blind for blind, _ in blinds] if is_split else []

    def positions(
        self, batch: Batch, unseen: Counter[tuple[str, str | None]], refuses: bool
    ) -> list[Integers]:
        """Each row's level in each effect: -2 if it is unseen, and -1 if it is missing."""
        pairs = zip(self.terms, self.effects, strict=True)
        return [
            looked_up(effect.positions, batch, [f.field for f in term], unseen, refuses)
            for term, effect in pairs
        ]

    def tables(self, is_averaged: bool) -> Iterator[Floats]:
        """For `positions` to index."""
        for effect, values in zip(self.effects, self.values, strict=True):
            mean = np.average(values, weights=effect.weights * effect.is_known)
            yield np.append(values, [mean if is_averaged else np.nan, np.nan])

    def table(self) -> Table:
        """In sorted order, with the first level of each later effect at 0."""
        names, levels, estimates = list[str](), list[str](), list[Floats]()
        for term, effect, values in zip(self.terms, self.effects, self.values, strict=True):
            known = sorted(effect.positions)
            own = values[list(map(effect.positions.__getitem__, known))]
            if estimates:
                estimates[0], own = estimates[0] + own[0], own - own[0]
            names += [effect_name(term)] * len(known)
            levels += map(label_of, known)
            estimates.append(own)
        return Table({"effect": names, "level": levels, "estimate": np.hstack(estimates).tolist()})


def effects_table(fitted: Fit) -> Table:
    if not fitted.design.absorbed:
        raise LinealError('The model has no absorbed effects. They follow a bar: "y ~ x | firm".')
    return EffectEstimates(fitted).table()


def unidentified(blinds: Sequence[Integers], positions: Sequence[Integers]) -> Mask:
    total = sum(blind.take(at, mode="clip") for blind, at in zip(blinds, positions, strict=True))
    return np.asarray((total % PRIME != 0) & (np.min(positions, axis=0) >= 0))
