"""Folders whose files are not all data: a log beside them says which are."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import dropwhile
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa

from lineal._errors import InputError
from lineal._text import printable, reason

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_DELTA = "_delta_log"
_OTHER_LOGS = {".hoodie": "Hudi", "metadata": "Iceberg"}


class ComplexDeltaError(InputError):
    """A Delta table's log does more than list its files."""

    def __init__(self, root: PurePath, features: str) -> None:
        self.root, self.cause = root, f"{printable(str(root))} is a Delta table with {features}"
        super().__init__(
            f"{self.cause}, so its Parquet files alone are not its rows. Name its folder."
        )


def removed_files(store: FileSystem | None, paths: Sequence[PurePath]) -> set[PurePath]:
    """Return the files that lie in a Delta table and are no part of its latest version."""
    # A link to one of its folders leads into the table too.
    real = cache(lambda folder: folder if store else Path(folder).resolve())
    named = {real(p.parent) / p.name: p for p in paths if p.suffix == ".parquet"}
    if not named:
        return set()
    from pyarrow import fs

    store, gone = store or fs.LocalFileSystem(), set()
    parents = {path.parent for path in named}
    # A table's root lies above its partitions, or above a folder named "data" there.
    roots = {next(dropwhile(lambda up: "=" in up.name, [at, *at.parents])) for at in parents}
    roots |= {root.parent for root in roots if root.name == "data" or len(root.name) <= 2}
    for root in (root for root in roots if root.name):
        try:
            logs = {
                log: store.get_file_info(fs.FileSelector(str(root / log), allow_not_found=True))
                for log in (_DELTA, *_OTHER_LOGS)
            }
        except OSError:
            continue
        logs["metadata"] = [i for i in logs["metadata"] if i.path.endswith(".metadata.json")]
        for log in filter(logs.get, _OTHER_LOGS):
            raise _unreadable(root, f"is an Apache {_OTHER_LOGS[log]} table")
        if logs[_DELTA]:
            live = _live_files(store, root, sorted(info.path for info in logs[_DELTA]))
            gone |= {named[p] for p in named if p.is_relative_to(root) and p not in live}
    return gone


def _live_files(store: FileSystem, root: PurePath, log: list[str]) -> set[PurePath]:
    live: dict[str, object] = {}
    try:
        for action in _actions(store, log):
            settings = dict((action.get("metaData") or {}).get("configuration") or ())
            if action.get("sidecar") or settings.get("delta.columnMapping.mode", "none") != "none":
                raise ComplexDeltaError(root, "column mapping or sidecar files")
            if removed := action.get("remove"):
                live.pop(removed["path"], None)
            if added := action.get("add"):
                live[added["path"]] = added.get("deletionVector")
    except (OSError, LookupError, json.JSONDecodeError, UnicodeError, pa.ArrowException) as error:
        raise _unreadable(root, f"has a Delta log that cannot be read ({reason(error)})") from None
    if any(live.values()) or any(":/" in path for path in live):
        raise ComplexDeltaError(root, "deletion vectors or files elsewhere")
    paths = {root / unquote(path) for path in live}
    if not all(info.is_file for info in store.get_file_info(list(map(str, paths)))):
        raise _unreadable(root, "is a Delta table that lacks some of its files")
    return paths


def _actions(store: FileSystem, log: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the actions of the last checkpoint and of each later commit, removals first."""
    import pyarrow.parquet as pq

    def versions(pattern: str) -> dict[str, int]:
        matches = (re.search(rf"/(\d{{20}})\.{pattern}$", path) for path in log)
        return {match.string: int(match[1]) for match in matches if match}

    checkpoints = versions(r"checkpoint[.\w-]*\.parquet")
    last = max(checkpoints.values(), default=-1)
    for path in (path for path, version in checkpoints.items() if version == last):
        with store.open_input_file(path) as file:
            rows = pq.ParquetFile(file).read(["add", "metaData", "sidecar"])
        yield from rows.to_pylist()
    commits = {path: version for path, version in versions("json").items() if version > last}
    if list(commits.values()) != list(range(last + 1, last + 1 + len(commits))):
        raise LookupError("a version is missing")
    for path in commits:
        with store.open_input_stream(path) as file:
            actions = [json.loads(line) for line in file.read().splitlines() if line.strip()]
        yield from sorted(actions, key=lambda action: "remove" not in action)


def _unreadable(root: PurePath, cause: str) -> InputError:
    return InputError(
        f"{printable(str(root))} {cause}, so its Parquet files alone are not its rows. "
        "Read it with its format's library, or DuckDB or Polars, and pass the result."
    )
