"""A workbook's sheet, as the CSV that it would be saved as: it has the same titles and totals."""

import csv
import io
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from lineal._errors import InputError, LinealError
from lineal._sources.batch import level_name
from lineal._sources.locations import File
from lineal._sources.names import loosely
from lineal._sources.scan import Scan
from lineal._sources.source import Source
from lineal._sources.text.delimited import Delimited
from lineal._sources.text.sheet_size import FREE_AREA, require_compact, require_filled
from lineal._text import quote, quoted_listing, reason


def open_workbook(file: File, options: Scan, expected: Collection[str]) -> Source:
    name = file.name
    try:
        with file.open() as stream:
            content = io.BytesIO(stream.read())
        archive = ZipFile(content) if content.getvalue().startswith(b"PK") else None
        if archive and (member := archive.testzip()):
            raise BadZipFile(f"{member} does not match its checksum")
        with CalamineWorkbook.from_filelike(io.BytesIO(content.getvalue())) as workbook:
            sheets = workbook.sheet_names
            shown = [
                s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            ]
            wanted = (
                shown or sheets if options.sheet is None else [_choose(sheets, options.sheet, name)]
            )
            for sheet in wanted:
                if archive:
                    require_compact(archive, sheet, name)
                if rows := _rows(workbook.get_sheet_by_name(sheet), name):
                    break
    except (LinealError, KeyboardInterrupt, MemoryError):
        raise
    # Where the reader's Rust panics, its error is no `Exception`.
    except BaseException as error:
        raise InputError(f"{name} is not a whole workbook: {reason(error)}.") from None

    def spelled(cell: object) -> str:
        text = level_name(cell)
        return text.replace(".", options.decimal or ".") if isinstance(cell, float) else text

    # Columns to the left of the table are not a part of it.
    used = (i for i, column in enumerate(zip(*rows, strict=True)) if set(column) != {""})
    left = next(used, 0)
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(map(spelled, row[left:]) for row in rows)
    data = text.getvalue().encode()
    notes: tuple[str, ...] = ()
    if options.sheet is None and len(sheets) > 1:
        notes = (
            f"{name}: read the sheet {quote(sheet)} of {quoted_listing(sheets)}. See --sheet.",
        )
    options = replace(options, separator="\t", encoding="utf-8")
    label = f"{name} (--sheet {quote(sheet)})" if len(sheets) > 1 else name
    return Delimited(label, partial(pa.BufferReader, data), options, expected, None, True, notes)


def _rows(sheet: CalamineSheet, name: str) -> list[list[Any]]:
    """A cell merged down over several rows is on each of them."""
    if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > FREE_AREA:
        filled = sum(len(row) - row.count("") for row in sheet.iter_rows())
        require_filled(name, sheet.end[0] + 1, sheet.end[1] + 1, filled)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = rows[top][left]
    return rows


def _choose(sheets: list[str], wanted: str | int, name: str) -> str:
    """By name, or else by number from 1."""
    label = str(wanted)
    by_name = [s for s in sheets if s == label] or [
        s for s in sheets if loosely(s) == loosely(label)
    ]
    if isinstance(wanted, str) and by_name:
        return by_name[0]
    if label.isdecimal() and 1 <= int(label) <= len(sheets):
        return sheets[int(label) - 1]
    raise InputError(f"{name} has no sheet {quote(label)}. It has {quoted_listing(sheets, 20)}.")
