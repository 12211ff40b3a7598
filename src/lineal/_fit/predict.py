"""Running a fitted model over new rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lineal._data.screen import Piece, require_sound_weights
from lineal._data.total import T
from lineal._errors import InputError
from lineal._fit.inputs import NewData, open_for
from lineal._fitted import Fitted
from lineal._inference.predictor import Gaps, Predictor, has_known_levels
from lineal._inference.rows import DIAGNOSTIC_NAMES, INTERVAL_NAMES, Interval, RowStatistics
from lineal._inference.scores import Scores
from lineal._sources.batch import Field
from lineal._sources.names import Names, spellings
from lineal._text import quote


@dataclass(frozen=True)
class Extras:
    """What is wanted beside the predictions."""

    statistics: RowStatistics
    interval: Interval | None = None
    diagnostics: bool = False


class Predictions:
    """A stream of batches of the columns in `names`. `warnings` is complete once it has ended."""

    def __init__(
        self,
        predictor: Predictor,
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
        outputs, self._fields = ["prediction"], list(design.predictor_fields)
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


def score_model(predictor: Predictor, new: NewData) -> tuple[dict[str, Any], list[str]]:
    data = open_for(predictor.fitted.design, predictor.fitted.levels, new, "Scoring")
    scores, gaps = Scores(), Gaps()
    for more_scores, more_gaps in data.mapped(partial(_score, predictor)):
        scores, gaps = scores + more_scores, gaps + more_gaps
    warnings = gaps.warnings("not scored", predictor.unseen)
    if not scores.rows:
        raise InputError(" ".join([f"{data.source.name} has no rows to score.", *warnings]))
    warnings += about_scale(predictor.fitted, "Scores")
    return scores.as_dict(data.design.weight_kind == "frequency"), warnings


def about_scale(fitted: Fitted, what: str) -> list[str]:
    target = fitted.design.target
    if target.expression is None:
        return []
    return [f"{what} are on the formula's scale, {quote(target.name)}, and not transformed back."]


def _predict(
    predictor: Predictor,
    kept: Sequence[Field],
    extras: Extras | None,
    convert: Callable[[list[Any]], Any],
    piece: Piece,
) -> tuple[Any, Gaps]:
    design, batch = piece.design, piece.batch
    values, gaps = predictor(batch)
    columns = [*(batch[column] for column in kept), values]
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


def _score(predictor: Predictor, piece: Piece) -> tuple[Scores, Gaps]:
    complete, dropped = piece.screened()
    design, batch = complete.design, complete.batch
    values, gaps = predictor(batch)
    known = ~np.isnan(values)
    actual = np.asarray(batch[design.target.field], dtype=np.float64)[known]
    shares = batch[design.weights][known] if design.weights else np.ones(len(actual))
    scores = Scores.of(actual, values[known], shares.astype(np.float64))
    return scores, gaps + Gaps(dropped.missing_rows, dropped.missing_by_column)
