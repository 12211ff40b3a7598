"""What follows a table's rows: summaries, remarks, or another table."""

import re
from collections.abc import Sequence
from itertools import islice

from lineal._diagnosis import Code, Diagnosis
from lineal._errors import InputError
from lineal._message import scan_option
from lineal._sources.text.chunks import Bytes, Chunk
from lineal._sources.text.layout import Layout, is_comment
from lineal._sources.text.records import RawRecord, records
from lineal._sources.text.totals import KEEP_TOTALS, TOTAL_LABEL
from lineal._text import quote

_FOOTER_LINES = (20, 200)
_SUMMARY = re.compile(
    r"(?i)\W*(?:avg|averages|means|median|m(?:in|ax)imum|variance|count|mittelwert|moyenne"
    r"|st(?:andard|d)?\.? ?(?:dev(?:iation)?|err(?:or)?))\W*"
)
# These are names too, of a state or a person. They count only among other summaries.
_SHORT_SUMMARY = re.compile(
    r"(?i)\W*(?:s\.?[de]|sem|std|n|obs|min|max|var|cv|range|iqr|q[13]|[257][05]%)\W*"
)


def without_footer(
    data: bytes, layout: Layout, name: str, keep_totals: bool
) -> tuple[bytes, list[Diagnosis]]:
    """Return a file's last chunk without its summaries and closing remarks, and notes on those."""
    lines = data.removesuffix(b"\x1a").splitlines(keepends=True)
    for length in _FOOTER_LINES:
        first = max(len(lines) - length, 0)
        rows = list(records(lines, layout.delimiter, first))
        has_open_quote = sum(line.count(b'"') for line in lines[first:]) % 2
        if has_open_quote or not rows or rows[-1].stop < len(lines):
            return b"".join(lines), []
        end, notes = _end_of_table(rows, data, layout, name, keep_totals)
        if end or not first:
            break
    if len(notes) > 6:
        rest = f"{name}: skipped {len(notes) - 3:,} more closing lines."
        notes[3:] = [Code.SKIPPED_LINES.saying(rest)]
    return b"".join(lines[: rows[end].start] if notes else lines), notes


def _end_of_table(
    rows: Sequence[RawRecord], data: bytes, layout: Layout, name: str, keep_totals: bool
) -> tuple[int, list[Diagnosis]]:
    end, notes, doubtful = len(rows), list[Diagnosis](), []
    for at, row in reversed(list(enumerate(rows))):
        left_out = Code.TOTALS_ROW.saying(
            f"{name}: left out the row labelled {quote(row.label)} (" + KEEP_TOTALS + " keeps it)."
        )
        is_labelled = not keep_totals and row.numbers and _is_alone(row.label, data, layout)
        if not row.filled:
            new = []
        elif is_labelled and (TOTAL_LABEL.fullmatch(row.label) or _SUMMARY.fullmatch(row.label)):
            new = [left_out]
        elif is_labelled and _SHORT_SUMMARY.fullmatch(row.label):
            doubtful.append(left_out)
            labels = {other.label.lower().strip(".:") for other in rows[at:end]}
            values = {row.cells[column] for column in row.numbers}
            is_count = row.label.lower() in ("n", "obs") and len(values) == 1 < len(row.numbers)
            if not ((is_count and values != {"0"}) or {"min", "max"} <= labels):
                continue
            new = []
        elif len(layout.names) > 1 and not doubtful and _is_remark(rows[: at + 1], layout):
            remark = quote(" ".join(filter(None, row.cells)))
            new = [Code.SKIPPED_LINES.saying(f"{name}: skipped a closing line, {remark}.")]
        else:
            break
        end, notes, doubtful = at, [*notes, *doubtful, *new], []
    return end, notes[::-1]


