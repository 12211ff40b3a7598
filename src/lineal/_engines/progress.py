"""The executor for a run, with its progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral
from typing import Any

from lineal._engines.threads import Executor, Threads
from lineal._errors import OptionError
from lineal._machine import usable_cores
from lineal._solvers.descent.state import Epoch
from lineal._sources.source import Source

# By default, work that ends sooner than this shows no bar.
_PATIENCE_SECONDS = 0.5


def executor_for(
    source: Source | None,
    label: str,
    threads: int | None,
    progress: bool | None,
    total: int | None = None,
) -> Executor:
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise OptionError(f"threads must be a whole number from 1 up, not {threads!r}.")
    if source and source.is_spread:
        return cluster_executor(source.client, label, source.size, progress, threads)
    bar = partial(_bar, label, source.size if source else total, progress)
    return Threads(int(threads or usable_cores()), bar)


def cluster_executor(
    client: Any, label: str, total: int | None, progress: bool | None, threads: int | None = None
) -> Executor:
    from lineal._engines.dask import Cluster

    return Cluster(int(threads or usable_cores()), partial(_bar, label, total, progress), client)


@contextmanager
def epoch_bar(
    total: int | None, progress: bool | None, noun: str = "Epoch"
) -> Iterator[Callable[[Epoch], None]]:
    with _bar("", total, progress) as advance:
        yield lambda epoch: advance(1, f"{noun} {epoch.epoch:,}, loss {epoch.loss:.6g}")


@contextmanager
def _bar(label: str, total: int | None, progress: bool | None) -> Iterator[Callable[..., None]]:
    delay = 0.0 if progress else float("inf")
    if progress is None and sys.stderr is not None and sys.stderr.isatty():
        delay = _PATIENCE_SECONDS
    due, done = time.monotonic() + delay, 0
    show: Callable[[int, str], None] | None = None

    def advance(size: int, text: str = label) -> None:
        nonlocal done, show
        done += size
        if show is None and time.monotonic() >= due:
            show = stack.enter_context(_rich_bar(total, transient=delay > 0))
        if show:
            show(done, text)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _rich_bar(total: int | None, transient: bool) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=transient, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text)
        bar.update(task, total=1, completed=1)
