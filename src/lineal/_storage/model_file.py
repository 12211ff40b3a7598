"""The model file: versioned JSON with a checksum. docs/model-file.md describes the format."""

import hashlib
import json
import os
from collections.abc import Callable

from lineal._errors import InputError
from lineal._output import local_path, replacing
from lineal._rows.total import T
from lineal._storage.encoding import Json
from lineal._text import printable, reason

FORMAT = "lineal-model"
VERSION = 3


def write(body: Json, path: str | os.PathLike[str]) -> None:
    document = {"format": FORMAT, "version": VERSION, "checksum": _checksum(body), **body}
    lines = (f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items())
    with replacing(path) as stream:
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read(path: str | os.PathLike[str], convert: Callable[[Json], T]) -> T:
    name, file = printable(os.fspath(path)), local_path(path)
    try:
        body = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"{name} cannot be read: {reason(error)}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name} is damaged, or is not a lineal model file: it is not JSON ({reason(error)})."
        ) from None
    if not isinstance(body, dict) or body.pop("format", None) != FORMAT:
        raise InputError(f"{name} is not a lineal model file. Save one with fit -o or Model.save.")
    version, checksum = body.pop("version", None), body.pop("checksum", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, from a newer lineal. This one reads up to "
            f"version {VERSION}: upgrade lineal."
        )
    if version not in range(1, VERSION + 1) or checksum != _checksum(body):
        raise InputError(f"{name} is damaged: its content does not match its checksum.")
    try:
        if version < VERSION:
            from lineal._storage.migration import migrated

            body = migrated(body)
        return convert(body)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{name} is damaged: {reason(error)}.") from None


def _checksum(body: Json) -> str:
    """Return a digest of the content, so that re-indenting or new line ends do no harm."""
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