def _is_alone(label: str, data: bytes, layout: Layout) -> bool:
    """Tell whether a summary's label occurs once. One that comes again is a level of the data."""
    if not any(one.fullmatch(label) for one in (TOTAL_LABEL, _SUMMARY, _SHORT_SUMMARY)):
        return False
    edge = re.escape(layout.delimiter.encode()) + rb'"\r\n'
    cell = rb"(?<![^%b]) *%b *(?![^%b])" % (edge, re.escape(label.encode()), edge)
    return len(list(islice(re.finditer(cell, data), 2))) == 1


def _is_remark(rows: Sequence[RawRecord], layout: Layout) -> bool:
    """Tell whether the last row is a comment, words under numbers, or prose after an empty row."""
    last, is_spaced = rows[-1], layout.quoting is None

    def is_prose(row: RawRecord) -> bool:
        return is_spaced and len(row.cells) != layout.width and len(row.words) > len(row.numbers)

    is_marked = last.cells[0].startswith(("# ", "```"))
    if is_marked and is_comment(b"#", last, layout.width, layout.numeric):
        return True
    if last.is_rule or (last.filled == 1 and ": " in last.cells[0]):
        return True
    words, numbers = last.words & layout.numeric, last.numbers & layout.numeric
    has_all_numbers = len(last.numbers) >= max(len(layout.numeric), 2)
    if is_prose(last) and has_all_numbers and last.extent - 1 in last.numbers:
        return False
    is_partial = not last.numbers and (is_spaced or last.filled < len(layout.names))
    if words and (is_partial or (is_prose(last) and len(words) > len(numbers))):
        return True
    for row in reversed(rows):
        if not row.filled or row.is_rule:
            return True
        is_short = row.filled == 1 or 2 * len(row.cells) <= layout.width
        if not is_prose(row) and (not is_short or not row.cells[0] or 0 in row.numbers):
            return False
    return False


def inner_total(data: Bytes, separator: str) -> str | None:
    """Return the label of a row of totals or subtotals among the data, if there seems to be one."""
    if not any(word[1] in data and word in data for word in (b"otal", b"OTAL")):
        return None
    edge = re.escape(separator.encode()) + rb'"\r\n'
    for match in islice(re.finditer(rb"(?:otal|OTAL)[sS]?:? *(?![^%b])" % edge, data), 100):
        cell = re.split(rb"[%b]" % edge, data[max(match.start() - 60, 0) : match.end()])[-1]
        if re.fullmatch(rb"(?i)(?:.* |sub-?)?totals?:? *", cell):
            return cell.decode(errors="replace").strip()
    return None


def require_one_table(chunk: Chunk, layout: Layout, name: str) -> None:
    """Refuse a second table: a row of names over numbers, after an empty row or a title."""
    last: RawRecord | None = None
    between: list[RawRecord] = []
    for row in records(bytes(chunk.data).splitlines(keepends=True), layout.delimiter):
        is_mostly_words = row.filled > 1 and len(row.words) > len(row.numbers)
        if not row.numbers or (is_mostly_words and not row.numbers & layout.numeric):
            between.append(row)
            continue
        header = next((one for one in reversed(between) if _names_columns(one, layout)), None)
        if last and header:
            if between[0].filled > 1 and header.cells[: len(layout.names)] == layout.names:
                raise InputError(
                    f"{name}, line {chunk.first_line + header.start:,}: the header comes again. If "
                    "files were joined here, delete the line, or name the files one by one."
                )
            if between[0].filled <= 1 or len(header.cells) != layout.width:
                line = chunk.first_line + next(one for one in between if one.filled).start
                finding = f"{name}, line {line:,}: a second table begins."
                last_line = scan_option("last_line", chunk.first_line + last.stop - 1)
                raise InputError(f"{finding} To read only the first, give " + last_line + ".")
        last, between = row, []


def _names_columns(row: RawRecord, layout: Layout) -> bool:
    is_over_numbers = 2 * len(row.words & layout.numeric) > len(layout.numeric)
    return len(row.words) > 1 and (is_over_numbers or len(row.cells) != layout.width)
