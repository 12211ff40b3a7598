"""From paths and globs to sources."""

import glob
import sys
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from lineal._errors import InputError
from lineal._sources.base import Source
from lineal._sources.delimited import Delimited
from lineal._sources.scan import Scan
from lineal._sources.streams import Chain
from lineal._text import printable, reason

STANDARD_INPUT = Path("-")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


def open_files(options: Scan, expected: Collection[str]) -> Source:
    paths = expand(options)
    if len(paths) == 1:
        return _open_file(paths[0], options, expected)

    def pieces() -> Iterator[Source]:
        return (_open_file(path, options, expected) for path in paths)

    regular = all(path.is_file() for path in paths)
    measurable = regular and not any(path.suffix.lower() in _COMPRESSIONS for path in paths)
    size = sum(path.stat().st_size for path in paths) if measurable else None
    name = f"{printable(str(paths[0]))} (first of {len(paths):,} files)"
    return Chain(name, pieces, repeatable=regular, size=size)


def expand(options: Scan) -> list[Path]:
    paths: list[Path] = []
    for pattern in options.paths:
        path = Path(pattern).expanduser()
        try:
            exists = path == STANDARD_INPUT or (bool(pattern) and path.exists())
        except (OSError, ValueError) as error:
            raise InputError(f"{printable(pattern[:200])}: {reason(error)}.") from None
        # pathlib's glob takes no absolute pattern.
        matches = [str(path)] if exists else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not matches or not pattern:
            cause = "no file matches" if any(char in pattern for char in "*?[") else "no such file"
            raise InputError(f"{printable(pattern)}: {cause}.")
        paths.extend(map(Path, matches))
    return paths


def _open_file(path: Path, options: Scan, expected: Collection[str]) -> Source:
    if path == STANDARD_INPUT:
        stream = partial(pa.input_stream, sys.stdin.buffer)
        return Delimited("standard input", stream, options, expected, None, repeatable=False)
    name = printable(str(path))
    if path.is_dir():
        raise InputError(f"{name} is a folder. Name its files, or give a glob.")
    regular = path.is_file()
    if path.suffix.lower() in (".parquet", ".pq") or (regular and _magic(path, name) == b"PAR1"):
        from lineal._sources.parquet import Parquet

        return Parquet(path, name)
    compression = _COMPRESSIONS.get(path.suffix.lower())
    size = path.stat().st_size if regular and not compression else None
    stream = partial(_open_stream, path, name, compression)
    return Delimited(name, stream, options, expected, size, repeatable=regular)


def _open_stream(path: Path, name: str, compression: str | None) -> Any:
    try:
        return pa.input_stream(path if path.is_file() else path.open("rb"), compression)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {reason(error)}.") from None


def _magic(path: Path, name: str) -> bytes:
    with _open_stream(path, name, None) as stream:
        return bytes(stream.read(4))
