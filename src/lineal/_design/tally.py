"""The count of the rows that took part, and of those that did not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lineal._sources.batch import Level
from lineal._sources.markers import Ranges
from lineal._text import listing, quote


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    missing_rows: int = 0
    zero_weight_rows: int = 0
    missing_by_column: Counter[str] = field(default_factory=Counter)
    weight: float = 0.0
    log_weight: float = 0.0
    # The total weight of each level, by the name of its factor.
    levels: Mapping[str, Counter[Level]] = field(default_factory=dict)
    # By how many rows forgetting has lessened their count.
    forgotten: float = 0.0
    # The least and greatest value of each column of numbers in a table.
    ranges: Ranges = field(default_factory=dict)

    def faded(self, share: float) -> Tally:
        """Return the tally with each row counting for that share of what it did."""
        return replace(
            self,
            weight=share * self.weight,
            log_weight=share * self.log_weight,
            levels={
                name: Counter({level: share * weight for level, weight in weights.items()})
                for name, weights in self.levels.items()
            },
            forgotten=self.rows - share * (self.rows - self.forgotten),
        )

    def without(self, gone: Tally) -> Tally:
        """Return the tally of the rows that are left, of which as large a share is forgotten."""
        rows = self.rows - gone.rows
        return replace(
            self,
            rows=rows,
            weight=self.weight - gone.weight,
            log_weight=self.log_weight - gone.log_weight,
            forgotten=self.forgotten * rows / self.rows,
        )

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.rows + other.rows,
            self.missing_rows + other.missing_rows,
            self.zero_weight_rows + other.zero_weight_rows,
            self.missing_by_column + other.missing_by_column,
            self.weight + other.weight,
            self.log_weight + other.log_weight,
            {
                name: _pooled(self.levels.get(name, Counter()), other.levels.get(name, Counter()))
                for name in {**self.levels, **other.levels}
            },
            self.forgotten + other.forgotten,
            _widest(self, other),
        )


def _widest(one: Tally, other: Tally) -> Ranges:
    first, later = one.ranges, other.ranges
    if not first or not later:
        # Rows that were not measured, as in an old file, may have had any range.
        return {} if (other if first else one).rows else first or later
    ends = {name: (*first.get(name, ()), *later.get(name, ())) for name in {**first, **later}}
    return {name: (min(values), max(values)) for name, values in ends.items()}


def _pooled(first: Counter[Level], later: Counter[Level]) -> Counter[Level]:
    """Add two counters. Their + walks both in Python, which is slow for a million levels."""
    if not first or not later:
        return first or later
    total = first.copy()
    total.update(later)
    return total


def count_by_column(counts: Counter[str]) -> str:
    return listing((f"{quote(name)} {rows:,}" for name, rows in counts.most_common()), 20)
