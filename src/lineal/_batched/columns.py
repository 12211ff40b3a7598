"""The columns of many models that share a design, of which each has those that its levels make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lineal._cached import cached_property
from lineal._design.coding import Coding, Column, LevelKey, coded_levels
from lineal._design.design import Design, Factor, categories_of, numerics_of
from lineal._design.objective import Objective
from lineal._fitted import INTERCEPT_NAME
from lineal._native.doubledouble import Integers, Mask
from lineal._native.stacks import Equations


def with_main_effects(design: Design) -> Design:
    """As it is read: a column for each level tells which models have it."""
    lacking = [(factor,) for factor in design.categories if (factor,) not in design.terms]
    return replace(design, terms=(*design.terms, *lacking))


@dataclass(frozen=True, eq=False)
class SharedColumns:
    """`coding` has all the models' levels. A model that lacks the baseline takes its next level."""

    coding: Coding
    keys: Sequence[LevelKey]

    @cached_property
    def read(self) -> Design:
        return with_main_effects(self.coding.design)

    @cached_property
    def _positions(self) -> Integers:
        return self.coding.positions(self.keys, 1, self.read)

    @cached_property
    def columns(self) -> list[Column]:
        """Those that some row has."""
        return [
            own for own, at in zip(self.coding.columns, self._positions, strict=True) if at >= 0
        ]

    @cached_property
    def names(self) -> list[str]:
        """With the intercept, even where there is none."""
        return [INTERCEPT_NAME, *(column.name for column in self.columns)]

    @property
    def dense(self) -> int:
        return len(self.read.dense_terms) + 2

    def equations(self, objective: Objective) -> Equations:
        columns = np.array([0, *self._positions[self._positions >= 0], self.dense - 1])
        is_scaled = [objective.standardize and bool(numerics_of(own.term)) for own in self.columns]
        ridges = (np.pad(objective.ridge * (np.array(is_scaled, bool) == own), 1) for own in (0, 1))
        return Equations(
            self.dense + len(self.keys), columns, self.coding.design.intercept, *ridges
        )

    @cached_property
    def level_columns(self) -> dict[Factor, list[int]]:
        """For each category, its levels' own columns, in their order."""
        position = {key: at for at, key in enumerate(self.keys, start=self.dense)}
        return {
            factor: [position[self.read.coded_terms.index((factor,)), (level,)] for level in levels]
            for factor, levels in self.coding.levels.items()
        }

    def allowed(self, present: Mapping[Factor, Mask], count: int) -> Mask:
        """Return which columns of the equations each model has, given which levels it has."""
        return np.pad(
            self._has(self.columns, present, count), ((0, 0), (1, 1)), constant_values=True
        )

    def coefficient_counts(self, present: Mapping[Factor, Mask], count: int) -> Integers:
        """Return each model's coefficients, with those of cells that no row has."""
        slopes = np.full(count, len(self.coding.columns))
        if present:
            slopes = self._has(self.coding.columns, present, count).sum(axis=1)
        return np.asarray(slopes + self.coding.design.intercept)

    def _has(self, columns: Sequence[Column], present: Mapping[Factor, Mask], count: int) -> Mask:
        levels, kept = self.coding.levels, coded_levels(self.coding.design, self.coding.levels)
        later = {factor: own & (own.cumsum(axis=1) > 1) for factor, own in present.items()}
        place = {
            factor: {level: at for at, level in enumerate(own)} for factor, own in levels.items()
        }
        drops = {
            product: [
                len(own) < len(levels[f])
                for f, own in zip(categories_of(term), choices, strict=True)
            ]
            for term, choices in kept.items()
            for product in replace(self.coding.design, terms=(term,)).products
        }
        found = np.ones((count, len(columns)), bool)
        for at, (_, term, own) in enumerate(columns):
            for factor, level, has_baseline in zip(
                categories_of(term), own, drops[term], strict=True
            ):
                found[:, at] &= (later if has_baseline else present)[factor][
                    :, place[factor][level]
                ]
        return found
