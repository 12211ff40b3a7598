"""Files, and the options for reading them."""

import os
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
# Separators that are runs of blanks: any run; a tab or at least two spaces; or those that stand at
# the same places in each line.
BLANKS = WHITESPACE, GAPS, ALIGNED = "whitespace", "gaps", "aligned"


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
    comment: str | None = None
    last_line: int | None = None
    # Each a format, or COLUMN=FORMAT.
    date_format: tuple[str, ...] = ()
    row_names: bool | None = None


class Fingerprint(NamedTuple):
    """Enough to know a file again, under any name."""

    size: int
    digest: str
