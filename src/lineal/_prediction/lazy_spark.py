"""Predictions for a Spark frame, as more columns of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DoubleType, StructField, StructType

from lineal._engines.spark import partition_number
from lineal._errors import InputError
from lineal._native.doubledouble import Floats
from lineal._prediction.predict import Predicting
from lineal._sources.memory.frames import Frame
from lineal._sources.names import Names
from lineal._text import quote


def predict_on_spark(
    predict: Callable[..., Floats], predictor: Predicting, frame: DataFrame
) -> DataFrame:
    """Return the frame with `predict`'s results, whose inputs and outputs `predictor` names."""
    names, outputs = frame.columns, predictor.outputs
    # A missing column is refused now, not when the result is computed.
    Names(names, "The Spark frame").positions(predictor.coding.design.input_names)
    for name in (name for name in names if name.lower() in map(str.lower, outputs)):
        raise InputError(f"The Spark frame has a column {quote(name)} already. Rename it.")
    kinds = [*(field.dataType for field in frame.schema), *[DoubleType()] * len(outputs)]
    # By position, since Spark reads dots and backticks in a name.
    schema = StructType([StructField(f"c{at}", kind) for at, kind in enumerate(kinds)])
    plain = schema.names
    work = partial(_predicted, partial(predict, unseen=predictor.unseen), names, plain)
    return frame.toDF(*plain[: len(names)]).mapInArrow(work, schema).toDF(*names, *outputs)


def _predicted(
    predict: Callable[[Frame], Floats],
    names: Sequence[str],
    plain: Sequence[str],
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    label, start = f"The Spark frame, partition {partition_number():,}", 0
    for batch in filter(len, batches):
        values = predict(Frame(batch.rename_columns(names), label, start)).reshape(len(batch), -1)
        start += len(batch)
        added = (pa.array(column, from_pandas=True) for column in values.T)
        yield pa.record_batch([*batch.columns, *added], plain)
