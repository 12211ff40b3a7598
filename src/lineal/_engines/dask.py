"""The engine on Dask: a task for each part, and a tree of tasks that adds up their results."""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed

from lineal._engines.progress import Progress
from lineal._engines.threads import P, R, blas_threads, reduce_pairwise
from lineal._errors import LinealError
from lineal._text import reason


@dataclass(frozen=True)
class Dask:
    """Parts may hold Dask's promises, or be one: a worker finds the values in their place.

    Dask runs a lost task again, and each task has one place in the tree, so no part counts twice.
    """

    # For the work that stays in this process.
    threads: int
    progress: Progress
    # None for Dask's default scheduler.
    client: Any

    def map(self, parts: Iterable[P], function: Callable[[P], R]) -> Iterator[R]:
        client, remaining = self._client(), iter(parts)
        at_once = 4 * max(sum(client.nthreads().values()) if client else self.threads, 1)
        with self.progress.bar() as advance:
            while some := list(islice(remaining, at_once)):
                with _explained():
                    results = dask.compute(*_tasks(some, function), scheduler=client)
                advance(sum(map(_size, some)))
                yield from results

    def map_reduce(
        self, parts: Iterable[P], function: Callable[[P], R], combine: Callable[[R, R], R]
    ) -> R | None:
        listed, client = list(parts), self._client()
        tasks, adding = _tasks(listed, function), _shared(combine)
        root = reduce_pairwise(tasks, lambda a, b: delayed(_combine)(adding, a, b))
        sizes = {task.key: _size(part) for task, part in zip(tasks, listed, strict=True)}
        if root is None:
            return None
        with self.progress.bar() as advance, _explained():
            advance(0)
            if client is None:
                with Callback(posttask=lambda key, *_: advance(sizes.get(key, 0))):
                    found: R = root.compute(optimize_graph=False)
                return found
            return _watch(client, root, [task for task in tasks if sizes[task.key]], sizes, advance)  # type: ignore[no-any-return]

    def keep(self, parts: Iterable[P], function: Callable[[P], Any]) -> list[Any]:
        """Promises of results that stay with the workers."""
        with _explained():
            return list(dask.persist(*_tasks(list(parts), function), scheduler=self._client()))

    def _client(self) -> Any:
        with suppress(ImportError, ValueError):
            from distributed import default_client

            return self.client or default_client()
        return self.client


def _tasks(parts: Sequence[Any], function: Callable[[Any], Any]) -> list[Delayed]:
    shared, tasks = _shared(function), []
    for part in parts:
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        pickler.promises = []
        pickler.dump(part)
        tasks.append(delayed(_work)(shared, stream.getvalue(), *pickler.promises))
    return tasks


def _shared(function: Callable[..., Any]) -> Delayed:
    """Sent once, as bytes: Dask would take a dataclass or a tuple apart."""
    return delayed(pickle.loads)(cloudpickle.dumps(function))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    promises: list[Delayed]

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Delayed):
            return None
        self.promises.append(value)
        return len(self.promises) - 1


class _Unpickler(pickle.Unpickler):
    values: Sequence[Any]

    def persistent_load(self, position: int) -> Any:
        return self.values[position]


def _work(function: Callable[[Any], Any], part: bytes, *values: Any) -> Any:
    unpickler = _Unpickler(io.BytesIO(part))
    unpickler.values = values
    with np.errstate(all="ignore"), blas_threads(1):
        return function(unpickler.load())


def _combine(combine: Callable[[Any, Any], Any], first: Any, later: Any) -> Any:
    with np.errstate(all="ignore"):
        return combine(first, later)


def _size(part: Any) -> int:
    return 0 if isinstance(part, Delayed) else int(part.size)


def _watch(
    client: Any, root: Delayed, tasks: list[Delayed], sizes: dict[Any, int], advance: Any
) -> Any:
    from distributed import as_completed

    # Waiting on the tasks themselves would keep all their results in the workers' memory.
    marks = [delayed(_mark)(task) for task in tasks]
    futures = client.compute([root, *marks], optimize_graph=False)
    size_of = {future.key: sizes[task.key] for future, task in zip(futures[1:], tasks, strict=True)}
    try:
        for future in as_completed(futures, loop=client.loop):
            if future.key not in size_of or future.status == "error":
                break
            advance(size_of[future.key])
        return (future if future.status == "error" else futures[0]).result()
    finally:
        for future in futures:
            future.release()


def _mark(result: Any) -> None:
    return None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_dasks = type(error).__module__.startswith(("distributed", "concurrent"))
        if not is_dasks and not isinstance(error, ImportError):
            raise
        raise LinealError(
            f"The cluster failed: {reason(error)}. Its scheduler and workers need this version of "
            "lineal, and memory for a part each."
        ) from error
