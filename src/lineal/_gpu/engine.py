"""The engine of a fit on a GPU."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial

from lineal._diagnosis import Code, Diagnosis
from lineal._engines.threads import Engine, P, R
from lineal._errors import OptionError
from lineal._gpu.arrays import cupy, on_device, require_gpu
from lineal._message import Message, option

_ACCEPT = "To ask for the CPU, use " + option("device", "cpu") + "."


class Gpu:
    """Another engine, whose threads or workers have their block products made by a GPU."""

    def __init__(self, number: int, host: Engine) -> None:
        self.number, self._host = number, host
        self.threads, self.progress = host.threads, host.progress
        # Whether a pass has made products on the GPU, and whether one has copied rows from it.
        self.has_multiplied = self.has_copied = False

    def map(self, parts: Iterable[P], function: Callable[[P], R]) -> Iterator[R]:
        return self._host.map(parts, partial(_on, self.number, threading.get_ident(), function))

    def map_reduce(
        self, parts: Iterable[P], function: Callable[[P], R], combine: Callable[[R, R], R]
    ) -> R | None:
        work = partial(_on, self.number, threading.get_ident(), function)
        return self._host.map_reduce(parts, work, combine)

    def diagnoses(self) -> tuple[Diagnosis, ...]:
        """Return a warning if the passes so far have left work to the CPU."""
        if not self.has_multiplied:
            cause = (
                "The CPU did this fit, and not the GPU, which makes products only for the exact "
                "solver, CG and a lasso's summary: not for SGD, effects, groups or windows."
            )
        elif self.has_copied:
            cause = (
                "The rows were copied from the GPU, a piece at a time, since the CPU does the work "
                "on formulas, categories, clusters and times."
            )
        else:
            return ()
        return (Code.CPU_FIT.saying(Message.of(f"{cause} ") + _ACCEPT),)


def _on(number: int, caller: int, function: Callable[[P], R], part: P) -> R:
    """On a stream for each thread, one thread's copies overlap another's products."""
    require_gpu(number)
    is_caller = threading.get_ident() == caller
    with on_device(number), nullcontext() if is_caller else cupy().cuda.Stream.ptds:
        return function(part)


def checked_device(device: object) -> str | None:
    """Return "cpu", "cuda" or "cuda:N" for a user's option, which may be PyTorch's device."""
    kind, colon, number = str(device).partition(":")
    is_gpu = kind == "cuda" and (not colon or (number.isascii() and number.isdigit()))
    if not (device is None or is_gpu or str(device) == "cpu"):
        raise OptionError(f"device must be cpu, cuda or, say, cuda:1; not {device!r}.")
    return None if device is None else str(device)


def chosen_gpu(device: object, holder: int | None) -> int | None:
    """Return the number of the GPU to work on, if any. `holder` is the one that has the data."""
    asked = checked_device(device)
    if asked is None or asked == "cpu":
        return None if asked else holder
    number = int(asked.partition(":")[2] or holder or 0)
    if holder not in (None, number):
        raise OptionError(f"The data lies on cuda:{holder}, but device is {asked}. Move the data.")
    return number
