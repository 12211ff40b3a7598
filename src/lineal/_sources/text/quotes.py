"""Two stray quotes make one cell of all the rows between them, and leave a valid file."""

from collections.abc import Iterator

import numpy as np

from lineal._diagnosis import Code, Diagnosis
from lineal._sources.text.chunks import Chunk, quoted_cells
from lineal._sources.text.layout import Layout
from lineal._sources.text.records import RawRecord


def swallowed_rows(chunk: Chunk, layout: Layout, name: str, rows: int) -> Iterator[Diagnosis]:
    """Warn of quoted cells whose lines would pass for rows. Parsing the chunk gave `rows`."""
    data, separator = chunk.data, layout.delimiter.encode()
    if b'"' not in data:
        return
    text = np.frombuffer(data, np.uint8)
    ends = np.append(np.flatnonzero(text == (10 if b"\n" in data else 13)), len(text))
    counts = np.diff(np.searchsorted(np.flatnonzero(text == separator[0]), ends), prepend=0)
    if np.count_nonzero(counts >= layout.width - 1) <= rows:
        return

    def is_row(line: int) -> bool:
        if counts[line] < layout.width - 1:
            return False
        cells = bytes(data[ends[line - 1] + 1 if line else 0 : ends[line]]).decode()
        row = RawRecord([cell.strip() for cell in cells.split(layout.delimiter)], 0, 0)
        return bool(layout.numeric) and not row.words & layout.numeric

    spans = [cell.span() for cell in quoted_cells(layout.delimiter).finditer(data)]
    lines = np.searchsorted(ends, spans).reshape(-1, 2)
    for first, last in lines[lines[:, 0] < lines[:, 1]].tolist():
        later = range(first + 1, last + 1)[:20]
        if is_row(first) and 2 * sum(map(is_row, later)) > len(later):
            yield Code.FILE_LAYOUT.saying(
                f"{name}: a quote opens on line {chunk.first_line + first:,} and closes on line "
                f"{chunk.first_line + last:,}, so lines that look like rows were read as one cell. "
                "If a quote is stray, delete it."
            )
