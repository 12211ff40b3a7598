"""How a table is laid out in its file: the separator, the header, and what is not data."""

import codecs
import csv
import re
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import NamedTuple

from lineal._errors import InputError
from lineal._sources.cells import MARKERS
from lineal._sources.memory.arrays import matrix_names
from lineal._sources.names import loosely
from lineal._sources.scan import Scan
from lineal._sources.text.totals import TOTAL_LABEL
from lineal._text import counted, quote

# In order of preference: a file with semicolons often has commas in its numbers.
_SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_LINES, _SAMPLE_BYTES = 120, 2**18
_FOOTER_LINES = 20
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?")


class Record(NamedTuple):
    cells: list[str]
    # The lines that it spans, counted from 0.
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells without the empty ones at the end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    # Cells in a row of data. A trailing separator makes that one more than there are names.
    width: int
    data_offset: int
    notes: tuple[str, ...]


def records(lines: Sequence[bytes], separator: str, first: int = 0) -> Iterator[Record]:
    text = (line.decode(errors="replace") for line in lines[first:])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=separator not in " \t")
    start = first
    # The reader gives up on a cell above 128 kB, which is no header and no footer.
    with suppress(csv.Error):
        for cells in reader:
            yield Record([cell.strip() for cell in cells], start, first + reader.line_num)
            start = first + reader.line_num


def find_layout(head: bytes, name: str, options: Scan, expected: Collection[str]) -> Layout:
    """`expected` are names that the header should hold: the surest sign of which line it is."""
    lines = head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    offsets = list(accumulate(map(len, lines), initial=len(head) - sum(map(len, lines))))
    declared = re.fullmatch(rb'(?i)"?sep=([^\w"])"?\W*', lines[0] if lines else b"")
    first = options.skip_rows or int(bool(declared))
    separator = options.separator or (declared[1].decode("latin-1") if declared else None)
    wanted = {loosely(column) for column in expected}
    # A few very long rows show as much as many short ones.
    sample = min(
        max(bisect(offsets, offsets[min(first, len(lines))] + _SAMPLE_BYTES) - first, 12),
        SAMPLE_LINES,
    )
    readings = {
        candidate: list(islice(records(lines, candidate, first), sample))
        for candidate in ([separator] if separator else _SEPARATORS)
    }
    separator = max(readings, key=lambda candidate: _merit(readings[candidate], candidate, wanted))
    if not _splits_rows(readings[separator]) and len(readings) > 1:
        separator = ","
    rows = [record for record in readings[separator] if record.filled]
    if (
        not rows
        and len(b"".join(lines[first : first + SAMPLE_LINES]).strip()) > csv.field_size_limit()
    ):
        raise InputError(
            f"{name} has no header: it begins with a cell longer than the limit of "
            f"{csv.field_size_limit():,} characters, or with a quote that does not close."
        )
    if not rows:
        below = f" below the {counted(first, 'skipped line')}" if options.skip_rows else ""
        raise InputError(f"{name} is empty{below}.")

    top = 0 if options.skip_rows is not None else _header_index(rows, wanted, options.header)
    header, body = rows[top], rows[top + options.header :]
    notes = []
    if top:
        title = quote(next(filter(None, rows[0].cells)))
        notes.append(f"{name}: skipped {counted(top, 'line')} above the table, from {title}.")
    start = header.stop if options.header else header.start
    while options.header and _is_units(body, options):
        units = body.pop(0)
        start = units.stop
        shown = quote(separator.join(units.cells))
        notes.append(f"{name}: skipped line {units.start + 1:,}, a row of units: {shown}.")

    # Only empty cells may make the rows wider or narrower than the header.
    width = _usual(len(record.cells) for record in body) if body else len(header.cells)
    extent = _usual(record.extent for record in body) if body else 0
    if width < header.extent or extent > len(header.cells):
        width = len(header.cells)
    used = max([header.extent, *(record.extent for record in body)])
    names = header.cells[: min(used, width)] if options.header else matrix_names(min(used, width))
    return Layout(separator, names, width, offsets[start], tuple(notes))


def _splits_rows(rows: Sequence[Record]) -> bool:
    filled = [record for record in rows if record.filled]
    return bool(filled) and _usual(len(record.cells) for record in filled) > 1


