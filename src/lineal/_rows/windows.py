"""Holding the rows for many epochs, in memory or on disk."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lineal._errors import LinealError
from lineal._native.doubledouble import Floats
from lineal._output import temporary_folder
from lineal._rows.packed import Packed, Packer
from lineal._text import reason

WINDOW_BYTES = 2**26


class RowWindows:
    """All the rows, a memory-sized window at a time.

    Beyond one window they go to temporary files, each shuffled as it is written. Window k then
    takes the k-th slice of every file, so it is a fair sample even of a sorted table. Without
    shuffling, the first windows stay in memory, up to `room` bytes.
    """

    def __init__(self, packer: Packer, rng: np.random.Generator | None, room: float = 0) -> None:
        self._packer, self._rng, self._room = packer, rng, room
        self._kept: list[Packed] = []
        self._waiting: list[Floats] = []
        self._files: list[Path] = []
        self._folder: TemporaryDirectory[str] | None = None
        self.whole: Packed | None = None

    def add(self, table: Floats) -> None:
        self._waiting.append(table)
        if sum(part.nbytes for part in self._waiting) >= WINDOW_BYTES:
            self._spill()

    def finish(self) -> None:
        if self._files or self._kept:
            self._spill()
        elif sum(map(len, self._waiting)):
            self.whole, self._waiting = self._packer.rows(np.concatenate(self._waiting)), []

    def __call__(
        self, rng: np.random.Generator | None = None, in_runs: bool = False
    ) -> Iterator[Packed]:
        """With `rng`, the windows and the rows in each come in a new order."""
        if self.whole is not None:
            yield self.whole if rng is None else self.whole.shuffled(rng, in_runs)
            return
        yield from self._kept
        count = len(self._files)
        for window in range(count) if rng is None else rng.permutation(count):
            if self._rng is None:
                table = np.load(self._files[window])
            else:
                table = np.concatenate([_slice(file, window, count) for file in self._files])
            if len(table):
                rows = self._packer.rows(table)
                yield rows if rng is None else rows.shuffled(rng, in_runs)

    def _spill(self) -> None:
        if not self._waiting:
            return
        table, self._waiting = np.concatenate(self._waiting), []
        self._room -= table.nbytes
        if self._room > 0:
            self._kept.append(self._packer.rows(table))
            return
        try:
            self._folder = self._folder or temporary_folder()
            self._files.append(Path(self._folder.name, f"{len(self._files)}.npy"))
            np.save(self._files[-1], table if self._rng is None else self._rng.permutation(table))
        except OSError as error:
            raise LinealError(
                f"The rows wait in temporary files, which cannot be written: {reason(error)}. "
                "Set TMPDIR to a folder with room, or pipe the rows to SGD for a single pass."
            ) from None


def _slice(file: Path, part: int, parts: int) -> Floats:
    table = np.load(file, mmap_mode="r")
    return np.array(table[len(table) * part // parts : len(table) * (part + 1) // parts])
