"""A source that keeps what it has read in a temporary file, for a second pass.

That makes one possible for a pipe, and for a text file saves parsing it again.
"""

import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any
from weakref import finalize

import numpy as np

from lineal._errors import LinealError
from lineal._sources.batch import Batch, Coded, Field, Part
from lineal._sources.source import Source
from lineal._sources.wrapped import Wrapped
from lineal._text import reason

# The most that is kept where a fit can do without: the temporary folder may lie in memory.
MOST_BYTES = 2**29


class Spooled(Wrapped):
    def __init__(self, source: Source, fields: Sequence[Field], is_needed: bool) -> None:
        """Unless a second pass `is_needed`, a pipe's rows are given up where there is no room."""
        super().__init__(source)
        self._must_keep = is_needed and not source.repeatable
        self._fields, self._lock = set(fields), threading.Lock()
        self._file: IO[bytes] | None = None
        self._length, self._is_given_up = 0, False
        # Each part's size, and its batches' places in the file once it has been read.
        self._kept: list[tuple[int, list[int]]] | None = None
        self._unread = 0

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        if self.is_kept and self._fields.issuperset(fields):
            return (Part(partial(self._replayed, at), size) for size, at in self._kept or ())
        parts = self._source.parts(fields, threads)
        return self._keeping(parts) if self._kept is None and self._fields == set(fields) else parts

    def _keeping(self, parts: Iterator[Part]) -> Iterator[Part]:
        self._kept, self._unread = [], 1
        for part in parts:
            self._kept.append((part.size, places := list[int]()))
            self._count(1)
            yield replace(part, batches=partial(self._written, part, places))
        self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._unread += change
            self.is_kept = not (self._unread or self._is_given_up)
            self.repeatable = self._source.repeatable or self.is_kept

    def _written(self, part: Part, places: list[int]) -> Iterator[Batch]:
        for batch in part.batches():
            if not self._is_given_up:
                places.extend(self._write(batch))
            yield batch
        self._count(-1)

    def _write(self, batch: Batch) -> list[int]:
        columns = {field: _narrowed(values) for field, values in batch.columns.items()}
        bare = replace(batch, columns=columns, place=partial(_anywhere, self.name), notation=None)
        with self._lock:
            try:
                if self._file is None:
                    self._file = TemporaryFile()  # noqa: SIM115
                    finalize(self, close_quietly, self._file)
                start = self._file.seek(self._length)
                pickle.dump(bare, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
                self._length = self._file.tell()
            except OSError as error:
                if self._must_keep:
                    raise LinealError(
                        f"{self.name} can be read only once, and its rows cannot wait in a "
                        f"temporary file: {reason(error)}. Set TMPDIR to a folder with room."
                    ) from None
                self._is_given_up = True
                return []
            self._is_given_up |= not self._must_keep and self._length > MOST_BYTES
            return [start]

    def _replayed(self, places: list[int]) -> Iterator[Batch]:
        for start in places:
            with self._lock:
                assert self._file is not None
                self._file.seek(start)
                # The file has no name, so it holds only what was written above.
                batch = pickle.load(self._file)
            yield batch.with_columns({f: _widened(values) for f, values in batch.columns.items()})


def _anywhere(name: str, row: int) -> str:
    return name


def close_quietly(file: IO[bytes]) -> None:
    """What could not be written is of no more use."""
    with suppress(OSError):
        file.close()


def _narrowed(values: Any) -> Any:
    """In fewer bytes, where that loses nothing."""
    if isinstance(values, Coded) and len(values.levels) < 2**15:
        return Coded(
            values.codes.astype(np.int8 if len(values.levels) < 2**7 else np.int16), values.levels
        )
    if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.ndim == 1:
        for some in (values[:64], values):
            narrow = some.astype(np.float32)
            if np.count_nonzero(narrow != some) > np.count_nonzero(narrow != narrow):
                return values
        return narrow
    return values


def _widened(values: Any) -> Any:
    """The kernels read float32 as it is."""
    return (
        Coded(values.codes.astype(np.int32), values.levels) if isinstance(values, Coded) else values
    )
