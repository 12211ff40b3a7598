"""From paths and globs to sources."""

import glob
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from lineal._errors import InputError, OptionError
from lineal._sources.arrow_file import open_arrow_file
from lineal._sources.base import Source
from lineal._sources.delimited import Delimited
from lineal._sources.scan import Scan
from lineal._sources.streams import Chain
from lineal._text import printable, reason

STANDARD_INPUT = Path("-")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_FORMATS = {
    "Parquet": (".parquet", ".pq"),
    "Arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "JSON Lines": (".jsonl", ".ndjson", ".json"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
}
_CELL_OPTIONS = ("decimal", "thousands", "na", "default_na", "skip_rows", "header", "keep_totals")
_OPTIONS = {
    "text": (*_CELL_OPTIONS, "separator", "encoding"),
    "workbook": (*_CELL_OPTIONS, "sheet"),
    "JSON Lines": ("encoding",),
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_files(options: Scan, expected: Collection[str]) -> Source:
    paths = expand(options)
    # Only the folders below what the user named are partitions.
    named = [
        (path if path.is_dir() else path.parent).absolute().parts for path in _matches(options)
    ]
    depth = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*named, strict=False))))
    formats = {path: _format_of(path) for path in paths}
    _require_use_for(options, set(formats.values()))

    def pieces() -> Iterator[Source]:
        for path in paths:
            folders = path.parent.absolute().parts[depth:]
            yield _open_file(path, formats[path], folders, options, expected)

    if len(paths) == 1:
        return next(pieces())
    regular = all(path.is_file() for path in paths)
    in_bytes = regular and all(
        kind in ("text", "Parquet") and path.suffix.lower() not in _COMPRESSIONS
        for path, kind in formats.items()
    )
    size = sum(path.stat().st_size for path in paths) if in_bytes else None
    name = f"{printable(str(paths[0]))} (first of {len(paths):,} files)"
    return Chain(name, pieces, repeatable=regular, size=size)


def expand(options: Scan) -> list[Path]:
    return [
        path
        for match in _matches(options)
        for path in (
            _parquet_files(match) if match != STANDARD_INPUT and match.is_dir() else [match]
        )
    ]


def _matches(options: Scan) -> list[Path]:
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
        # A folder brings its files along, so what "**" finds inside it is not read again.
        found = dict.fromkeys(map(Path, matches))
        paths += [path for path in found if not any(up in found for up in path.parents)]
    if paths.count(STANDARD_INPUT) > 1:
        raise OptionError("Standard input can be read only once.")
    return paths


def _parquet_files(folder: Path) -> list[Path]:
    """As Hive and Spark write them: what begins with "_" or "." is bookkeeping."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part[0] in "_." and "=" not in part for part in path.relative_to(folder).parts)
    )
    other = next((path for path in files if _format_of(path) != "Parquet"), None)
    if other or not files:
        cause = f"but holds {printable(other.name)}" if other else "but is empty"
        raise InputError(
            f"{printable(str(folder))} is read as a folder of Parquet files, {cause}. "
            "Name the files, or give a glob."
        )
    return files


def _partition_of(folders: Sequence[str]) -> dict[str, str | None]:
    """The columns that folders such as year=2024 stand for."""
    pairs = (part.split("=", 1) for part in folders if "=" in part)
    return {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}


def could_be_csv(path: Path) -> bool:
    """Whether its name promises no other format."""
    return path.suffix.lower() not in chain(_COMPRESSIONS, *_FORMATS.values(), [".tsv"])


def _format_of(path: Path) -> str:
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path
    for kind, suffixes in _FORMATS.items():
        if inner.suffix.lower() in suffixes:
            return kind
    is_regular = path != STANDARD_INPUT and path.is_file()
    return "Parquet" if is_regular and _magic(path, printable(str(path))) == b"PAR1" else "text"


def _require_use_for(options: Scan, formats: Collection[str]) -> None:
    used = {"paths", *(option for kind in formats for option in _OPTIONS.get(kind, ()))}
    for field in fields(Scan):
        if field.name not in used and getattr(options, field.name) != field.default:
            raise OptionError(
                f"{field.name} does not apply to {' or '.join(sorted(formats))} files."
            )


def _open_file(
    path: Path, kind: str, folders: Sequence[str], options: Scan, expected: Collection[str]
) -> Source:
    if path == STANDARD_INPUT:
        stream = partial(pa.input_stream, sys.stdin.buffer)
        return Delimited("standard input", stream, options, expected, None, repeatable=False)
    name, regular = printable(str(path)), path.is_file()
    compression = _COMPRESSIONS.get(path.suffix.lower())
    size = path.stat().st_size if regular and not compression else None
    stream = partial(_open_stream, path, name, compression)
    if kind == "text":
        return Delimited(name, stream, options, expected, size, repeatable=regular)
    if not regular:
        raise InputError(f"{name} is a pipe, which only CSV can be read from.")
    if kind == "Parquet":
        from lineal._sources.parquet import Parquet

        return Parquet(path, name, _partition_of(folders))
    if kind == "workbook":
        from lineal._sources.workbook import open_workbook

        return open_workbook(path, name, options, expected)
    if kind == "JSON Lines":
        from lineal._sources.json_lines import JsonLines

        return JsonLines(name, stream, options.encoding, size)
    return open_arrow_file(path, name)


def _open_stream(path: Path, name: str, compression: str | None) -> Any:
    try:
        return pa.input_stream(path if path.is_file() else path.open("rb"), compression)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {reason(error)}.") from None


def _magic(path: Path, name: str) -> bytes:
    with _open_stream(path, name, None) as stream:
        return bytes(stream.read(4))
