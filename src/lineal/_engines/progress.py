"""The progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import NamedTuple

# By default, work that ends sooner than this shows no bar.
_PATIENCE_SECONDS = 0.5


class Progress(NamedTuple):
    label: str
    total: int | None
    # None for a bar on a terminal only.
    wanted: bool | None

    def bar(self) -> AbstractContextManager[Callable[..., None]]:
        """Open a bar for one pass. Call the function that it gives with each part's size."""
        if self.wanted or (self.wanted is None and sys.stderr is not None and sys.stderr.isatty()):
            return _bar(self.label, self.total, 0.0 if self.wanted else _PATIENCE_SECONDS)
        return nullcontext(lambda *_: None)


QUIET = Progress("", None, False)


@contextmanager
def _bar(label: str, total: int | None, delay: float) -> Iterator[Callable[..., None]]:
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
