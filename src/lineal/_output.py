"""Writing files so that a failure leaves the old ones whole, and nothing else behind."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO
from weakref import WeakSet

from lineal._errors import LinealError
from lineal._text import printable, reason

_drafts: set[Path] = set()
_folders: WeakSet[TemporaryDirectory[str]] = WeakSet()


def temporary_folder() -> TemporaryDirectory[str]:
    _folders.add(folder := TemporaryDirectory(prefix="lineal-", ignore_cleanup_errors=True))
    return folder


def discard_unfinished() -> None:
    """For a process that is about to end without unwinding."""
    for draft in list(_drafts):
        draft.unlink(missing_ok=True)
    for folder in list(_folders):
        folder.cleanup()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a draft that takes the place of `path` once it is complete and on disk."""
    named = Path(path).expanduser()
    try:
        if named.exists() and not named.is_file():
            # A device or a pipe is written to, never replaced.
            with named.open("wb") as stream:
                yield stream
            return
        target = named.resolve()
        draft = target.with_name(f".lineal-{os.urandom(6).hex()}.part")
        _drafts.add(draft)
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
            _drafts.discard(draft)
    except OSError as error:
        raise LinealError(f"Cannot write {printable(str(path))}: {reason(error)}.") from error
