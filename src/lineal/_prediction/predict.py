"""Running a fitted model over new rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from lineal._errors import InputError
from lineal._native.doubledouble import Floats
from lineal._prediction.measures import ErrorMeasures
from lineal._prediction.predictor import Gaps, has_known_levels
from lineal._prediction.row_statistics import (
    DIAGNOSTIC_NAMES,
    INTERVAL_NAMES,
    Interval,
    RowStatistics,
)
from lineal._problem.problem import Problem
from lineal._rows.inputs import NewData, open_for
from lineal._rows.screen import Piece, require_sound_weights
from lineal._rows.total import T
from lineal._sources.batch import Batch, Field
from lineal._sources.names import Names, spellings
from lineal._text import quote, quoted_listing


@dataclass(frozen=True)
class Extras:
    """What is wanted beside the predictions."""

    statistics: RowStatistics
    interval: Interval | None = None
    diagnostics: bool = False


class Predicting(Protocol):
    """For one model or for many. With several outputs, the values have a row for each."""

    @property
    def fitted(self) -> Any:
        """It has a `design` and `levels`."""

    @property
    def unseen(self) -> str: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    def __call__(self, batch: Batch) -> tuple[Floats, Gaps]: ...


class Predictions:
    """A stream of batches of the columns in `names`. `warnings` is complete once it has ended."""

    def __init__(
        self,
        predictor: Predicting,
        new: NewData,
        keep: Sequence[str] = (),
        extras: Extras | None = None,
    ) -> None:
        self._predictor = predictor
        self._data = open_for(
            predictor.fitted.design, predictor.fitted.levels, new, "Predicting", spellings(keep)
        )
        source, design = self._data.source, self._data.design
        kept = list(dict.fromkeys(Names(source.names, source.name).expand(keep))) if keep else []
        outputs, self._fields = list(predictor.outputs), list(design.predictor_fields)
        if extras and extras.interval:
            outputs += INTERVAL_NAMES
        if extras and extras.diagnostics:
            outputs += DIAGNOSTIC_NAMES
            self._fields += design.target.columns
        if extras and design.weights:
            self._fields.append(design.weights)
        for name in set(kept) & set(outputs):
            raise InputError(f"A kept column is named {quote(name)}, like an output. Rename it.")
        self.names = kept + outputs
        raw = [Field(name, "raw") for name in kept]
        self._fields = list(dict.fromkeys(self._fields + raw))
        self._work = partial(_predict, predictor, raw, extras)
        self._gaps = Gaps()

    def __iter__(self) -> Iterator[list[Any]]:
        return self.each(list)

    def each(self, convert: Callable[[list[Any]], T]) -> Iterator[T]:
        """The batches, each converted by the worker that made it."""
        for found, gaps in self._data.mapped(partial(self._work, convert), self._fields):
            self._gaps += gaps
            yield found

    @property
    def warnings(self) -> list[str]:
        found = self._gaps.warnings("left blank", self._predictor.unseen)
        return found + about_scale(self._predictor.fitted, "Predictions")


def score_model(predictor: Predicting, new: NewData) -> tuple[dict[str, Any], list[str]]:
    data = open_for(predictor.fitted.design, predictor.fitted.levels, new, "Scoring")
    return scores_of([predictor], data)[0]


def scores_of(
    predictors: Sequence[Predicting], data: Problem
) -> list[tuple[dict[str, Any], list[str]]]:
    """For each of the data's targets, with its warnings."""
    sums, found = [(ErrorMeasures(), Gaps())] * len(predictors), []
    for more in data.mapped(partial(_score_each, predictors)):
        sums = [(a + c, b + d) for (a, b), (c, d) in zip(sums, more, strict=True)]
    for predictor, (scores, gaps) in zip(predictors, sums, strict=True):
        warnings = gaps.warnings("not scored", predictor.unseen)
        if not scores.rows:
            raise InputError(" ".join([f"{data.source.name} has no rows to score.", *warnings]))
        warnings += about_scale(predictor.fitted, "Scores")
        found.append((scores.as_dict(data.design.weight_kind == "frequency"), warnings))
    return found


def about_scale(fitted: Any, what: str) -> list[str]:
    made = quoted_listing(target.name for target in fitted.design.targets if target.expression)
    return [f"{what} are on the formula's scale, {made}, and not transformed back."] * bool(made)


def about_scales(fits: Iterable[Any]) -> list[str]:
    """Of several models' predictions, each once."""
    return list(dict.fromkeys(note for own in fits for note in about_scale(own, "Predictions")))


def _predict(
    predictor: Any,
    kept: Sequence[Field],
    extras: Extras | None,
    convert: Callable[[list[Any]], Any],
    piece: Piece,
) -> tuple[Any, Gaps]:
    design, batch = piece.design, piece.batch
    values, gaps = predictor(batch)
    columns = [*(batch[column] for column in kept), *np.atleast_2d(values)]
    if extras:
        rows = np.flatnonzero(
            np.isfinite(values) & has_known_levels(predictor.fitted.levels, batch)
        )
        if design.weights:
            require_sound_weights(design.weights, batch)
        if extras.interval:
            known = rows[predictor.is_estimable(batch)[rows]]
            columns += extras.statistics.interval(extras.interval, design, batch, values, known)
        if extras.diagnostics:
            columns += extras.statistics.diagnostics(design, batch, rows)
    return convert(columns), gaps


def _score_each(predictors: Sequence[Predicting], piece: Piece) -> list[tuple[ErrorMeasures, Gaps]]:
    if len(predictors) == 1:
        return [_score(predictors[0], piece)]
    designs = (replace(piece.design, targets=(target,)) for target in piece.design.targets)
    return [
        _score(own, Piece(design, piece.batch))
        for own, design in zip(predictors, designs, strict=True)
    ]


def _score(predictor: Predicting, piece: Piece) -> tuple[ErrorMeasures, Gaps]:
    complete, dropped = piece.screened()
    design, batch = complete.design, complete.batch
    values, gaps = predictor(batch)
    known = ~np.isnan(values)
    actual = np.asarray(batch[design.target.field], dtype=np.float64)[known]
    shares = batch[design.weights][known] if design.weights else np.ones(len(actual))
    scores = ErrorMeasures.of(actual, values[known], shares.astype(np.float64))
    return scores, gaps + Gaps(dropped.missing_rows, dropped.missing_by_column)
