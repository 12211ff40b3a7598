"""Lists whose items wait in a temporary file once memory has had its share."""

import pickle
import threading
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO, Any, Generic, TypeVar
from weakref import finalize

from lineal._errors import LinealError
from lineal._sources.spooled import close_quietly
from lineal._text import reason

T = TypeVar("T")


class Store(Generic[T]):
    """`room` is in bytes. Threads may read at once."""

    def __init__(self, room: float, items: Iterable[T] = ()) -> None:
        self._room, self._lock = room, threading.Lock()
        self._held: list[T] = []
        self._places: list[int] = []
        self._file: IO[bytes] | None = None
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        if 0 <= self._room < float("inf"):
            buffers: list[Any] = []
            size = len(pickle.dumps(item, 5, buffer_callback=buffers.append))
            self._room -= size + sum(buffer.raw().nbytes for buffer in buffers)
        self._held.append(item)
        # What does not fit is better off with none of it in memory, which the levels will need.
        while self._room < 0 and self._held:
            self._write(self._held.pop(0))

    def _write(self, item: T) -> None:
        try:
            if self._file is None:
                self._file = TemporaryFile()  # noqa: SIM115
                finalize(self, close_quietly, self._file)
            self._places.append(self._file.seek(0, 2))
            pickle.dump(item, self._file, 5)
            self._file.flush()
        except OSError as error:
            raise LinealError(
                f"The rows cannot wait in a temporary file: {reason(error)}. "
                "Set TMPDIR to a folder with room."
            ) from None

    def __len__(self) -> int:
        return len(self._held) + len(self._places)

    def __getitem__(self, at: int) -> T:
        if self._held:
            return self._held[at]
        with self._lock:
            assert self._file is not None
            self._file.seek(self._places[at])
            # The file has no name, so it holds only what was written above.
            item: T = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))
