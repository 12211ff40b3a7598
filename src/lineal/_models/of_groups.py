"""What `Models` holds for groups."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import compress
from typing import Any, Self

import numpy as np

from lineal._batched import results
from lineal._batched.by_group import merge_groups, update_groups
from lineal._batched.grouped import Grouped
from lineal._batched.predictor import GroupPredictor
from lineal._model import Model
from lineal._prediction.predict import score_model
from lineal._rows.inputs import NewData
from lineal._storage.many import groups_to_json
from lineal._table import Table
from lineal._text import counted, listing


class OfGroups(Mapping[Any, Model]):
    def __init__(self, grouped: Grouped) -> None:
        self._grouped = grouped

    def __len__(self) -> int:
        return len(self._grouped.order)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._grouped.positions)

    def __contains__(self, key: object) -> bool:
        return _as_held(key) in self._grouped.positions

    def __getitem__(self, key: Any) -> Model:
        return Model(self._grouped.fitted(self._grouped.positions[_as_held(key)]))

    def fitted_ones(self) -> Mapping[Any, Model]:
        has_model = np.isfinite(self._grouped.solved.residual_squares).tolist()
        return _Chosen(self, dict.fromkeys(compress(self, has_model)))

    def tidy(self, level: float = 0.95) -> Table:
        with np.errstate(all="ignore"):
            return results.tidy(self._grouped, level)

    @property
    def stats(self) -> Table:
        with np.errstate(all="ignore"):
            return results.stats(self._grouped)

    @property
    def fits(self) -> list[Grouped]:
        return [self._grouped]

    @property
    def heading(self) -> str:
        design, rows = self._grouped.design, counted(self._grouped.coding.tally.rows, "row")
        by = listing(own.name for own in design.by)
        title = f"Linear regressions of {design.target.name} by {by}"
        return f"{title}: {counted(len(self), 'group')}, {rows} used"

    @property
    def warnings(self) -> Sequence[str]:
        return self._grouped.warnings

    def of_matrix(self, data: Any, unseen: str) -> None:
        """There is no short way."""

    def predictor(self, unseen: str) -> GroupPredictor:
        return GroupPredictor(self._grouped, unseen)

    def scores(self, new: NewData, unseen: str) -> tuple[Any, list[str]]:
        return score_model(self.predictor(unseen), new)

    def updated(self, new: NewData, refuse_seen: bool, forget: Any) -> tuple[Self, list[str]]:
        grouped, warnings = update_groups(self._grouped, new, refuse_seen, forget)
        return type(self)(grouped), warnings

    def joined(self, parts: Sequence[Self], names: Sequence[str]) -> Self:
        return type(self)(merge_groups([own._grouped for own in parts], names))

    def as_json(self) -> dict[str, Any]:
        return groups_to_json(self._grouped)


def _as_held(key: Any) -> Any:
    """A date is held as text."""
    if isinstance(key, tuple):
        return tuple(map(_as_held, key))
    key = key.astype("M8[us]").item() if isinstance(key, np.datetime64) else key
    return str(key).removesuffix(" 00:00:00") if isinstance(key, date) else key


class _Chosen(Mapping[Any, Model]):
    """Some of the models, which are still made on demand."""

    def __init__(self, models: Mapping[Any, Model], keys: dict[Any, None]) -> None:
        self._models, self._keys = models, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __getitem__(self, key: Any) -> Model:
        return self._models[key]
