"""Files, and the options for reading them."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lineal._errors import OptionError

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Scan:
    """Files with their reading options. Make one with `lineal.scan`."""

    paths: tuple[str, ...]
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    na: tuple[str, ...] = ()
    default_na: bool = True
    skip_rows: int | None = None
    header: bool = True
    keep_totals: bool = False
    sheet: str | int | None = None


def scan(
    path: PathLike | Sequence[PathLike],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    na: str | Sequence[str] = (),
    default_na: bool = True,
    skip_rows: int | None = None,
    header: bool = True,
    keep_totals: bool = False,
    sheet: str | int | None = None,
) -> Scan:
    """Say how to read a path, a glob or a list of them. Pass the result as `data`.

    Args:
        separator: The character between cells. Found from the first rows by default.
        decimal: "." or ",". Found from the first rows by default.
        thousands: The mark between groups of digits.
        encoding: Any text encoding that Python knows.
        na: More spellings of a missing value.
        default_na: False makes "NA", "null" and the like ordinary text.
        skip_rows: The number of lines above the header. Found by default.
        header: False if the first row is data; the columns are then x0, x1, ….
        keep_totals: True fits a last row that looks like totals.
        sheet: A workbook's sheet, by name or by number from 1. By default, the first with data.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise OptionError("No files were given.")
    separator = {"\\t": "\t", "tab": "\t"}.get(separator or "", separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
        raise OptionError(f"separator must be one ASCII character or 'tab', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal must be '.' or ',', not {decimal!r}.")
    if thousands is not None:
        if len(thousands) != 1 or thousands.isalnum() or thousands in ("+", "-", decimal):
            raise OptionError(f"thousands must be one mark other than decimal, not {thousands!r}.")
        decimal = decimal or {".": ",", ",": "."}.get(thousands)
    if skip_rows is not None and (not isinstance(skip_rows, int) or skip_rows < 0):
        raise OptionError(f"skip_rows must be a whole number from 0 up, not {skip_rows!r}.")
    try:
        "".encode(encoding)
    except LookupError:
        raise OptionError(f"encoding {encoding!r} is not a known text encoding.") from None
    return Scan(
        tuple(os.fspath(item) for item in paths),
        separator,
        decimal,
        thousands,
        codecs.lookup(encoding).name,
        tuple(str(marker).strip() for marker in ([na] if isinstance(na, str) else na)),
        default_na,
        skip_rows,
        header,
        keep_totals,
        sheet,
    )


class Fingerprint(NamedTuple):
    """Enough to know a file again, under any name."""

    size: int
    digest: str
