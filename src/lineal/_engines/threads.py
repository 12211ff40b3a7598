"""Running a function over the parts of a source, in a fixed order."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, islice
from numbers import Integral
from typing import Protocol, TypeVar

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from lineal._engines.progress import QUIET, Progress
from lineal._errors import OptionError
from lineal._machine import usable_cores


class Sized(Protocol):
    @property
    def size(self) -> int: ...


P = TypeVar("P", bound=Sized)
R = TypeVar("R")
T = TypeVar("T")

# BLAS uses one thread on smaller matrices by itself.
_SERIAL_SIDE = 64


class Engine(Protocol):
    @property
    def threads(self) -> int: ...

    @property
    def progress(self) -> Progress: ...

    def map(self, parts: Iterable[P], function: Callable[[P], R]) -> Iterator[R]:
        """Yield results in the order of the parts, with only a few parts in memory at a time."""

    def map_reduce(
        self, parts: Iterable[P], function: Callable[[P], R], combine: Callable[[R, R], R]
    ) -> R | None:
        """Combine the results in an order that timing cannot change. No parts give None."""


@dataclass(frozen=True)
class Threads:
    threads: int
    progress: Progress = QUIET

    def map(self, parts: Iterable[P], function: Callable[[P], R]) -> Iterator[R]:
        with self.progress.bar() as advance, blas_threads(1):
            for size, result in self._run(iter(parts), function):
                advance(size)
                yield result

    def map_reduce(
        self, parts: Iterable[P], function: Callable[[P], R], combine: Callable[[R, R], R]
    ) -> R | None:
        if isinstance(parts, list) and len(parts) == 1 and not self.progress.wanted:
            with np.errstate(all="ignore"):
                return function(parts[0])
        return reduce_pairwise(self.map(parts, function), combine)

    def _run(self, parts: Iterator[P], function: Callable[[P], R]) -> Iterator[tuple[int, R]]:
        def work(part: P) -> tuple[int, R]:
            # Overflow and NaN are read from results and reported with their cause.
            with np.errstate(all="ignore"):
                return part.size, function(part)

        first = list(islice(parts, 2))
        if self.threads == 1 or len(first) < 2:
            yield from map(work, chain(first, parts))
            return
        pool = _pool(self.threads, os.getpid())
        pending: deque[Future[tuple[int, R]]] = deque()
        try:
            for part in chain(first, parts):
                pending.append(pool.submit(work, part))
                if len(pending) > 2 * self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            running = [future for future in pending if not future.cancel()]
            # Ctrl-C is answered at once, and the parts under way end unseen.
            if not isinstance(sys.exception(), KeyboardInterrupt):
                wait(running)


def side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map with a thread for each item, this one among them. A worker takes the items in turn."""
    if threading.current_thread().name.startswith("lineal_"):
        return list(map(function, items))
    pool = _pool(len(items), os.getpid()) if len(items) > 1 else None
    others = [pool.submit(function, item) for item in items[1:] if pool]
    return [function(items[0]), *(other.result() for other in others)]


@lru_cache(maxsize=4)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return a lasting pool for this process: new threads share one core for some milliseconds."""
    return ThreadPoolExecutor(threads, "lineal")


def reduce_pairwise(items: Iterable[R], combine: Callable[[R, R], R]) -> R | None:
    """Combine neighbours in a binary tree, so rounding grows with log n and not with n."""
    stack: list[R] = []
    for count, item in enumerate(items, start=1):
        stack.append(item)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [combine(*stack[-2:])]
    while len(stack) > 1:
        stack[-2:] = [combine(*stack[-2:])]
    return stack[0] if stack else None


@cache
def _blas() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_limit_lock = threading.Lock()
_limits: list[list[int]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_limit_lock.acquire,
        after_in_parent=_limit_lock.release,
        after_in_child=_limit_lock.release,
    )


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Hold BLAS to `count` threads.

    The setting belongs to the process. Where fits overlap, the last to finish restores what the
    first one found.
    """
    with _limit_lock:
        _limits.append(counts := [library.get_num_threads() for library in _blas()])
        for library, before in zip(_blas(), counts, strict=True):
            if before != count:
                library.set_num_threads(count)
    try:
        yield
    finally:
        with _limit_lock:
            for library, before in zip(_blas(), _limits.pop(), strict=True):
                library.set_num_threads(before)


def blas_threads_for(size: int, threads: int) -> AbstractContextManager[None]:
    """Limit BLAS for size × size matrices. Its threads spin after a call: only large ones gain."""
    return nullcontext() if size < _SERIAL_SIDE else blas_threads(threads if size > 500 else 1)


def thread_count(requested: int | None) -> int:
    if requested is not None and (not isinstance(requested, Integral) or requested < 1):
        raise OptionError(f"threads must be a whole number from 1 up, not {requested!r}.")
    return int(requested or usable_cores())
