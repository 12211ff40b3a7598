"""Finding a file's layout: each separator gives a reading of a sample, and the best one stands."""

from __future__ import annotations

import codecs
import csv
import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile

from lineal._cached import cached_property
from lineal._errors import InputError
from lineal._sources.cells import MARKERS, Notation
from lineal._sources.memory.arrays import matrix_names
from lineal._sources.names import loosely
from lineal._sources.scan import ALIGNED, BLANKS, GAPS, WHITESPACE, Scan
from lineal._sources.text.layout import Layout, is_plainly_comment
from lineal._sources.text.records import (
    NUMBER,
    Gutters,
    Record,
    delimiter_of,
    gutters_of,
    records,
    with_tabs,
)
from lineal._text import counted, quote

# In order of preference: a file with semicolons often has commas in its numbers.
_MARKS = ("\t", ";", "|", ",")
_SAMPLE_LINES, _SAMPLE_BYTES, _LEAST_LINES = 120, 2**18, 6
# How many lines a sample takes in above the place where a table seems to begin.
_MARGIN = 30
_MARK = re.compile(rb"[ \t]*(#|%|//)")


@dataclass(frozen=True)
class _Reading:
    """The sample's rows under one separator, and the part that each plays."""

    separator: str
    header: Record | None
    above: list[Record]
    body: list[Record]
    # How many of the expected names the header has.
    hits: int
    comment: str | None
    gutters: Gutters
    # The first line of its sample.
    start: int

    @cached_property
    def width(self) -> int:
        return _usual(len(row.cells) for row in self.body or filter(None, [self.header]))

    @cached_property
    def fitting(self) -> list[Record]:
        return [row for row in self.body if len(row.cells) == self.width]

    @property
    def is_settled(self) -> bool:
        """Whether no other sample need be looked at. Prose may pass for a table of words."""
        return self.is_numeric_table or (
            self.is_table and self.hits > 0 and self.separator in _MARKS
        )

    @property
    def names_every_column(self) -> bool:
        return self.header is None or len(self.header.cells) >= self.width

    @property
    def is_table(self) -> bool:
        is_even = self.width > 1 and 2 * len(self.fitting) >= len(self.body)
        return is_even and (self.header is None or _heads(self.header, self.body, self.separator))

    @property
    def is_numeric_table(self) -> bool:
        first = self.fitting[:20]
        return self.is_table and 2 * sum(bool(row.numbers) for row in first) >= len(first)

    @property
    def score(self) -> tuple[float, ...]:
        """The right separator finds the expected names, over equally long rows of numbers."""
        # Spaces are in all sorts of text, so they separate only with full evidence.
        if self.separator in (*BLANKS, " ") and not self.is_table:
            return (-1,)
        numbers = sum(len(row.numbers) for row in self.fitting[:10]) / (self.width or 1)
        rows = len(self.fitting) * (self.width > 1)
        return (
            self.is_table and self.hits > 0,
            self.hits,
            self.is_table,
            rows,
            self.names_every_column,
            numbers * (not self.hits),
        )


def find_layout(
    head: bytes, name: str, options: Scan, expected: Collection[str], notation: Notation
) -> Layout:
    """`expected` are names that the header should hold: the surest sign of which line it is."""
    lines = head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    offsets = list(accumulate(map(len, lines), initial=len(head) - sum(map(len, lines))))
    declared = re.fullmatch(rb'(?i)"?sep=([^\w"])"?\W*', lines[0] if lines else b"")
    first = min(options.skip_rows or int(bool(declared)), len(lines))
    separator = options.separator or (declared[1].decode("latin-1") if declared else None)
    wanted = set(map(loosely, expected)) if options.header else set()
    best = None
    for start in [first] if options.skip_rows is not None else _starts(lines, first, wanted):
        # A few very long rows show as much as many short ones.
        stop = max(bisect(offsets, offsets[start] + _SAMPLE_BYTES), start + _LEAST_LINES)
        sample = lines[start : min(stop, start + _SAMPLE_LINES)]
        found = _best(sample, start, name, replace(options, separator=separator), wanted)
        is_settled = found and found.is_settled and (found.hits or not wanted)
        best = found if is_settled else best or found
        if is_settled:
            break
    if best is None:
        raise _nothing_in(name, lines[first : first + _SAMPLE_LINES], options)
    return _layout_of(best, lines, offsets, first, name, options, notation)


