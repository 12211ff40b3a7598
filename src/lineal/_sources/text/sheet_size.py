"""A sheet is read as a rectangle, which one stray cell far from the table can make huge."""

import re
from functools import reduce
from xml.etree import ElementTree
from zipfile import ZipFile

from lineal._errors import InputError
from lineal._text import counted

FREE_AREA = 2_000_000
_CELLS_PER_VALUE = 20
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')


def require_filled(name: str, rows: int, columns: int, filled: int) -> None:
    if rows * columns > max(FREE_AREA, _CELLS_PER_VALUE * filled):
        raise InputError(
            f"{name} has only {counted(filled, 'filled cell')}, but they reach row {rows:,} and "
            f"column {columns:,}. Delete the stray cells far from the table (Ctrl+End finds the "
            "corner), or save the table as CSV."
        )


def require_compact(archive: ZipFile, sheet: str, name: str) -> None:
    """Refuse a mostly empty .xlsx sheet from its XML, before the reader allocates its cells."""
    if not (member := _member_of(archive, sheet)):
        return
    rows = filled = 0
    columns, rest = {b"A"}, b""
    with archive.open(member) as stream:
        declared = _DIMENSION.search(stream.peek(2048)[:2048])  # type: ignore[attr-defined]
        # A sheet that claims about as many cells as it has the bytes for is not searched.
        area = _number(declared[1]) * int(declared[2]) if declared else 0
        if 200 * area > archive.getinfo(member).file_size > max(10 * area, 2**22):
            return
        while block := stream.read(2**20):
            text, end, rest = (rest + block).rpartition(b"row>")
            cells = _FILLED_CELL.findall(text + end)
            columns.update(letters for letters, _ in cells)
            rows, filled = max([rows, *(int(row) for _, row in cells)]), filled + len(cells)
    require_filled(name, rows, max(map(_number, columns)), filled)


def _member_of(archive: ZipFile, sheet: str) -> str | None:
    book, links = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
    if not {book, links} <= set(archive.namelist()):
        return None
    sheets = ElementTree.fromstring(archive.read(book)).iterfind(".//{*}sheet")
    entry = next(element for element in sheets if element.get("name") == sheet)
    key = next(value for attribute, value in entry.items() if attribute.endswith("}id"))
    relations = ElementTree.fromstring(archive.read(links))
    targets = {link.get("Id"): link.get("Target", "") for link in relations}
    member = targets[key][1:] if targets[key].startswith("/") else f"xl/{targets[key]}"
    return member if member in archive.namelist() else None


def _number(letters: bytes) -> int:
    return reduce(lambda total, letter: 26 * total + letter - 64, letters, 0)
