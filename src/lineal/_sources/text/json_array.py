"""A JSON array of rows as JSON Lines, a few at a time."""

import io
import json
import re
from collections.abc import Callable, Iterator

import pyarrow as pa

from lineal._errors import InputError
from lineal._sources.text.chunks import MAX_LINE_BYTES
from lineal._text import counted

_BLOCK = 2**18
_GAP = re.compile(r"[\s\ufeff]*([\[\],]?)\s*")


def as_lines(open_stream: Callable[[], pa.NativeFile], name: str, encoding: str) -> pa.NativeFile:
    return pa.PythonFile(_Joined(_lines(io.TextIOWrapper(open_stream(), encoding), name)), "r")


class _Joined(io.RawIOBase):
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._waiting = lines, bytearray()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        while (size < 0 or len(self._waiting) < size) and (line := next(self._lines, None)):
            self._waiting += f"{line}\n".encode(errors="replace")
        data = bytes(self._waiting if size < 0 else self._waiting[:size])
        del self._waiting[: len(data)]
        return data


def _lines(file: io.TextIOBase, name: str) -> Iterator[str]:
    """Yield each row as one line of JSON. In an array of arrays, the first holds the names."""
    names = None
    for number, (row, text) in enumerate(_elements(file, name), start=1):
        if number == 1 and isinstance(row, list):
            names = list(map(str, row))
        elif names is not None and isinstance(row, list) and len(row) == len(names):
            yield json.dumps(dict(zip(names, row, strict=True)))
        elif names is None and isinstance(row, dict):
            yield text.replace("\n", " ")
        else:
            raise InputError(f"{name}: element {number:,} of its array is no row like the others.")


def _elements(file: io.TextIOBase, name: str) -> Iterator[tuple[object, str]]:
    decode, text, at, count = json.JSONDecoder().raw_decode, "", 0, 0
    while True:
        gap = _GAP.match(text, at)
        assert gap is not None
        if gap[1] == "]" and not (text[gap.end() :] + file.read(_BLOCK)).strip():
            return
        try:
            if gap[1] != ("," if count else "["):
                raise ValueError
            row, end = decode(text, gap.end())
        except (ValueError, RecursionError):
            more = file.read(max(_BLOCK, len(text) - at))
            if not more or len(text) - at > MAX_LINE_BYTES:
                cause = f"it breaks after {counted(count, 'element')}"
                raise InputError(f"{name} is no whole JSON array: {cause}.") from None
            text, at = text[at:] + more, 0
            continue
        yield row, text[gap.end() : end]
        at, count = end, count + 1
