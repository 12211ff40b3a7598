"""The executor for a run, with its progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral

from lineal._errors import OptionError
from lineal._executor import Executor, Threads
from lineal._machine import usable_cores
from lineal._sources.base import Source

# By default, work that ends sooner than this shows no bar.
_PATIENCE_SECONDS = 0.5


def executor_for(
    source: Source, label: str, threads: int | None, progress: bool | None
) -> Executor:
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise OptionError(f"threads must be a whole number from 1 up, not {threads!r}.")
    delay = 0.0 if progress else float("inf")
    if progress is None and sys.stderr is not None and sys.stderr.isatty():
        delay = _PATIENCE_SECONDS
    return Threads(int(threads or usable_cores()), partial(_bar, label, source.size, delay))


@contextmanager
def _bar(label: str, total: int | None, delay: float) -> Iterator[Callable[[int], None]]:
    due, done = time.monotonic() + delay, 0
    show: Callable[[int], None] | None = None

    def advance(size: int) -> None:
        nonlocal done, show
        done += size
        if show is None and time.monotonic() >= due:
            show = stack.enter_context(_rich_bar(label, total, transient=delay > 0))
        if show:
            show(done)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _rich_bar(label: str, total: int | None, transient: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=transient, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
        bar.update(task, total=1, completed=1)