def _starts(lines: Sequence[bytes], first: int, wanted: Collection[str]) -> Iterator[int]:
    """Where to sample: the top; or else by a line with an expected name, or by rows of numbers."""
    remarks = takewhile(
        lambda at: _MARK.match(lines[at]) or lines[at].isspace(), range(first, len(lines))
    )
    yield (top := max(first + len(list(remarks)) - _MARGIN, first))
    later = range(top + _SAMPLE_LINES - _MARGIN, len(lines))
    if wanted and later:
        texts = ((at, loosely(lines[at][:2000].decode(errors="replace"))) for at in later)
        names = list(wanted)[:20]
        count, at = max((sum(name in text for name in names), -at) for at, text in texts)
        yield from [-at] * bool(count)
    runs = (at for at in later if all(_is_numeric(line) for line in lines[at : at + 5]))
    if (at := next(runs, -1)) >= 0:
        yield at - _MARGIN


def _is_numeric(line: bytes) -> bool:
    return len(re.findall(rb"\d", line)) > len(re.findall(rb"[A-Za-z]", line))


def _best(
    sample: list[bytes], start: int, name: str, options: Scan, wanted: Collection[str]
) -> _Reading | None:
    def under(*separators: str) -> list[_Reading]:
        found = (_read(sample, start, one, options, wanted) for one in separators)
        return list(filter(None, found))

    def is_flawless(reading: _Reading) -> bool:
        has_names = reading.hits >= sum("," not in name for name in wanted)
        is_even = len(reading.fitting) == len(reading.body) and reading.names_every_column
        return has_names and is_even and reading.is_numeric_table

    text = b"".join(sample)
    marks = [mark for mark in _MARKS if mark == "," or mark.encode() in text]
    readings = under(options.separator) if options.separator else under(*marks)
    if not (options.separator or any(map(is_flawless, readings))):
        # Fixed columns would take a row that lacks a cell for one with an empty cell.
        may_be_aligned = not any(reading.is_numeric_table for reading in readings)
        for separator in (WHITESPACE, GAPS, " ", *[ALIGNED] * may_be_aligned):
            if not any(map(is_flawless, readings)):
                readings += under(separator)
    if not readings:
        return None
    best = max(readings, key=lambda reading: reading.score)
    if best.width < 2 and not best.hits:
        return next((reading for reading in readings if reading.separator == ","), best)
    for rival in readings if not best.hits and best.is_numeric_table else ():
        are_blanks = {best.separator, rival.separator} <= {"\t", " ", *BLANKS}
        if rival is not best and rival.score == best.score and not are_blanks:
            raise InputError(
                f"{name} is a table whether {quote(best.separator)} or {quote(rival.separator)} "
                "separates its cells. Give --separator."
            )
    return best


def _read(
    sample: list[bytes], start: int, separator: str, options: Scan, wanted: Collection[str]
) -> _Reading | None:
    def split(lines: Iterable[bytes], first: int) -> list[Record]:
        text = bytes(with_tabs(b"".join(lines), separator, gutters)).splitlines(keepends=True)
        rows = records(text, delimiter_of(separator))
        return [
            Record(row.cells, row.start + first, row.stop + first) for row in rows if row.filled
        ]

    gutters = gutters_of(sample) if separator == ALIGNED else ()
    told = (options.comment or "").encode()
    marks = {
        start + at: told or found[1]
        for at, line in enumerate(sample)
        if (
            found := (
                re.match(rb"[ \t]*(%b)" % re.escape(told), line) if told else _MARK.match(line)
            )
        )
    }
    sure = {at for at in marks if told or is_plainly_comment(sample[at - start])}
    rows = split((b"\n" if start + at in sure else line for at, line in enumerate(sample)), start)
    width = _usual(len(row.cells) for row in [row for row in rows if row.numbers] or rows)
    sure |= {row.start for row in rows if row.start in marks and len(row.cells) != width}
    rows = [row for row in rows if row.start not in sure]
    # A header may stand in a comment, or after a label such as "Data:".
    others = []
    for at, line in enumerate(sample, start) if options.header else ():
        if at in marks or (separator in BLANKS and b":" in line):
            mark = b"(?:%b)*" % re.escape(marks[at]) if at in marks else b""
            bare = re.sub(rb"^\s*%b *(?:[A-Za-z]+: +)?" % mark, b"", line)
            if at in sure:
                others += split([line], at)
            if not re.match(rb"(?i)of |[,;|\t]", bare) and bare != line:
                others += split([bare], at)
    # Some programs put names in single quotes.
    quoted = [row for row in rows[:5] if all(re.fullmatch("'.+'", cell) for cell in row.cells)]
    others += [replace(row, cells=[cell[1:-1] for cell in row.cells]) for row in quoted]
    if not (rows or others):
        return None
    if options.header:
        header, hits = _header_of(rows, others, sure, separator, wanted, options)
        body = [row for row in rows if row.start >= header.stop]
    else:
        header, hits = None, 0
        body = rows[0 if options.skip_rows is not None else _first_row(rows) :]
    top = header.start if header else body[0].start
    comment = next((marks[at].decode() for at in sorted(marks) if at in sure or at == top), None)
    above = [row for row in rows if row.start < top]
    return _Reading(
        separator,
        header,
        above,
        body,
        hits,
        options.comment or (comment if sure or header else None),
        gutters,
        start,
    )


