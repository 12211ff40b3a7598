"""Running a fitted model over new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lineal._data.screen import complete_rows, require_sound_weights
from lineal._design.block import batches_of, with_derived
from lineal._design.design import Design, Factor
from lineal._design.syntax import renamed
from lineal._engines.progress import executor_for
from lineal._errors import InputError, OptionError
from lineal._fit.inputs import open_inputs
from lineal._fitted import Fitted
from lineal._inference.predictor import Gaps, Predictor
from lineal._inference.rows import DIAGNOSTIC_NAMES, INTERVAL_NAMES, Interval, RowStatistics
from lineal._inference.scores import Scores
from lineal._sources.batch import Batch, Field, Part
from lineal._sources.inputs import Expected
from lineal._sources.names import Names, spellings
from lineal._sources.source import Source
from lineal._text import quote


@dataclass(frozen=True)
class NewData:
    """`target` and `weights` are columns or vectors, and default to those of the fit."""

    data: Any
    target: Any = None
    weights: Any = None
    threads: int | None = None
    progress: bool | None = None
    client: Any = None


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
        self._source, design = open_for(predictor.fitted.design, new, spellings(keep))
        source = self._source
        self._executor = executor_for(source, "Predicting", new.threads, new.progress)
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
        self._work = partial(_predict_part, predictor, design, raw, extras)
        self._gaps = Gaps()

    def __iter__(self) -> Iterator[list[Any]]:
        parts = self._source.parts(self._fields, self._executor.threads)
        for results in self._executor.map(parts, self._work):
            for columns, gaps in results:
                self._gaps += gaps
                yield columns

    @property
    def warnings(self) -> list[str]:
        found = self._gaps.warnings("left blank", self._predictor.unseen)
        return found + about_scale(self._predictor.fitted, "Predictions")


def score_model(predictor: Predictor, new: NewData) -> tuple[dict[str, Any], list[str]]:
    source, design = open_for(predictor.fitted.design, new)
    executor = executor_for(source, "Scoring", new.threads, new.progress)
    scores, gaps = Scores(), Gaps()
    parts = source.parts(design.fields, executor.threads)
    for results in executor.map(parts, partial(_score_part, predictor, design)):
        for more_scores, more_gaps in results:
            scores, gaps = scores + more_scores, gaps + more_gaps
    warnings = gaps.warnings("not scored", predictor.unseen)
    if not scores.rows:
        raise InputError(" ".join([f"{source.name} has no rows to score.", *warnings]))
    warnings += about_scale(predictor.fitted, "Scores")
    return scores.as_dict(design.weight_kind == "frequency"), warnings


def open_for(design: Design, new: NewData, also: Sequence[str] = ()) -> tuple[Source, Design]:
    """The source, and the design with its target and weights as that source names them."""
    targets = [column.name for column in design.target.columns]
    expected = Expected(
        [*design.predictor_names, *targets, *also], design.matrix_columns, targets[0]
    )
    inputs = open_inputs(new.data, expected, new.target, new.weights, client=new.client)
    source, weights = inputs.source, inputs.weights
    if not weights and design.weights and Names(source.names, "").matches(design.weights.name):
        weights = design.weights.name
    target = design.target if inputs.target is None else _reading(design.target, inputs.target)
    column = None if weights is None else Field(weights, "number")
    if (target, column, None) == (design.target, design.weights, design.cluster):
        return source, design
    return source, replace(design, target=target, weights=column, cluster=None)


def _reading(target: Factor, name: str) -> Factor:
    """The target, taken from another column. A transform still applies to it."""
    if len(target.columns) > 1:
        raise OptionError(f"{quote(target.name)} is made of several columns, so give no target.")
    column = target.columns[0]._replace(name=name)
    if target.expression is None:
        return target._replace(field=column)
    return target._replace(expression=renamed(target.expression, lambda _: name), inputs=(column,))


def about_scale(fitted: Fitted, what: str) -> list[str]:
    target = fitted.design.target
    if target.expression is None:
        return []
    return [f"{what} are on the formula's scale, {quote(target.name)}, and not transformed back."]


def _predict_part(
    predictor: Predictor, design: Design, kept: Sequence[Field], extras: Extras | None, part: Part
) -> list[tuple[list[Any], Gaps]]:
    results = []
    for batch in batches_of(design, part):
        batch = with_derived(design.derived, batch)
        values, gaps = predictor(batch)
        columns = [*(batch[column] for column in kept), values]
        if extras:
            columns += _extra_columns(extras, predictor, design, batch, values)
        results.append((columns, gaps))
    return results


def _extra_columns(
    extras: Extras, predictor: Predictor, design: Design, batch: Batch, values: Any
) -> list[Any]:
    rows = np.flatnonzero(np.isfinite(values) & predictor.has_known_levels(batch))
    if design.weights:
        require_sound_weights(design.weights, batch)
    columns = []
    if extras.interval:
        columns += extras.statistics.interval(extras.interval, design, batch, values, rows)
    if extras.diagnostics:
        columns += extras.statistics.diagnostics(design, with_derived([design.target], batch), rows)
    return columns


def _score_part(predictor: Predictor, design: Design, part: Part) -> list[tuple[Scores, Gaps]]:
    results = []
    for batch in batches_of(design, part):
        batch = with_derived([design.target, *design.derived], batch)
        complete, dropped = complete_rows(design, batch, refuse_missing=False)
        values, gaps = predictor(complete)
        known = ~np.isnan(values)
        actual = np.asarray(complete[design.target.field], dtype=np.float64)[known]
        shares = complete[design.weights][known] if design.weights else np.ones(len(actual))
        scores = Scores.of(actual, values[known], shares.astype(np.float64))
        results.append((scores, gaps + Gaps(dropped.missing_rows, dropped.missing_by_column)))
    return results
