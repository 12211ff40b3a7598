"""Finding a file's layout: each separator gives a reading of a sample, and the best one stands."""

from __future__ import annotations

import codecs
import csv
import re
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile

from lineal._cached import cached_property
from lineal._errors import InputError
from lineal._sources.cells import MARKERS, Notation
from lineal._sources.memory.arrays import matrix_names
from lineal._sources.names import loosely
from lineal._sources.scan import ALIGNED, BLANKS, GAPS, WHITESPACE, Scan
from lineal._sources.text.headers import (
    any_numbers,
    commonest,
    first_row,
    header_of,
    is_header_of,
    is_measurements,
    numeric_columns,
)
from lineal._sources.text.layout import Layout, is_comment
from lineal._sources.text.records import (
    NUMBER,
    Gutters,
    RawRecord,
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
    header: RawRecord | None
    above: list[RawRecord]
    body: list[RawRecord]
    # How many of the expected names the header has.
    hits: int
    comment: str | None
    gutters: Gutters
    # The first line of its sample.
    start: int

    @cached_property
    def width(self) -> int:
        return commonest(len(row.cells) for row in self.body or filter(None, [self.header]))

    @cached_property
    def fitting(self) -> list[RawRecord]:
        return [row for row in self.body if len(row.cells) == self.width]

    @property
    def is_even(self) -> bool:
        return self.is_numeric_table and len(self.fitting) == len(self.body)

    @property
    def is_settled(self) -> bool:
        """Whether no other sample need be looked at. Prose may pass for a table of words."""
        return self.is_numeric_table or (
            self.is_table and self.hits > 0 and self.separator in _MARKS
        )

    @property
    def names_every_column(self) -> bool:
        """Under blanks, a header that is one cell short may mean that a cell was cut in two."""
        is_short = self.header is not None and len(self.header.cells) < self.width
        return not is_short or self.separator in _MARKS

    @property
    def is_table(self) -> bool:
        is_even = self.width > 1 and 2 * len(self.fitting) >= len(self.body)
        return is_even and (
            self.header is None or is_header_of(self.header, self.body, self.separator)
        )

    @property
    def is_numeric_table(self) -> bool:
        first = self.fitting[:20]
        return self.is_table and 2 * sum(bool(row.numbers) for row in first) >= len(first)

    @property
    def score(self) -> tuple[float, ...]:
        """The right separator finds the expected names, over equally long rows of numbers."""
        # Spaces are in all sorts of text, so they separate only with full evidence.
        if self.separator in (*BLANKS, " ") and not (
            self.is_table if self.hits else self.is_numeric_table
        ):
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
        return has_names and reading.is_even and reading.names_every_column

    text = b"".join(sample)
    marks = [mark for mark in _MARKS if mark == "," or mark.encode() in text]
    readings = under(options.separator) if options.separator else under(*marks)
    if not (options.separator or any(map(is_flawless, readings))):
        readings += under(WHITESPACE)
        readings += () if any(map(is_flawless, readings)) else under(GAPS, " ")
        # Fixed columns would take a row that lacks a cell for one with an empty cell.
        lead = max(readings, key=lambda reading: reading.score, default=None)
        if not lead or not (lead.is_even or (lead.is_numeric_table and lead.separator in _MARKS)):
            readings += under(ALIGNED)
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
    def split(lines: Iterable[bytes], first: int) -> list[RawRecord]:
        text = bytes(with_tabs(b"".join(lines), separator, gutters)).splitlines(keepends=True)
        rows = records(text, delimiter_of(separator))
        return [
            RawRecord(row.cells, row.start + first, row.stop + first) for row in rows if row.filled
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
    # A comment is split alone, since a quote in it need not close.
    marked = [row for at in marks for row in split([sample[at - start]], at)]
    rows = split((b"\n" if at in marks else line for at, line in enumerate(sample, start)), start)
    marked = [row for row in marked if not any(own.start < row.start < own.stop for own in rows)]
    numbered = [row for row in rows if row.numbers] or [row for row in marked if row.numbers - {0}]
    width = commonest(len(row.cells) for row in numbered or rows)
    numeric = (
        numeric_columns([row for row in numbered if len(row.cells) == width])
        if marked
        else frozenset()
    )
    sure = {
        r.start for r in marked if told or is_comment(sample[r.start - start], r, width, numeric)
    }
    rows = sorted([*rows, *(r for r in marked if r.start not in sure)], key=lambda row: row.start)
    # A header may stand in a comment, or after a label such as "Data:".
    others = []
    for at, line in enumerate(sample, start) if options.header else ():
        if at in marks or (separator in BLANKS and b":" in line):
            mark = b"(?:%b)*" % re.escape(marks[at]) if at in marks else b""
            bare = re.sub(rb"^\s*%b *(?:[A-Za-z]+: +)?" % mark, b"", line)
            forms = [line] * (at in sure)
            if not re.match(rb"(?i)of |[,;|\t]", bare) and bare != line:
                # Of two that fit, the first stands. NumPy begins its headers with "# ".
                forms.insert(0 if line.startswith(b"# ") else 1, bare)
            others += [row for form in forms for row in split([form], at)]
    # Some programs put names in single quotes.
    quoted = [row for row in rows[:5] if all(re.fullmatch("'.+'", cell) for cell in row.cells)]
    others += [replace(row, cells=[cell[1:-1] for cell in row.cells]) for row in quoted]
    if not (rows or others):
        return None
    if options.header:
        header, hits = header_of(rows, others, sure, separator, wanted, options)
        body = [row for row in rows if row.start >= header.stop]
    else:
        header, hits = None, 0
        body = rows[0 if options.skip_rows is not None else first_row(rows) :]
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
        names = list(matrix_names(named := min(max(row.extent for row in body), width)))
    else:
        names = header.cells
        if _has_row_names(reading, header, lines, options, name, notes):
            names = ["", *names]
        # Only empty cells may make the rows wider or narrower than the header.
        if width < header.extent or commonest(row.extent for row in body) > len(names):
            width = len(names)
        used = max([len(names) - len(header.cells) + header.extent, *(row.extent for row in body)])
        named, names = len(names), names[: min(used, width)]
        if is_measurements(header, reading.fitting):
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
        numeric=numeric_columns(reading.fitting),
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
    header: RawRecord,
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
        # Between commas, the cell too many may be a number's decimals.
        if not is_quoted and (
            (is_counted and reading.separator != ",") or not any(map(str.isdecimal, firsts))
        ):
            notes.append(
                f"{name}: the header is one cell short, so the first column was taken as row "
                "names. --row-names confirms that, and --no-row-names denies it."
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


def _is_units(body: Sequence[RawRecord], reading: _Reading, options: Scan) -> bool:
    """Whether the first row has words, and no numbers, where the others have numbers."""
    if len(body) < 3 or body[0].numbers:
        return False
    if body[0].is_rule or (reading.separator in BLANKS and len(body[0].cells) != reading.width):
        return any_numbers(body[1:4])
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
