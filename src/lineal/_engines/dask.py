"""The engine on Dask: a task for each part, and a tree of tasks that adds up their results."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import cloudpickle
import dask
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed

from lineal._engines.pickling import GapFiller, dumps_without
from lineal._engines.progress import Progress
from lineal._engines.threads import P, R, Sized, blas_threads, reduce_pairwise
from lineal._errors import LinealError
from lineal._text import reason

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Dask:
    """An engine whose parts may be or hold Dask's promises, which a worker gets as values.

    Dask runs a lost task again, and each task has one place in the tree, so no part counts twice.
    """

    # For the work that stays in this process.
    threads: int
    progress: Progress
    # None for Dask's default scheduler.
    client: Client | None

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
                    total: R = root.compute(optimize_graph=False)
            else:
                total = _watch(client, root, [t for t in tasks if sizes[t.key]], sizes, advance)
        return total

    def keep(self, parts: Iterable[P], function: Callable[[P], object]) -> list[Delayed]:
        """Return promises of the results, which stay with the workers."""
        with _explained():
            return list(dask.persist(*_tasks(list(parts), function), scheduler=self._client()))

    def _client(self) -> Client | None:
        with suppress(ImportError, ValueError):
            from distributed import default_client

            return self.client or default_client()
        return self.client


def _tasks(parts: Sequence[P], function: Callable[[P], object]) -> list[Delayed]:
    shared = _shared(function)
    pickles = (dumps_without(part, Delayed, cloudpickle.Pickler) for part in parts)
    return [delayed(_work)(shared, pickled, *promises) for pickled, promises in pickles]


def _shared(function: Callable[..., object]) -> Delayed:
    """Send a function once, as bytes: Dask would take a dataclass or a tuple apart."""
    return delayed(pickle.loads)(cloudpickle.dumps(function))


def _work(function: Callable[[P], R], pickled: bytes, *values: object) -> R:
    with np.errstate(all="ignore"), blas_threads(1):
        return function(GapFiller(pickled, values.__getitem__).load())


def _combine(combine: Callable[[R, R], R], first: R, later: R) -> R:
    with np.errstate(all="ignore"):
        return combine(first, later)


def _size(part: Sized) -> int:
    return 0 if isinstance(part, Delayed) else int(part.size)


def _watch(
    client: Client,
    root: Delayed,
    tasks: list[Delayed],
    sizes: dict[Hashable, int],
    advance: Callable[[int], None],
) -> Any:
    """Compute `root`, and advance the progress bar as each of the tasks ends."""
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


def _mark(result: object) -> None:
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
