"""The engine on Spark: the executors work on each partition, and add up the results."""

import io
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.errors import PySparkException

from lineal._engines.progress import Progress
from lineal._engines.threads import P, R, blas_threads, reduce_pairwise
from lineal._errors import LinealError
from lineal._text import reason

_RESULTS = "number int, result binary"


@dataclass(frozen=True)
class Slot:
    """In a part, it stands for a partition of this frame. An executor finds a `Partition` there."""

    frame: Any


class Partition(NamedTuple):
    number: int
    batches: Iterator[Any]


@dataclass(frozen=True)
class Spark:
    """Parts go with the partitions by number, and the last serves all later ones.

    Spark keeps the output of only one attempt of each task, so no partition counts twice.
    """

    # For the work that stays in this process.
    threads: int
    progress: Progress

    def map(self, parts: Iterable[P], function: Callable[[P], R]) -> Iterator[R]:
        with explained():
            for row in _results(list(parts), function).toLocalIterator():
                yield _opened(row.result)

    def map_reduce(
        self, parts: Iterable[P], function: Callable[[P], R], combine: Callable[[R, R], R]
    ) -> R | None:
        with explained():
            lined = _results(list(parts), function).repartition(1).sortWithinPartitions("number")
            rows = lined.mapInArrow(partial(_added, combine), _RESULTS).collect()
        return _opened(rows[0].result) if rows else None


def partition_number() -> int:
    """On an executor."""
    return int(TaskContext.get().partitionId())


def _results(parts: Sequence[Any], function: Callable[[Any], Any]) -> Any:
    packed = []
    for part in parts:
        pickler = _PartPickler(stream := io.BytesIO())
        pickler.dump(part)
        packed.append(stream.getvalue())
    return pickler.frame.mapInArrow(partial(_work, packed, function), _RESULTS)


class _PartPickler(cloudpickle.Pickler):  # type: ignore[misc]
    frame: Any

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, Slot):
            return None
        self.frame = value.frame
        return "partition"


class _PartUnpickler(pickle.Unpickler):
    partition: Partition

    def persistent_load(self, name: str) -> Partition:
        return self.partition


def _work(
    parts: Sequence[bytes], function: Callable[[Any], Any], batches: Iterator[Any]
) -> Iterator[Any]:
    number = partition_number()
    unpickler = _PartUnpickler(io.BytesIO(parts[min(number, len(parts) - 1)]))
    unpickler.partition = Partition(number, batches)
    yield _packed(number, lambda: function(unpickler.load()))


def _added(combine: Callable[[Any, Any], Any], batches: Iterator[Any]) -> Iterator[Any]:
    results = chain.from_iterable(batch["result"] for batch in batches)
    yield _packed(0, lambda: reduce_pairwise((_opened(own.as_py()) for own in results), combine))


def _packed(number: int, work: Callable[[], Any]) -> Any:
    """An error about the data travels as a result, since another attempt would not mend it."""
    try:
        with np.errstate(all="ignore"), blas_threads(1):
            found = work()
    except LinealError as error:
        found = error
    return pa.record_batch(
        {"number": pa.array([number], pa.int32()), "result": [cloudpickle.dumps(found)]}
    )


def _opened(result: bytes) -> Any:
    if isinstance(found := pickle.loads(result), LinealError):
        raise found
    return found


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, PySparkException) and not type(error).__module__.startswith(
            "py4j"
        ):
            raise
        causes = re.findall(r"\w+Error: .*|\[[A-Z_.]+\] .*", text := str(error))
        advice = (
            " Its executors need this version of lineal, in the Python that PYSPARK_PYTHON names."
        )
        advice *= bool(re.search("ModuleNotFound|ImportError|Unpickling", text))
        cause = reason(Exception(causes[-1]) if causes else error)
        raise LinealError(f"Spark failed: {cause}.{advice}") from error
