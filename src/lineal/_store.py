"""The one store on disk: a list whose items wait in a temporary file once memory is full."""

import math
import pickle
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Generic, TypeVar
from weakref import finalize

from lineal._errors import LinealError
from lineal._text import reason

T = TypeVar("T")


class StoreError(LinealError):
    """The temporary file cannot be written."""


class Store(Generic[T]):
    """A list that stays in memory up to `room` bytes. Threads may share it."""

    def __init__(self, room: float, items: Iterable[T] = ()) -> None:
        self._room, self._lock = room, threading.Lock()
        self._held: list[T] = []
        self._offsets: list[int] = []
        self._file: IO[bytes] | None = None
        self.written_bytes = 0
        for item in items:
            self.append(item)

    def append(self, item: T) -> int:
        """Add an item, and return its position."""
        with self._lock:
            if 0 < self._room < math.inf:
                buffers: list[pickle.PickleBuffer] = []
                size = len(pickle.dumps(item, 5, buffer_callback=buffers.append))
                self._room -= size + sum(buffer.raw().nbytes for buffer in buffers)
            self._held.append(item)
            # Once some must go, all go: the memory is better spent on the levels.
            while self._room <= 0 and self._held:
                self._write(self._held.pop(0))
            return len(self) - 1

    def _write(self, item: T) -> None:
        try:
            if self._file is None:
                self._file = TemporaryFile()  # noqa: SIM115
                finalize(self, _close_quietly, self._file)
            self._file.seek(self.written_bytes)
            pickle.dump(item, self._file, 5)
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"The rows cannot wait in a temporary file: {reason(error)}. "
                "Set TMPDIR to a folder with room."
            ) from None
        self._offsets.append(self.written_bytes)
        self.written_bytes = self._file.tell()

    def __len__(self) -> int:
        return len(self._held) + len(self._offsets)

    def __getitem__(self, at: int) -> T:
        with self._lock:
            if self._held:
                return self._held[at]
            assert self._file is not None
            self._file.seek(self._offsets[at])
            # The file has no name, so it holds only what was written above.
            item: T = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))


def _close_quietly(file: IO[bytes]) -> None:
    """Close a file whose unwritten rest is of no more use."""
    with suppress(OSError):
        file.close()
