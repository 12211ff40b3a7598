"""From paths, globs and object-store URLs to files."""

import glob
import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

import pyarrow as pa

from lineal._errors import InputError, OptionError
from lineal._sources.scan import Fingerprint, Scan
from lineal._text import URL, printable, reason, without_secrets

_STANDARD_INPUT = Path("-")
# A larger file is known by three blocks of it.
_HASHED_BYTES, _BLOCK_BYTES = 2**20, 2**16


@dataclass(frozen=True)
class File:
    name: str
    path: PurePath
    # None for a pipe.
    size: int | None
    # A PyArrow file system; None for this machine's.
    store: Any = None
    # The folders below what the user named, which may be partitions.
    folders: tuple[str, ...] = ()
    # The folder that the user named, if the file was found in it.
    found_in: str | None = None
    sheet: str | int | None = None

    def open(self) -> Any:
        """With random access, unless it is a pipe."""
        try:
            if self.store is not None:
                return self.store.open_input_file(str(self.path))
            if self.size is not None:
                return pa.OSFile(str(self.path))
            is_standard = self.path == _STANDARD_INPUT
            return pa.input_stream(sys.stdin.buffer if is_standard else Path(self.path).open("rb"))
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.name} cannot be read: {reason(error)}.") from None

    def fingerprint(self, size: int | None = None) -> Fingerprint | None:
        """Of the file, or of its first `size` bytes. A pipe has none."""
        if self.size is None:
            return None
        size = self.size if size is None else size
        partition = [folder for folder in self.path.parent.parts if "=" in folder]
        digest = hashlib.sha256(repr((partition, self.sheet)).encode())
        blocks = [(_BLOCK_BYTES, at) for at in (0, size // 2, size - _BLOCK_BYTES)]
        with self.open() as stream:
            for block in blocks if size > _HASHED_BYTES else [(size, 0)]:
                digest.update(stream.read_at(*block))
        return Fingerprint(size, digest.hexdigest()[:32])


def find_files(options: Scan) -> list[File]:
    if options.paths.count("-") > 1:
        raise OptionError("Standard input can be read only once.")
    matches = [
        match
        for pattern in options.paths
        for match in (_in_store(pattern) if URL.match(pattern) else _on_disk(pattern))
    ]
    named = [folder.parts for folder, _ in matches]
    depth = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*named, strict=False))))
    return [
        replace(file, folders=file.path.parent.parts[depth:], sheet=options.sheet)
        for _, files in matches
        for file in files
    ]


def _on_disk(pattern: str) -> list[tuple[PurePath, list[File]]]:
    """For each match, the folder that it is or lies in, and its files."""
    path = Path(pattern).expanduser()
    if path == _STANDARD_INPUT:
        return [(Path.cwd(), [File("standard input", path, None)])]
    try:
        exists = bool(pattern) and path.exists()
    except (OSError, ValueError) as error:
        raise InputError(f"{printable(pattern[:200])}: {reason(error)}.") from None
    # pathlib's glob takes no absolute pattern.
    names = [str(path)] if exists else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not names or not pattern:
        raise _no_match(pattern)

    def file_at(path: Path) -> File:
        size = path.stat().st_size if path.is_file() else None
        return File(printable(str(path)), path.absolute(), size)

    found: list[tuple[PurePath, list[File]]] = []
    for match in _outermost(list(map(Path, names))):
        if match.is_dir():
            inside = [file_at(path) for path in sorted(match.rglob("*")) if path.is_file()]
            found.append((match.absolute(), _data_in(match.absolute(), str(match), inside)))
        else:
            found.append((match.absolute().parent, [file_at(match)]))
    return found


def _in_store(url: str) -> list[tuple[PurePath, list[File]]]:
    from pyarrow import fs

    scheme, shown = url.partition("://")[0], without_secrets(url)
    try:
        if urlsplit(url).scheme in ("http", "https"):
            raise ValueError("download it first, or pipe it in")
        store, text = fs.FileSystem.from_uri(quote(url, safe=":/?@&=%*+"))
        pattern = fixed = PurePosixPath(text)
        if glob.has_magic(text) and store.get_file_info(text).type == fs.FileType.NotFound:
            fixed = PurePosixPath(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))
        else:
            pattern = PurePosixPath(glob.escape(text))
        infos = [store.get_file_info(str(fixed))]
        if infos[0].type == fs.FileType.Directory:
            infos += store.get_file_info(fs.FileSelector(str(fixed), recursive=True))
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = reason(type(error)(str(error).replace(url, shown)))
        raise InputError(f"{printable(shown)} cannot be read: {cause}.") from None
    paths = {PurePosixPath(i.path): i for i in infos if i.type != fs.FileType.NotFound}
    files = {
        path: File(printable(f"{scheme}://{path}"), path, paths[path].size, store)
        for path in sorted(paths)
        if paths[path].is_file
    }
    found: list[tuple[PurePath, list[File]]] = []
    for match in _outermost([p for p in sorted(paths) if _matches(p.parts, pattern.parts)]):
        if match in files:
            found.append((match.parent, [files[match]]))
        else:
            inside = [file for path, file in files.items() if path.is_relative_to(match)]
            found.append((match, _data_in(match, f"{scheme}://{match}", inside)))
    if not found:
        raise _no_match(shown)
    return found


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As on disk, a wildcard does not match the dot that hides a name."""
    is_hidden = bool(parts) and parts[0].startswith(".")
    if pattern and pattern[0] == "**":
        goes_deeper = bool(parts) and not is_hidden and _matches(parts[1:], pattern)
        return goes_deeper or _matches(parts, pattern[1:])
    if not parts or not pattern:
        return not parts and not pattern
    if is_hidden and not pattern[0].startswith("."):
        return False
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _outermost(paths: list[Any]) -> list[Any]:
    """A folder brings its files along, so what "**" finds inside it is not read again."""
    found = dict.fromkeys(paths)
    return [path for path in found if not any(up in found for up in path.parents)]


def _data_in(folder: PurePath, name: str, files: list[File]) -> list[File]:
    """As Hive and Spark write them: what begins with "_" or "." is bookkeeping."""
    kept = [
        replace(file, found_in=printable(name))
        for file in files
        if not any(p[0] in "_." and "=" not in p for p in file.path.relative_to(folder).parts)
    ]
    if not kept:
        raise not_parquet(printable(name), "is empty")
    return kept


def not_parquet(folder: str, cause: str) -> InputError:
    return InputError(
        f"{folder} is read as a folder of Parquet files, but {cause}. "
        "Name the files, or give a glob."
    )


def _no_match(pattern: str) -> InputError:
    cause = "no file matches" if glob.has_magic(pattern) else "no such file"
    return InputError(f"{printable(pattern)}: {cause}.")
