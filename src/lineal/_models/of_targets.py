"""What `Models` holds for targets."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lineal._batched.by_target import Drafted, update_targets
from lineal._errors import InputError
from lineal._fitted import Fit
from lineal._flow.update import merge_models
from lineal._inference.statistics import measures_of
from lineal._model import Model
from lineal._prediction.predict import scores_of
from lineal._prediction.predictor import JointPredictor
from lineal._rows.inputs import NewData, open_for
from lineal._storage.many import targets_to_json
from lineal._table import Table
from lineal._text import counted, quote, quoted_listing
from lineal._wording import all_in_callers_words

_PARTICULARS = re.compile(r"\(.*?\)|\d[-+\d.,e]*|s\b")
_MEASURES = (
    "n",
    "n_missing",
    "rank",
    "df_resid",
    "sigma",
    "r2",
    "adj_r2",
    "digits",
    "ridge",
    "lasso",
)


class OfTargets(Mapping[Any, Model]):
    def __init__(self, models: dict[str, Model], warnings: Sequence[str]) -> None:
        self._models, self._said = models, warnings

    @classmethod
    def of_drafts(cls, found: Sequence[Drafted]) -> Self:
        models = {own.name: Model(own.draft, own.at) for own in found}
        return cls(models, _counted({own.name: own.warnings for own in found}))

    @classmethod
    def of_fits(cls, fits: Iterable[Fit]) -> Self:
        named = {fitted.design.target.name: fitted for fitted in fits}
        warnings = _counted({name: fitted.warnings for name, fitted in named.items()})
        return cls({name: Model(fitted) for name, fitted in named.items()}, warnings)

    def __len__(self) -> int:
        return len(self._models)

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __getitem__(self, key: Any) -> Model:
        """By name, or by position."""
        is_position = isinstance(key, Integral) and -len(self) <= int(key) < len(self)
        return self._models[list(self)[key] if is_position else key]

    def fitted_ones(self) -> Mapping[Any, Model]:
        return self

    def tidy(self, level: float = 0.95) -> Table:
        return _stacked({name: model.tidy(level).to_dicts() for name, model in self.items()})

    @property
    def stats(self) -> Table:
        rows = {}
        for name, model in self.items():
            note, measures = (
                " ".join(all_in_callers_words(model._fitted.warnings)),
                measures_of(model._fitted),
            )
            rows[name] = [{key: measures.get(key) for key in _MEASURES} | {"note": note or None}]
        return _stacked(rows)

    @property
    def fits(self) -> list[Fit]:
        return [model._fitted for model in self.values()]

    @property
    def heading(self) -> str:
        return f"Linear regressions of {counted(len(self), 'target')}"

    @property
    def warnings(self) -> Sequence[str]:
        return self._said

    def of_matrix(self, data: Any, unseen: str) -> NDArray[np.float64] | None:
        if type(data) is not np.ndarray or data.dtype not in (np.float32, np.float64):
            return None
        slopes = [model._plain_slopes(unseen) for model in self.values()]
        if any(own is None or own.shape != data.shape[1:] for own in slopes):
            return None
        with np.errstate(all="ignore"):
            values: NDArray[np.float64] = data @ np.array(slopes).T
            values += [model.intercept for model in self.values()]
            return values if np.isfinite(values.sum()) else None

    def predictor(self, unseen: str) -> JointPredictor:
        return JointPredictor([model._predictor(unseen) for model in self.values()])

    def scores(self, new: NewData, unseen: str) -> tuple[Any, list[str]]:
        joint = self.predictor(unseen)
        data = open_for(joint.fitted.design, joint.fitted.levels, new, "Scoring")
        scores, warnings = zip(*scores_of(joint.each, data), strict=True)
        table = _stacked({name: [own] for name, own in zip(self, scores, strict=True)})
        return table, _counted(dict(zip(self, warnings, strict=True)))

    def updated(self, new: NewData, refuse_seen: bool, forget: Any) -> tuple[Self, list[str]]:
        fits, news = zip(*update_targets(self.fits, new, refuse_seen, forget), strict=True)
        return self.of_fits(fits), _counted(dict(zip(self, news, strict=True)))

    def joined(self, parts: Sequence[Self], names: Sequence[str]) -> Self:
        for part, name in zip(parts, names, strict=True):
            if odd := sorted(set(part) ^ set(self)):
                raise InputError(
                    f"{names[0]} and {name} cannot be merged: only one has {quoted_listing(odd)}."
                )
        fits = [merge_models([part[target]._fitted for part in parts], names) for target in self]
        return self.of_fits(fits)

    def as_json(self) -> dict[str, Any]:
        return targets_to_json(self.fits)


def _stacked(rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> Table:
    listed = [{"target": name, **row} for name, own in rows.items() for row in own]
    columns = {key: [row[key] for row in listed] for key in listed[0]}
    # With an array among its columns, a long table is shown by its ends.
    return Table(columns | {"target": np.array(columns["target"], object)})


def _counted(said: Mapping[str, Sequence[str]]) -> list[str]:
    """Each kind once. Warnings are of one kind if they differ only in their numbers."""
    kinds: dict[str, tuple[str, dict[str, None]]] = {}
    for name, warnings in said.items():
        for warning in warnings:
            kinds.setdefault(
                _PARTICULARS.sub("", str(warning).replace(quote(name), "")), (warning, {})
            )[1][name] = None
    found = []
    for first, names in kinds.values():
        others = f", and likewise for {len(names) - 1:,} more" * (len(names) > 1)
        is_general = all(first in own for own in said.values())
        found.append(first if is_general else f"For {quote(next(iter(names)))}{others}: {first}")
    return found