def _header_of(
    rows: list[Record],
    others: list[Record],
    comments: Collection[int],
    separator: str,
    wanted: Collection[str],
    options: Scan,
) -> tuple[Record, int]:
    """Of the rows, and the `others` that are made of comments and labelled lines."""
    candidates = sorted([*others[::-1], *rows], key=lambda row: row.start)
    if options.skip_rows is not None:
        top = rows[0].start if rows else math.inf
        candidates = [row for row in candidates if row.start <= top]
    usual, starts = _usual(row.filled for row in rows), [row.start for row in rows]
    is_numeric = any(NUMBER.fullmatch(name) for name in wanted)

    def hits(row: Record) -> int:
        cells = (cell for at, cell in enumerate(row.cells) if is_numeric or at not in row.numbers)
        return len(set(map(loosely, cells)).intersection(wanted))

    def below(row: Record) -> list[Record]:
        return rows[bisect(starts, row.start) :][:12]

    def merit(row: Record) -> tuple[int, ...]:
        # A line of export details may name a column too, but it has fewer cells.
        fits, is_plain = _heads(row, below(row), separator), row.start not in comments
        return fits, hits(row), min(row.filled, usual), _has_numbers(below(row)[:3]), is_plain

    if named := [row for row in candidates if wanted and hits(row)]:
        return (header := max(named, key=merit)), hits(header)
    first = rows[_first_row(rows)] if rows else candidates[-1]
    fitting = [
        row
        for row in candidates
        if row.start < first.start
        and 2 * row.filled > usual
        and _heads(row, rows[_first_row(rows) :][:12], separator)
    ]
    if fitting and first.numbers:
        # A row of units may follow it.
        fitting = [row for row in fitting if row.start not in comments] or fitting
        lines = {row.start for row in fitting}
        top = next(at for at in sorted(lines, reverse=True) if at - 1 not in lines)
        return next(row for row in fitting if row.start == top), 0
    return next((row for row in rows if 2 * row.filled > usual), first), 0


def _first_row(rows: Sequence[Record]) -> int:
    """The first that has the usual cells, with numbers in most of the usual places."""
    numbered = [row for row in rows if row.numbers]
    width = _usual(len(row.cells) for row in numbered)
    numeric = _numeric([row for row in numbered if len(row.cells) == width])
    fitting = (
        at
        for at, row in enumerate(rows)
        if len(row.cells) == width
        and len(row.numbers & numeric) >= max(len(row.words & numeric), 1)
    )
    return next(fitting, 0) if numeric else 0


def _heads(header: Record, below: Sequence[Record], separator: str) -> bool:
    """Whether it has a name for each column below, or for all but their row names."""
    if not below:
        return True
    below = [row for row in below if row.numbers] or below
    width, extent = _usual(len(row.cells) for row in below), _usual(row.extent for row in below)
    is_short = extent > len(header.cells)
    if is_short and len(header.cells) == 1 and separator in (*BLANKS, " "):
        return all(row.cells[0] == str(at) for at, row in enumerate(below, 1))
    return header.extent <= width and extent <= len(header.cells) + 1


def _has_numbers(rows: Iterable[Record]) -> bool:
    return any(row.numbers for row in rows)


def _numeric(rows: Sequence[Record]) -> frozenset[int]:
    numbers, words = Counter[int](), Counter[int]()
    for row in rows:
        numbers.update(row.numbers)
        words.update(row.words)
    return frozenset(at for at, count in numbers.items() if count >= words[at])


