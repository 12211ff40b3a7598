"""How fast a machine does the three kinds of work that the solvers consist of."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from lineal._engines.threads import blas_threads


class Work(NamedTuple):
    # In matrix products.
    flops: float = 0.0
    # Read or written in order.
    bytes: float = 0.0
    # Values fetched and stored by an index.
    scattered: float = 0.0

    def __add__(self, other: "Work") -> "Work":  # type: ignore[override]
        return Work(*(a + b for a, b in zip(self, other, strict=True)))

    def times(self, factor: float) -> "Work":
        return Work(*(factor * amount for amount in self))

    def seconds(self, per_second: "Work") -> float:
        return sum(amount / rate for amount, rate in zip(self, per_second, strict=True))


# A second's work on two cores of a current server. Choices go by this, never by a clock.
REFERENCE = Work(flops=8e10, bytes=3.3e10, scattered=6e8)


@cache
def measured(threads: int) -> Work:
    """Return a second's work on this machine, from a third of a second of trials."""
    matrix = np.sin(np.arange(2.0**21)).reshape(2**12, 2**9)
    streams = np.ones((threads, max(2**24 // threads, 2**19)))
    table, positions = np.ones(2**17), np.arange(2**20) * 2654435761 % 2**17
    products = np.ones((threads, 2**9, 2**9))
    out = np.zeros((threads, len(positions)))

    with ThreadPoolExecutor(threads) as pool, blas_threads(1):

        def rate(amount: float, trial: Callable[[int], object], at_once: int = threads) -> float:
            best = np.inf
            for _ in range(7):
                start = time.perf_counter()
                list(pool.map(trial, range(at_once)))
                best = min(best, time.perf_counter() - start)
            return amount * threads / best

        flops = matrix.size * matrix.shape[1]
        return Work(
            rate(flops, lambda at: np.matmul(matrix.T, matrix, products[at])),
            rate(streams[0].nbytes, lambda at: streams[at] @ streams[at]),
            # Too short to keep threads in step, and it hardly competes with them.
            rate(len(positions) / 2, lambda at: table.take(positions, out=out[at], mode="wrap"), 1),
        )
