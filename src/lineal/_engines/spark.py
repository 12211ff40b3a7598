"""The engine on Spark: the executors work on each partition, and add up the results."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from lineal._engines.pickling import GapFiller, dumps_without
from lineal._engines.progress import Progress
from lineal._engines.threads import P, R, blas_threads, reduce_pairwise
from lineal._errors import LinealError
from lineal._text import reason

Batches: TypeAlias = Iterator[pa.RecordBatch]
_RESULTS = "number int, result binary"


@dataclass(frozen=True)
class Slot:
    """A part's placeholder for a partition of this frame. An executor gets a `Partition`."""

    frame: DataFrame


class Partition(NamedTuple):
    number: int
    batches: Batches


@dataclass(frozen=True)
class Spark:
    """An engine that pairs parts with partitions by number. The last serves all later ones.

    Spark keeps the output of only one attempt of each task, so no partition counts twice.
    """

    # For the work that stays in this process.
    threads: int
    progress: Progress

    def map(self, parts: Iterable[P], function: Callable[[P], R]) -> Iterator[R]:
        with explained():
            for row in _results(parts, function).toLocalIterator():
                yield _opened(row.result)

    def map_reduce(
        self, parts: Iterable[P], function: Callable[[P], R], combine: Callable[[R, R], R]
    ) -> R | None:
        with explained():
            ordered = _results(parts, function).repartition(1).sortWithinPartitions("number")
            rows = ordered.mapInArrow(partial(_added, combine), _RESULTS).collect()
        return _opened(rows[0].result) if rows else None


def partition_number() -> int:
    """Return the number of the partition that this executor is working on."""
    return int(TaskContext.get().partitionId())


def _results(parts: Iterable[P], function: Callable[[P], object]) -> DataFrame:
    pickles, slots = zip(*(dumps_without(p, Slot, cloudpickle.Pickler) for p in parts), strict=True)
    return slots[-1][-1].frame.mapInArrow(partial(_work, pickles, function), _RESULTS)


def _work(parts: Sequence[bytes], function: Callable[[P], object], batches: Batches) -> Batches:
    partition = Partition(number := partition_number(), batches)
    unpickler = GapFiller(parts[min(number, len(parts) - 1)], lambda _: partition)
    yield _packed(number, lambda: function(unpickler.load()))


def _added(combine: Callable[[R, R], R], batches: Batches) -> Batches:
    cells = chain.from_iterable(batch["result"] for batch in batches)
    yield _packed(0, lambda: reduce_pairwise((_opened(cell.as_py()) for cell in cells), combine))


def _packed(number: int, work: Callable[[], object]) -> pa.RecordBatch:
    """Return the work's result as a row. So is a LinealError, which no retry would mend."""
    try:
        with np.errstate(all="ignore"), blas_threads(1):
            result = work()
    except LinealError as error:
        result = error
    return pa.record_batch(
        {"number": pa.array([number], pa.int32()), "result": [cloudpickle.dumps(result)]}
    )


def _opened(pickled: bytes) -> Any:
    if isinstance(result := pickle.loads(pickled), LinealError):
        raise result
    return result


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_javas = type(error).__module__.startswith("py4j")
        if not is_javas and not isinstance(error, PySparkException):
            raise
        causes = re.findall(r"\w+Error: .*|\[[A-Z_.]+\] .*", text := str(error))
        advice = (
            " Its executors need this version of lineal, in the Python that PYSPARK_PYTHON names."
        )
        advice *= bool(re.search("ModuleNotFound|ImportError|Unpickling", text))
        cause = reason(Exception(causes[-1]) if causes else error)
        raise LinealError(f"Spark failed: {cause}.{advice}") from error