def _usual(values: Iterable[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def _layout_of(
    reading: _Reading,
    lines: Sequence[bytes],
    offsets: Sequence[int],
    first: int,
    name: str,
    options: Scan,
    notation: Notation,
) -> Layout:
    header, body, notes = reading.header, list(reading.body), []
    unseen = [
        line for line in lines[first : reading.start] if line.strip() and not _MARK.match(line)
    ]
    if unseen or reading.above:
        title = quote(
            unseen[0].decode(errors="replace").strip() if unseen else reading.above[0].label
        )
        skipped = counted(len(unseen) + len(reading.above), "line")
        notes.append(f"{name}: skipped {skipped} above the table, from {title}.")
    start = header.stop if header else body[0].start
    while header and _is_units(body, reading, options):
        start, shown = (
            body[0].stop,
            quote(delimiter_of(reading.separator).join(body[0].cells).replace("\t", " ")),
        )
        notes.append(f"{name}: skipped line {body.pop(0).start + 1:,}, a row of units: {shown}.")
    reading = replace(reading, body=body)
    width = reading.width
    if header is None:
        names = matrix_names(named := min(max(row.extent for row in body), width))
    else:
        names = header.cells
        if _has_row_names(reading, header, lines, options, name, notes):
            names = ["", *names]
        # Only empty cells may make the rows wider or narrower than the header.
        if width < header.extent or _usual(row.extent for row in body) > len(names):
            width = len(names)
        used = max([len(names) - len(header.cells) + header.extent, *(row.extent for row in body)])
        named, names = len(names), names[: min(used, width)]
        if _is_measurements(header, reading.fitting):
            notes.append(
                f"{name}: line {header.start + 1:,} was taken as the header, but it holds numbers "
                "like those below. If it is a row of data, give --no-header."
            )
    return Layout(
        separator=reading.separator,
        gutters=reading.gutters,
        names=names,
        width=width,
        spare=range(named, width),
        numeric=_numeric(reading.fitting),
        header_line=header.start + 1 if header else None,
        first_line=start + 1,
        last_line=options.last_line,
        data_offset=offsets[start],
        comment=reading.comment,
        is_comment_sure=options.comment is not None,
        notation=replace(notation, doubts_point=reading.separator == ";"),
        notes=tuple(notes),
    )


def _has_row_names(
    reading: _Reading,
    header: Record,
    lines: Sequence[bytes],
    options: Scan,
    name: str,
    notes: list[str],
) -> bool:
    """As R writes them: under a header that is one cell short."""
    rows = reading.fitting
    if options.row_names is not None or reading.width != len(header.cells) + 1:
        return bool(options.row_names)
    firsts = [row.cells[0] for row in rows]
    if len(set(firsts)) < len(firsts) or any(
        0 in row.numbers and not row.cells[0].isdecimal() for row in rows
    ):
        return False
    is_counted = all(map(str.isdecimal, firsts)) and all(
        int(a) < int(b) for a, b in pairwise(firsts)
    )
    raw = lines[rows[0].start].strip()
    is_quoted = raw.startswith(b'"') and any(
        b'"%b"' % rows[0].cells[at].encode() not in raw for at in rows[0].numbers
    )
    if any(row.cells[-1] for row in rows):
        if not is_quoted and (is_counted or not any(map(str.isdecimal, firsts))):
            notes.append(
                f"{name}: the header is one cell short, so the first column was taken as row names."
            )
            return True
        return is_quoted
    # The last cells are empty: a separator may end each row, or its last column may be empty.
    if is_quoted and (raw.endswith(b'""') or all(map(str.isdecimal, firsts))):
        return True
    if firsts == [str(at) for at in range(1, len(rows) + 1)] and not re.search(
        r"(?i)id$|^(no|nr|n|#|row|obs|index|rank)\b", header.cells[0]
    ):
        notes.append(
            f"{name}: each row was taken to end in a separator. If it begins with a row name "
            "instead, and its last cell is empty, give --row-names. --no-row-names silences this."
        )
    return False


def _is_measurements(header: Record, rows: Sequence[Record]) -> bool:
    """Years, wavelengths and positions make headers too, but they rise evenly."""
    if not rows or not header.numbers or not _numeric(rows) <= header.numbers:
        return False
    try:
        values = [float(header.cells[at].replace(",", ".")) for at in sorted(header.numbers)]
    except ValueError:
        return True
    steps = [later - earlier for earlier, later in pairwise(values)]
    are_years = all(value in range(1500, 2101) for value in values)
    is_even = all(0 < step <= 1.1 * min(steps) for step in steps) and (
        len(steps) > 1 or steps == [1]
    )
    return not (are_years or is_even or values == [0])


def _is_units(body: Sequence[Record], reading: _Reading, options: Scan) -> bool:
    """Whether the first row has words, and no numbers, where the others have numbers."""
    if len(body) < 3 or body[0].numbers:
        return False
    if body[0].is_rule or (reading.separator in BLANKS and len(body[0].cells) != reading.width):
        return _has_numbers(body[1:4])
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


def _nothing_in(name: str, lines: Sequence[bytes], options: Scan) -> InputError:
    if len(b"".join(lines).strip()) > csv.field_size_limit():
        return InputError(
            f"{name} has no header: it begins with a cell longer than the limit of "
            f"{csv.field_size_limit():,} characters, or with a quote that does not close."
        )
    below = f" below the {counted(options.skip_rows, 'skipped line')}" if options.skip_rows else ""
    return InputError(f"{name} is empty{below}.")
