"""A table as a workbook or a Word document."""

from collections.abc import Sequence
from typing import BinaryIO

from lineal._errors import optional
from lineal._text import printable


def write_workbook(
    stream: BinaryIO, rows: Sequence[Sequence[object]], title: Sequence[str], notes: Sequence[str]
) -> None:
    from rich.cells import cell_len

    library = optional("openpyxl", "Writing .xlsx")
    sheet = (book := library.Workbook()).active
    for row in (*([line] for line in title), *rows, *([note] for note in notes)):
        sheet.append([printable(value) if isinstance(value, str) else value for value in row])
    for column in sheet.columns:
        for cell in column[: len(title) + 1]:
            cell.font = library.styles.Font(bold=True)
        within = column[len(title) : len(title) + len(rows)]
        lengths = (cell_len(c.value) if isinstance(c.value, str) else 12 for c in within)
        sheet.column_dimensions[column[0].column_letter].width = min(max(lengths), 60) + 2
        for cell in column:
            # Or text that begins with "=" would be a formula.
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(stream)


def write_document(
    stream: BinaryIO,
    rows: Sequence[Sequence[str]],
    sides: str,
    rules: Sequence[int],
    around: tuple[Sequence[str], Sequence[str]],
) -> None:
    """Write a Word table. `rules` are rows with a line below; `around`, the caption and notes."""
    library = optional("docx", "Writing .docx", "python-docx")
    document, (caption, notes) = library.Document(), around
    document.core_properties.author = document.core_properties.comments = ""
    document.styles["Normal"].paragraph_format.space_after = library.shared.Pt(2)
    for line in caption:
        document.add_paragraph(printable(line))
    table = document.add_table(0, len(sides))
    lengths = [min(max(map(len, column)), 45) + 3 for column in zip(*rows, strict=True)]
    widths = [library.shared.Inches(6 * length / max(sum(lengths), 70)) for length in lengths]
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    for at, row in enumerate(rows):
        edges = [*["top"] * (not at), *["bottom"] * (at in rules)]
        for cell, text, side in zip(table.add_row().cells, row, sides, strict=True):
            (paragraph,) = cell.paragraphs
            paragraph.add_run(text).bold = not at
            paragraph.alignment = library.enum.text.WD_ALIGN_PARAGRAPH("lcr".index(side))
            borders = library.oxml.OxmlElement("w:tcBorders")
            for edge in edges:
                style = {library.oxml.ns.qn("w:val"): "single", library.oxml.ns.qn("w:sz"): "6"}
                borders.append(library.oxml.OxmlElement(f"w:{edge}", style))
            cell._tc.get_or_add_tcPr().append(borders)
    for note in notes:
        document.add_paragraph().add_run(note).font.size = library.shared.Pt(9)
    document.save(stream)
