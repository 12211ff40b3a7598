"""From files to sources, by their format."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from lineal._errors import InputError, OptionError
from lineal._sources import arrow
from lineal._sources.cells import Notation
from lineal._sources.columns import profile_column
from lineal._sources.locations import File, find_files, not_parquet
from lineal._sources.names import loosely
from lineal._sources.profile import Profile
from lineal._sources.scan import Scan
from lineal._sources.source import Source
from lineal._sources.streams import Chain
from lineal._sources.tables.arrow_file import open_arrow_file
from lineal._sources.text.delimited import Delimited
from lineal._sources.wrapped import Noted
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
    opened = partial(
        map, partial(open_file, options, expected, _profiles(files, expected)), files, formats
    )
    if len(files) == 1:
        source: Source = next(opened())
    else:
        regular = all(file.size is not None for file in files)
        in_bytes = regular and all(map(is_divisible, files, formats))
        size = sum(file.size or 0 for file in files) if in_bytes else None
        source = Chain(
            f"{files[0].name} (first of {len(files):,} files)", opened, regular, size=size
        )
    if len({file.path if file.store else Path(file.path).resolve() for file in files}) < len(files):
        source = Noted(source, ["A file is named more than once, so its rows count again."])
    source.files, source.is_text = files, set(formats) <= {"text", "JSON Lines"}
    return source


def is_divisible(file: File, kind: str) -> bool:
    """Whether a share of its bytes is a share of its rows."""
    return kind in ("text", "Parquet") and file.path.suffix.lower() not in _COMPRESSIONS


def _partition_of(file: File, expected: Collection[str]) -> dict[str, str | None]:
    """The columns that folders such as year=2024 stand for.

    Those above what the user named hold one value, so they are columns only if asked for.
    """
    above, wanted = (
        file.path.parent.parts[: -len(file.folders) or None],
        set(map(loosely, expected)),
    )
    asked = [
        part for part in above if "=" in part and loosely(unquote(part.split("=")[0])) in wanted
    ]
    pairs = (part.split("=", 1) for part in (*asked, *file.folders) if "=" in part)
    return {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}


def _profiles(files: Sequence[File], expected: Collection[str]) -> dict[str, Profile]:
    """Of the partitions over all the files. "NA" is missing among numbers, or else a level."""
    values: defaultdict[str, set[str]] = defaultdict(set)
    for file in (file for file in files if "=" in str(file.path)):
        for key, text in _partition_of(file, expected).items():
            values[key].add(text or "")
    profiles = {}
    for key, texts in values.items():
        # Each stands for many rows, so none is an identifier or a stray word.
        column = arrow.from_strings(sorted(texts) * 3)
        profiles[key] = profile_column(column, Notation())
        if profiles[key].content in ("empty", "text"):
            profiles[key] = profile_column(column, Notation(default_markers=False))
    return profiles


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


def open_file(
    options: Scan, expected: Collection[str], profiles: Mapping[str, Profile], file: File, kind: str
) -> Source:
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

        return Parquet(file, _partition_of(file, expected), profiles)
    if kind == "workbook":
        from lineal._sources.text.workbook import open_workbook

        return open_workbook(file, options, expected)
    if kind == "JSON Lines":
        from lineal._sources.text.json_lines import JsonLines

        return JsonLines(name, stream, options.encoding, size)
    return open_arrow_file(file)
