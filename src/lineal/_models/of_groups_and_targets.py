"""What `Models` holds for groups with several targets. A key ends with the target."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from lineal._batched.flags import once_each
from lineal._design.coding import Coding
from lineal._design.impute import joint_design
from lineal._diagnosis import Diagnosis
from lineal._flow.update import open_update
from lineal._model import Model
from lineal._models.model_set import ModelSet
from lineal._models.of_groups import OfGroups
from lineal._models.of_targets import require_same_targets
from lineal._prediction.predict import JointPredictor
from lineal._rows.inputs import NewData
from lineal._storage.encoding import Json
from lineal._table import Table
from lineal._text import counted, listing


class OfGroupsAndTargets(ModelSet):
    def __init__(self, each: Iterable[OfGroups]) -> None:
        self._each = {groups.read.design.target.name: groups for groups in each}
        self.fits = [groups.fits[0] for groups in self._each.values()]
        self._by = [field.name for field in self.fits[0].coding.design.by]
        self.heading = (
            f"Linear regressions of {counted(len(self._each), 'target')} by {listing(self._by)}"
        )
        self.diagnoses = once_each({name: groups.diagnoses for name, groups in self._each.items()})

    def __len__(self) -> int:
        return sum(map(len, self._each.values()))

    def __iter__(self) -> Iterator[Hashable]:
        return self._keys(iter)

    def keys_with_models(self) -> Iterable[Hashable]:
        return self._keys(lambda groups: groups.keys_with_models())

    def _keys(self, keys_of: Callable[[OfGroups], Iterable[Hashable]]) -> Iterator[Hashable]:
        for target, groups in self._each.items():
            yield from (
                (*key, target) if isinstance(key, tuple) else (key, target)
                for key in keys_of(groups)
            )

    def _find(self, key: object) -> tuple[OfGroups, Hashable] | None:
        if not isinstance(key, tuple) or len(key) < 2 or key[-1] not in self._each:
            return None
        return self._each[key[-1]], key[:-1] if key[2:] else key[0]

    def __contains__(self, key: object) -> bool:
        return (place := self._find(key)) is not None and place[1] in place[0]

    def __getitem__(self, key: Hashable) -> Model:
        if (place := self._find(key)) is None:
            raise KeyError(f"{key!r}: a key is a tuple of {listing(self._by)} and the target.")
        return place[0][place[1]]

    def _table(self, table_of: Callable[[OfGroups], Table]) -> Table:
        tables = list(map(table_of, self._each.values()))
        names = [name for name in tables[0].columns if all(name in t.columns for t in tables)]
        columns = [(name, np.concatenate([table[name] for table in tables])) for name in names]
        targets = np.repeat(np.array(list(self._each), object), list(map(len, tables)))
        columns.insert(len(self._by), ("target" + " (key)" * ("target" in names), targets))
        return Table(dict(columns))

    def tidy(self, level: float) -> Table:
        return self._table(lambda groups: groups.tidy(level))

    def stats(self, *, is_shell: bool) -> Table:
        return self._table(lambda groups: groups.stats(is_shell=is_shell))

    def diagnoses_table(self) -> Table:
        return self._table(lambda groups: groups.diagnoses_table())

    def predictor(self, unseen: str) -> JointPredictor:
        return JointPredictor([groups.predictor(unseen) for groups in self._each.values()])

    def updated(
        self, new: NewData, refuses_seen: bool, forget: object
    ) -> tuple[ModelSet, list[Diagnosis]]:
        reads = [groups.read for groups in self._each.values()]
        joint = Coding(joint_design([read.design for read in reads]), reads[0].tally)
        rows, each, news = open_update(joint, new).stored(), [], {}
        for (name, groups), target in zip(self._each.items(), rows.design.targets, strict=True):
            narrowed = rows.under(replace(rows.design, targets=(target,)))
            updated, news[name] = groups.with_rows(narrowed, refuses_seen, forget)
            each.append(updated)
        return OfGroupsAndTargets(each), once_each(news)

    def merged(self, parts: Sequence[OfGroupsAndTargets], names: Sequence[str]) -> ModelSet:
        require_same_targets([part._each for part in parts], names)
        return OfGroupsAndTargets(
            groups.merged([part._each[target] for part in parts], names)
            for target, groups in self._each.items()
        )

    def as_json(self) -> Json:
        return {"groups_by_target": [groups.as_json() for groups in self._each.values()]}