def _usual(values: Iterator[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _hits(record: Record, wanted: Collection[str]) -> int:
    return len({loosely(cell) for cell in record.cells}.intersection(wanted))


def _merit(rows: Sequence[Record], separator: str, wanted: Collection[str]) -> tuple[int, ...]:
    """The right separator finds the expected names, and makes rows equally long."""
    filled = [record for record in rows if record.filled]
    if not filled:
        return (-1,)
    width = _usual(len(record.cells) for record in filled)
    even = sum(len(record.cells) == width for record in filled)
    hits = max(_hits(record, wanted) for record in filled)
    if separator == " ":
        # Spaces are in all sorts of text, so they separate only with full evidence.
        return (hits, 0) if hits and width > 1 and even == len(filled) else (-1,)
    return hits, even if width > 1 else 0


def _header_index(rows: Sequence[Record], wanted: Collection[str], has_header: bool) -> int:
    usual = _usual(record.filled for record in rows)
    hits = [_hits(record, wanted) if has_header else 0 for record in rows]
    if any(hits):
        # A line of export details may name a column too, but it has fewer cells.
        return max(range(len(rows)), key=lambda i: (hits[i], min(rows[i].filled, usual)))
    if not has_header:
        return 0
    return next(i for i, record in enumerate(rows) if 2 * record.filled > usual)


def _is_units(body: Sequence[Record], options: Scan) -> bool:
    """Whether the first row has words, and no numbers, where the others have numbers."""
    if len(body) < 3 or any(NUMBER.fullmatch(cell) for cell in body[0].cells):
        return False
    markers = {"", *options.na, *(marker.lower() for marker in MARKERS), "none"}
    units = 0
    for column, cell in enumerate(body[0].cells):
        below = [row.cells[column] for row in body[1:] if column < len(row.cells)]
        below = [value for value in below if not {value, value.lower()} & markers]
        if {cell, cell.lower()} & markers or cell in ("?", "."):
            continue
        if re.match(r"[-+]?\d[\d.,]*(?![\d./])", cell) and not cell.startswith("1000"):
            return False
        if 2 * sum(bool(NUMBER.fullmatch(value)) for value in below) > len(below):
            units += 1
        elif cell in below:
            return False
    return units > 1 or units == body[0].filled == 1 < len(body[0].cells)


def without_footer(data: bytes, layout: Layout, keep_totals: bool) -> tuple[bytes, list[str]]:
    """A file's last chunk without its totals and closing remarks, and what they were."""
    lines = data.removesuffix(b"\x1a").splitlines(keepends=True)
    first = max(len(lines) - _FOOTER_LINES, 0)
    if sum(line.count(b'"') for line in lines[first:]) % 2:
        return data, []
    rows = list(records(lines, layout.separator, first))
    if not rows or rows[-1].stop < len(lines):
        return data, []
    end, removed = len(rows), []
    while end:
        record = rows[end - 1]
        label = next(filter(None, record.cells), "")
        if not record.filled:
            pass
        elif not keep_totals and _is_total(record, label, data):
            removed.append(f"left out the row labelled {quote(label)} (--keep-totals keeps it)")
        elif len(layout.names) > 1 and _is_remark(rows[:end], layout):
            removed.append(f"skipped a closing line, {quote(label)}")
        else:
            break
        end -= 1
    if not removed:
        return b"".join(lines), []
    return b"".join(lines[: rows[end].start]), removed[::-1]


def inner_total(data: bytes | bytearray, separator: str) -> str | None:
    """The label of a row of totals or subtotals among the data, if there seems to be one."""
    if not any(word[1] in data and word in data for word in (b"otal", b"OTAL")):
        return None
    edge = re.escape(separator.encode()) + rb'"\r\n'
    for found in islice(re.finditer(rb"(?:otal|OTAL)[sS]?:? *(?![^%b])" % edge, data), 100):
        cell = re.split(rb"[%b]" % edge, data[max(found.start() - 60, 0) : found.end()])[-1]
        if re.fullmatch(rb"(?i)(?:.* |sub-?)?totals?:? *", cell):
            return cell.decode(errors="replace").strip()
    return None


def _is_total(record: Record, label: str, data: bytes) -> bool:
    """A label that also stands on other rows is a level of the data."""
    return (
        bool(TOTAL_LABEL.fullmatch(label))
        and any(NUMBER.fullmatch(cell) for cell in record.cells)
        and data.count(label.encode()) == 1
    )


def _is_remark(rows: Sequence[Record], layout: Layout) -> bool:
    """Whether the last row is a comment, or prose that an empty row sets off from the table."""
    if rows[-1].cells[0].startswith(("# ", "```")) or (
        rows[-1].filled == 1 and ": " in rows[-1].cells[0]
    ):
        return True
    for record in reversed(rows):
        if not record.filled:
            return True
        is_short = record.filled == 1 or 2 * len(record.cells) <= layout.width
        if not is_short or not record.cells[0] or NUMBER.fullmatch(record.cells[0]):
            return False
    return False
