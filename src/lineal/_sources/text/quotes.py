"""Two stray quotes make one cell of all the rows between them, and leave a valid file."""

from collections.abc import Iterator

import numpy as np

from lineal._native.doubledouble import Integers
from lineal._sources.text.chunks import Chunk
from lineal._sources.text.layout import NUMBER, Layout, records

_MOST_SUSPECTS = 1000


def swallowed_rows(chunk: Chunk, layout: Layout) -> Iterator[str]:
    """Of cells over several lines, each of which would pass for a row."""
    if b'"' not in chunk.data:
        return
    text = np.frombuffer(chunk.data, np.uint8)
    ends = np.append(np.flatnonzero(text == (10 if b"\n" in chunk.data else 13)), len(text))

    def counts(mark: str) -> Integers:
        return np.diff(np.searchsorted(np.flatnonzero(text == ord(mark)), ends), prepend=0)

    def numbers_in(line: int) -> set[int]:
        start = ends[line - 1] + 1 if line else 0
        cells = bytes(chunk.data[start : ends[line]]).decode().split(layout.separator)
        return {at for at, cell in enumerate(cells) if NUMBER.fullmatch(cell.strip())}

    odd = np.flatnonzero(counts('"') % 2)
    is_row = counts(layout.separator) >= layout.width - 1
    opens, closes, rows_before = odd[:-1], odd[1:], np.cumsum(is_row)
    rows: Integers = rows_before[closes] - rows_before[opens]
    is_suspect = is_row[opens] & is_row[closes] & (2 * rows >= closes - opens)
    for first, last in list(zip(opens[is_suspect], closes[is_suspect], strict=True))[
        :_MOST_SUSPECTS
    ]:
        start = ends[first - 1] + 1 if first else 0
        lines = bytes(chunk.data[start : ends[last]]).splitlines(keepends=True)
        record = next(records(lines[:2], layout.separator), None)
        if record and record.stop > 1 and numbers_in(first) & numbers_in(last):
            yield (
                f"a quote opens on line {chunk.first_line + first:,} and closes on line "
                f"{chunk.first_line + last:,}, so lines that look like rows were read as one cell. "
                "If the quotes are stray, delete them"
            )
