"""From files to sources, by their format."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from lineal._errors import InputError, OptionError
from lineal._sources.locations import File, find_files, not_parquet
from lineal._sources.scan import Scan
from lineal._sources.source import Source
from lineal._sources.streams import Chain
from lineal._sources.tables.arrow_file import open_arrow_file
from lineal._sources.text.delimited import Delimited
from lineal._text import printable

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
    files = find_files(options)
    formats = list(map(format_of, files))
    _require_use_for(options, set(formats))
    opened = partial(map, partial(open_file, options, expected), files, formats)
    if len(files) == 1:
        source: Source = next(opened())
    else:
        regular = all(file.size is not None for file in files)
        in_bytes = regular and all(map(is_divisible, files, formats))
        size = sum(file.size or 0 for file in files) if in_bytes else None
        source = Chain(
            f"{files[0].name} (first of {len(files):,} files)", opened, regular, size=size
        )
    source.files = files
    return source


def is_divisible(file: File, kind: str) -> bool:
    """Whether a share of its bytes is a share of its rows."""
    return kind in ("text", "Parquet") and file.path.suffix.lower() not in _COMPRESSIONS


def _partition_of(folders: Sequence[str]) -> dict[str, str | None]:
    """The columns that folders such as year=2024 stand for."""
    pairs = (part.split("=", 1) for part in folders if "=" in part)
    return {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}


def could_be_csv(path: PurePath) -> bool:
    """Whether its name promises no other format."""
    return path.suffix.lower() not in chain(_COMPRESSIONS, *_FORMATS.values(), [".tsv"])


def format_of(file: File) -> str:
    path = file.path
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path
    kind = next((k for k, suffixes in _FORMATS.items() if inner.suffix.lower() in suffixes), "text")
    if kind == "text" and file.size:
        with file.open() as stream:
            kind = "Parquet" if stream.read(4) == b"PAR1" else kind
    if file.found_in and kind != "Parquet":
        raise not_parquet(file.found_in, f"holds {printable(path.name)}")
    return kind


def _require_use_for(options: Scan, formats: Collection[str]) -> None:
    used = {"paths", *(option for kind in formats for option in _OPTIONS.get(kind, ()))}
    for field in fields(Scan):
        if field.name not in used and getattr(options, field.name) != field.default:
            raise OptionError(
                f"{field.name} does not apply to {' or '.join(sorted(formats))} files."
            )


def open_file(options: Scan, expected: Collection[str], file: File, kind: str) -> Source:
    compression = _COMPRESSIONS.get(file.path.suffix.lower())
    name, size, regular = file.name, None if compression else file.size, file.size is not None

    def stream() -> Any:
        return pa.input_stream(file.open(), compression)

    if kind == "text":
        return Delimited(name, stream, options, expected, size, repeatable=regular)
    if not regular:
        raise InputError(f"{name} is a pipe, which only CSV can be read from.")
    if kind == "Parquet":
        from lineal._sources.tables.parquet import Parquet

        return Parquet(file, _partition_of(file.folders))
    if kind == "workbook":
        from lineal._sources.text.workbook import open_workbook

        return open_workbook(file, options, expected)
    if kind == "JSON Lines":
        from lineal._sources.text.json_lines import JsonLines

        return JsonLines(name, stream, options.encoding, size)
    return open_arrow_file(file)
