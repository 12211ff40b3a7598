"""What `Models` holds for groups: a stack of their sums, or a whole fit for each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from lineal._batched import results
from lineal._batched.by_group import fit_stacked, is_stackable, merge_stacked, update_stacked
from lineal._batched.flags import Flags, once_each
from lineal._batched.grouped import Grouped, no_model
from lineal._batched.keys import as_held
from lineal._batched.predictor import GroupPredictor
from lineal._batched.separate import (
    Separate,
    SeparatePredictor,
    fit_separately,
    merge_separately,
    update_separately,
)
from lineal._cached import cached_property
from lineal._design.coding import Coding
from lineal._diagnosis import Code, Diagnosis
from lineal._fitted import Fit
from lineal._flow.prepare import Opened
from lineal._flow.update import open_update
from lineal._inference.statistics import diagnoses_table
from lineal._inference.wald import PER_TERM
from lineal._message import Message
from lineal._model import Model
from lineal._models.model_set import MEASURES, ModelSet, keyed_table, stats_row
from lineal._rows.inputs import NewData
from lineal._rows.lookup import label_of
from lineal._rows.rows import Rows
from lineal._solvers.lasso.scaled import require_bounded_terms
from lineal._spec.spec import Spec
from lineal._storage.encoding import Json
from lineal._storage.fits import diagnoses_from_json, diagnoses_to_json
from lineal._storage.many import (
    separate_from_json,
    separate_to_json,
    stacked_from_json,
    stacked_to_json,
)
from lineal._table import Table
from lineal._text import counted, listing


class OfGroups(ModelSet):
    """The models of one target."""

    # The design by which more rows are read.
    read: Coding

    @staticmethod
    def fit(opened: Opened, spec: Spec, target: int = 0) -> OfGroups:
        # Targets that share a strength need each other's errors.
        if opened.rows.design.targets[1:] and not spec.pools_targets:
            opened, target = opened.of_targets([opened.rows.design.targets[target]]), 0
        stacked = fit_stacked(opened, spec) if is_stackable(opened.rows.design, spec) else None
        groups = OfStack(stacked) if stacked else OfSeparate(fit_separately(opened, spec, target))
        require_bounded_terms(spec.objective, groups.read)
        return groups

    @staticmethod
    def from_json(body: Json) -> OfGroups:
        if "members" in body:
            return OfSeparate(separate_from_json(body))
        groups = OfStack(stacked_from_json(body))
        groups.diagnoses = diagnoses_from_json(body["diagnoses"])
        return groups

    @property
    def heading(self) -> str:  # type: ignore[override]
        design, rows = self.read.design, counted(self.fits[0].coding.tally.rows, "row")
        by = listing(field.name for field in design.by)
        title = f"Linear regressions of {design.target.name} by {by}"
        return f"{title}: {counted(len(self), 'group')}, {rows} used"

    def updated(
        self, new: NewData, refuses_seen: bool, forget: object
    ) -> tuple[OfGroups, list[Diagnosis]]:
        return self.with_rows(open_update(self.read, new), refuses_seen, forget)

    @abstractmethod
    def with_rows(
        self, rows: Rows, refuses_seen: bool, forget: object
    ) -> tuple[OfGroups, list[Diagnosis]]: ...

    def merged(self, parts: Sequence[OfGroups], names: Sequence[str]) -> OfGroups:
        held = [part.fits[0] for part in parts]
        if len(stacks := [one for one in held if isinstance(one, Grouped)]) == len(held):
            return OfStack(merge_stacked(stacks, names))
        each = [Separate.of_stacked(one) if isinstance(one, Grouped) else one for one in held]
        return OfSeparate(merge_separately(each, names))  # type: ignore[arg-type]


class OfStack(OfGroups):
    def __init__(self, grouped: Grouped) -> None:
        self._grouped, self.fits, self.read = grouped, [grouped], grouped.coding

    def __len__(self) -> int:
        return len(self._grouped.order)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._grouped.positions)

    def __contains__(self, key: object) -> bool:
        return as_held(key) in self._grouped.positions

    def __getitem__(self, key: Hashable) -> Model:
        return Model(self._grouped.fitted(self._grouped.positions[as_held(key)]))

    def keys_with_models(self) -> Iterable[Hashable]:
        return compress(self, np.isfinite(self._grouped.solved.residual_squares).tolist())

    @cached_property
    def _flags(self) -> Flags:
        return results.flags_of(self._grouped)

    @cached_property
    def diagnoses(self) -> Sequence[Diagnosis]:  # type: ignore[override]
        return [*self._grouped.notes, *results.about_groups(self._grouped, self._flags)]

    def tidy(self, level: float) -> Table:
        with np.errstate(all="ignore"):
            return results.tidy(self._grouped, level)

    def stats(self, *, is_shell: bool) -> Table:
        with np.errstate(all="ignore"):
            return results.stats(self._grouped, self._flags)

    def diagnoses_table(self) -> Table:
        return results.diagnoses_table(self._grouped, self._flags)

    def predictor(self, unseen: str) -> GroupPredictor:
        return GroupPredictor(self._grouped, unseen)

    def with_rows(
        self, rows: Rows, refuses_seen: bool, forget: object
    ) -> tuple[OfGroups, list[Diagnosis]]:
        grouped, news = update_stacked(self._grouped, rows, refuses_seen, forget)
        updated = OfStack(grouped)
        return updated, [*news, *(one for one in updated.diagnoses if one.code not in _OF_ALL_ROWS)]

    def as_json(self) -> Json:
        return stacked_to_json(self._grouped) | {"diagnoses": diagnoses_to_json(self.diagnoses)}


_OF_ALL_ROWS = Code.MISSING_ROWS, Code.TOTAL_LEVEL, Code.ALIKE_LEVELS


class OfSeparate(OfGroups):
    def __init__(self, separate: Separate) -> None:
        self._separate, self.fits, self.read = separate, [separate], separate.read
        self._members = {
            key if key[1:] else key[0]: Model(member) if isinstance(member, Fit) else member
            for key, member in separate.members.items()
        }
        by_group = {
            label_of(key): self._diagnoses_of(member) for key, member in self._members.items()
        }
        fitted = {label_of(key) for key in self.keys_with_models()}
        self.diagnoses = [
            *separate.notes,
            *once_each({name: said for name, said in by_group.items() if name in fitted}),
            *once_each(
                {name: said for name, said in by_group.items() if name not in fitted} | {"": ()}
            ),
        ]

    @staticmethod
    def _diagnoses_of(member: Model | Message) -> Sequence[Diagnosis]:
        if isinstance(member, Model):
            return member._diagnoses
        return [Code.NO_MODEL.saying("No model. " + member)]

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._members)

    def __contains__(self, key: object) -> bool:
        return as_held(key) in self._members

    def __getitem__(self, key: Hashable) -> Model:
        held: Any = as_held(key)
        if isinstance(member := self._members[held], Message):
            raise no_model(held if isinstance(held, tuple) else (held,), member)
        return member

    def keys_with_models(self) -> Iterable[Hashable]:
        return (key for key, member in self._members.items() if isinstance(member, Model))

    def _table(
        self,
        rows_of: Callable[[Model | Message], Iterable[Mapping[str, object]]],
        empty: Sequence[str] = (),
    ) -> Table:
        pairs = zip(self._separate.members, self._members.values(), strict=True)
        rows = ((key, row) for key, member in pairs for row in rows_of(member))
        return keyed_table([field.name for field in self._separate.by], rows, empty)

    def tidy(self, level: float) -> Table:
        terms = next(iter(self._separate.fits.values())).coefficient_names
        null = [{"term": term} | dict.fromkeys(PER_TERM) for term in terms]
        return self._table(
            lambda one: one.tidy(level).to_dicts() if isinstance(one, Model) else null
        )

    def stats(self, *, is_shell: bool) -> Table:
        def rows_of(member: Model | Message) -> list[dict[str, object]]:
            if isinstance(member, Model):
                return [stats_row(member, is_shell=is_shell)]
            return [dict.fromkeys(MEASURES) | {"note": member.spelled(is_shell=is_shell)}]

        return self._table(rows_of)

    def diagnoses_table(self) -> Table:
        return self._table(
            lambda one: diagnoses_table(self._diagnoses_of(one)).to_dicts(), ("code", "message")
        )

    def predictor(self, unseen: str) -> SeparatePredictor:
        return SeparatePredictor(self._separate, unseen)

    def with_rows(
        self, rows: Rows, refuses_seen: bool, forget: object
    ) -> tuple[OfGroups, list[Diagnosis]]:
        separate, news = update_separately(self._separate, rows, refuses_seen, forget)
        updated = OfSeparate(separate)
        refused = (one for one in updated.diagnoses if one.code is Code.NO_MODEL)
        by_group = {label_of(key): said for key, said in news.items()}
        return updated, [*separate.notes, *once_each(by_group), *refused]

    def as_json(self) -> Json:
        return separate_to_json(self._separate)
