"""CSV and its relatives, parsed chunk by chunk."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lineal._errors import InputError
from lineal._native.csv import parse_numbers
from lineal._native.doubledouble import Mask
from lineal._sources import arrow
from lineal._sources.arrow import Arrow
from lineal._sources.batch import Batch, Field, Part
from lineal._sources.cells import Notation
from lineal._sources.columns import profile_column, read_column
from lineal._sources.names import Names
from lineal._sources.profile import Profile
from lineal._sources.scan import Scan
from lineal._sources.source import HEAD_ROWS, Source
from lineal._sources.text import chunks
from lineal._sources.text.chunks import Chunk, Reader
from lineal._sources.text.layout import (
    SAMPLE_LINES,
    Layout,
    Record,
    find_layout,
    inner_total,
    records,
)
from lineal._sources.text.layout import without_footer as cut_footer
from lineal._sources.text.quotes import swallowed_rows
from lineal._text import counted, quote, reason

# gzip, zstd, xz, zip and Parquet
_BINARY_SIGNATURES = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04", b"PAR1\x15")


class Delimited(Source):
    def __init__(
        self,
        name: str,
        open_stream: Callable[[], Any],
        options: Scan,
        expected: Collection[str],
        size: int | None,
        repeatable: bool,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.name, self.repeatable, self.size = name, repeatable, size
        self._notes = notes
        self._open_stream, self._encoding = open_stream, options.encoding
        reader = Reader(self._open_stream(), self.name, self._encoding)
        top = bytes(reader.head(SAMPLE_LINES + (options.skip_rows or 0), separator=None).data)
        if top.startswith(_BINARY_SIGNATURES):
            raise InputError(
                f"{name} is not plain text. A .gz, .zst, .bz2 or workbook file needs its usual "
                "suffix, and a pipe takes only plain CSV."
            )
        chunks.require_text(top, name, 1)
        layout = find_layout(top, name, options, expected)
        self._index = Names(layout.names, name)
        reader.skip(layout.data_offset)
        self._unread: Reader | None = reader

        notation = Notation(
            options.decimal,
            options.thousands,
            options.na,
            options.default_na,
            doubts_point=layout.separator == ";",
        )
        parser = _Parser(name, layout, notation, options.keep_totals)
        head = reader.head(HEAD_ROWS, layout.separator)
        table = parser.text(parser.trim(head)[0], range(len(layout.names)))
        self._head = table.slice(0, HEAD_ROWS)
        if notation.decimal is None:
            notation = notation.shown_by(self._head)
        self._parser = replace(parser, notation=notation)
        self.names, self.rows = layout.names, head.estimate_rows(table.num_rows, size)

    def profile(self, name: str) -> Profile:
        return profile_column(self._head.column(self._index.position(name)), self._parser.notation)

    @property
    def layout(self) -> Layout:
        return self._parser.layout

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        reader, self._unread = self._unread, None
        if reader is None:
            reader = Reader(self._open_stream(), self.name, self._encoding)
            reader.skip(self.layout.data_offset)
        return self.parts_of(reader.chunks(self.layout.separator), fields)

    def parts_of(self, pieces: Iterator[Chunk], fields: Sequence[Field]) -> Iterator[Part]:
        found = self._index.positions(field.name for field in fields)
        positions = {field: found[field.name] for field in fields}
        notes = self._notes + self.layout.notes
        for chunk in pieces:
            read = partial(self._parser.batches, chunk, positions, notes)
            yield Part(read, len(chunk.data), count=partial(self._parser.plain_rows, chunk))
            notes = ()


@dataclass(frozen=True)
class _Parser:
    name: str
    layout: Layout
    notation: Notation
    keep_totals: bool

    def batches(
        self, chunk: Chunk, positions: Mapping[Field, int], notes: tuple[str, ...]
    ) -> Iterator[Batch]:
        chunk, footer = self.trim(chunk)
        notation = self.notation
        table = self._typed(chunk, positions)
        if not self.keep_totals and (label := inner_total(chunk.data, self.layout.separator)):
            footer.append(
                f"a row labelled {quote(label)} was used as data. If it adds up others, delete "
                "such rows; if not, --keep-totals silences this"
            )
        if table.num_rows < chunk.line_ends + (chunk.data[-1:] not in b"\r\n"):
            footer += swallowed_rows(chunk, self.layout)
        kept = [field for field in positions if field.kind == "raw"]
        verbatim = self._verbatim(chunk, sorted({positions[f] for f in kept})) if kept else table
        place = partial(self._place, chunk)
        yield Batch(
            table.num_rows,
            {
                f: read_column((verbatim if f in kept else table)[str(at)], f, place, notation)
                for f, at in positions.items()
            },
            place,
            blank=self._blank_rows(chunk, table),
            sheet=None if self.keep_totals else self.name,
            notes=(*notes, *(f"{self.name}: {note}." for note in footer)),
            notation=notation,
        )

    def _typed(self, chunk: Chunk, positions: Mapping[Field, int]) -> Arrow:
        """Plain numbers are converted as they are parsed. Other spellings are left to `cells`."""
        layout, notation = self.layout, self.notation
        textual = {at for field, at in positions.items() if field.kind != "number"}
        used = sorted(set(positions.values())) or [0]
        if not positions or notation.numeric_markers:
            return self.text(chunk, used)
        if not textual and layout.width == len(layout.names) > 1:
            values = parse_numbers(
                chunk.data,
                chunk.line_ends,
                layout.width,
                used,
                layout.separator,
                self._decimal,
                notation.markers,
            )
            if values is not None:
                return pa.Table.from_arrays(
                    list(map(arrow.from_numpy, values)), list(map(str, used))
                )
        try:
            return self._parse(
                chunk, {at: pa.string() if at in textual else pa.float64() for at in used}
            )
        except pa.ArrowInvalid:
            return self.text(chunk, used)

    @property
    def _decimal(self) -> str:
        """While 1.234 is in doubt no character is the decimal mark, so only whole numbers pass."""
        mark = self.notation.decimal or ("\x01" if self.notation.doubts_point else ".")
        return "\x01" if mark == self.layout.separator else mark

    def plain_rows(self, chunk: Chunk) -> int | None:
        """The rows of a chunk in which each line is plainly one."""
        text = np.frombuffer(chunk.data, np.uint8)
        ends = np.flatnonzero(text == ord("\n"))
        if chunk.is_last or not len(ends):
            return None
        starts, is_quote = np.append(0, ends[:-1] + 1), text == ord('"')
        # A blank line, once past an opening quote, goes on with none but these.
        doubtful = np.isin(
            text[starts + is_quote[starts]], list(f'\r\n\t "{self.layout.separator}'.encode())
        )
        spans_lines = np.searchsorted(np.flatnonzero(is_quote), ends) % 2
        return None if doubtful.any() or spans_lines.any() else len(ends)

    def trim(self, chunk: Chunk) -> tuple[Chunk, list[str]]:
        chunks.require_text(chunk.data, self.name, chunk.first_line)
        if not chunk.is_last:
            return chunk, []
        data, footer = cut_footer(bytes(chunk.data), self.layout, self.keep_totals)
        return replace(chunk, data=data), footer

    def text(self, chunk: Chunk, columns: Sequence[int]) -> Arrow:
        """The columns as strings, with null for a missing value."""
        try:
            return self._parse(chunk, dict.fromkeys(columns, pa.string()))
        except pa.ArrowInvalid as error:
            for record in self._records(chunk):
                if len(record.cells) != self.layout.width:
                    raise self._ragged(chunk, record) from None
            raise InputError(f"{self.name} cannot be parsed: {reason(error)}.") from None

    def _verbatim(self, chunk: Chunk, columns: Sequence[int]) -> Arrow:
        """The columns as written, "NA" and all."""
        return replace(self, notation=Notation(default_markers=False)).text(chunk, columns)

    def _parse(self, chunk: Chunk, types: Mapping[int, Any]) -> Arrow:
        layout, notation = self.layout, self.notation
        # Cells after the named ones come from a trailing separator, and must stay empty.
        spare = [str(at) for at in range(len(layout.names), layout.width)]
        named = {str(at): arrow_type for at, arrow_type in types.items()}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(chunk.data or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(chunk.data) + 1,
                column_names=[str(at) for at in range(layout.width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                # In a file of one column, an empty line is a missing value.
                ignore_empty_lines=layout.width > 1 or not chunk.data,
                invalid_row_handler=self._judge_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=named | dict.fromkeys(spare, pa.string()),
                include_columns=[*named, *spare],
                null_values=list(notation.markers),
                strings_can_be_null=True,
                decimal_point=self._decimal,
            ),
        )
        if any(table[column].null_count < table.num_rows for column in spare):
            for record in self._records(chunk):
                if record.extent > len(layout.names):
                    raise self._ragged(chunk, record)
        return table.drop_columns(spare)

    def _judge_row(self, row: Any) -> str:
        return "error" if row.text.replace(self.layout.separator, "").strip() else "skip"

    def _records(self, chunk: Chunk) -> Iterator[Record]:
        """The rows that Arrow keeps, found again slowly for the sake of their line numbers."""
        width = self.layout.width
        for record in records(bytes(chunk.data).splitlines(keepends=True), self.layout.separator):
            if record.filled or len(record.cells) == width or width == 1:
                yield record._replace(cells=record.cells or [""])

    def _place(self, chunk: Chunk, row: int) -> str:
        for record in islice(self._records(chunk), row, None):
            return f"{self.name}, line {chunk.first_line + record.start:,}"
        return f"{self.name}, {counted(row, 'row')} after line {chunk.first_line:,}"

    def _ragged(self, chunk: Chunk, record: Record) -> InputError:
        return InputError(
            f"{self.name}, line {chunk.first_line + record.start:,}: the row has "
            f"{counted(len(record.cells), 'cell')}, but the table has "
            f"{counted(len(self.layout.names), 'column')}: "
            f"{quote(self.layout.separator.join(record.cells))}. Fix the row, or give --separator."
        )

    def _blank_rows(self, chunk: Chunk, table: Arrow) -> Mask | None:
        """The rows of separators alone, which spreadsheets write for an empty row."""
        if self.layout.width == 1 or not all(column.null_count for column in table.columns):
            return None
        nulls = [arrow.mask(pc.is_null(arrow.contiguous(column))) for column in table.columns]
        if not np.logical_and.reduce(nulls).any():
            return None
        whole = self._verbatim(chunk, range(len(self.layout.names)))
        empty = [arrow.mask(pc.is_null(arrow.contiguous(column))) for column in whole.columns]
        return np.array(np.logical_and.reduce(empty))
