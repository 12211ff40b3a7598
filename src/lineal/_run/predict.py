"""Running a fitted model over new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lineal._design.screen import complete_rows
from lineal._errors import InputError
from lineal._fitted import Fitted
from lineal._inference.predictor import Gaps, Predictor
from lineal._inference.scores import Scores
from lineal._run.inputs import open_inputs
from lineal._run.progress import executor_for
from lineal._sources.base import Batch, Field, Part
from lineal._sources.inputs import Expected, open_source
from lineal._sources.names import Names, spellings


class Predictions:
    """A stream of batches of columns: the kept ones, then the predictions.

    `warnings` is complete once the stream has ended.
    """

    def __init__(
        self,
        predictor: Predictor,
        data: Any,
        keep: Sequence[str] = (),
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._predictor = predictor
        self._source = source = open_source(data, _expected(predictor.fitted, spellings(keep)))
        self._executor = executor_for(source, "Predicting", threads, progress)
        kept = list(dict.fromkeys(Names(source.names, source.name).expand(keep))) if keep else []
        self._kept = [Field(name, "raw") for name in kept]
        self.names = [*kept, "prediction"]
        if "prediction" in kept:
            raise InputError('A kept column is named "prediction", like the output. Rename it.')
        self._gaps = Gaps()

    def __iter__(self) -> Iterator[list[Any]]:
        fields = [*self._predictor.fitted.design.predictor_fields, *self._kept]
        parts = self._source.parts(fields, self._executor.threads)
        for results in self._executor.map(
            parts, partial(_predict_part, self._predictor, self._kept)
        ):
            for columns, gaps in results:
                self._gaps += gaps
                yield columns

    @property
    def warnings(self) -> list[str]:
        return self._gaps.warnings("left blank", self._predictor.unseen)


def score_model(
    predictor: Predictor,
    data: Any,
    target: Any,
    weights: Any,
    threads: int | None = None,
    progress: bool | None = None,
) -> tuple[dict[str, Any], list[str]]:
    fitted = predictor.fitted
    design = fitted.design
    inputs = open_inputs(data, target, weights, _expected(fitted, [design.target.field.name]))
    source, weight_name = inputs.source, inputs.weights
    names = Names(source.names, source.name)
    if weights is None and design.weights and names.matches(design.weights.name):
        weight_name = design.weights.name
    response = design.target
    if inputs.target is not None:
        response = response._replace(field=response.field._replace(name=inputs.target))
    scored = replace(
        design, target=response, weights=Field(weight_name, "number") if weight_name else None
    )
    executor = executor_for(source, "Scoring", threads, progress)

    def score_batch(batch: Batch) -> tuple[Scores, Gaps]:
        complete, dropped = complete_rows(scored, batch, refuse_missing=False)
        values, gaps = predictor(complete)
        known = ~np.isnan(values)
        actual = np.asarray(complete[response.field], dtype=np.float64)[known]
        shares = complete[scored.weights][known] if scored.weights else np.ones(len(actual))
        skipped = Gaps(dropped.missing_rows, dropped.missing_by_column)
        return Scores.of(actual, values[known], shares.astype(np.float64)), gaps + skipped

    scores, gaps = Scores(), Gaps()
    parts = source.parts(scored.fields, executor.threads)
    for results in executor.map(parts, lambda part: list(map(score_batch, part.batches()))):
        for more_scores, more_gaps in results:
            scores, gaps = scores + more_scores, gaps + more_gaps
    warnings = gaps.warnings("not scored", predictor.unseen)
    if not scores.rows:
        raise InputError(" ".join([f"{source.name} has no rows to score.", *warnings]))
    return scores.as_dict(design.weight_kind == "frequency"), warnings


def _expected(fitted: Fitted, also: Sequence[str]) -> Expected:
    design = fitted.design
    return Expected([*design.predictor_names, *also], design.matrix_columns, design.target.name)


def _predict_part(
    predictor: Predictor, kept: Sequence[Field], part: Part
) -> list[tuple[list[Any], Gaps]]:
    results = []
    for batch in part.batches():
        values, gaps = predictor(batch)
        results.append(([*(batch[column] for column in kept), values], gaps))
    return results
