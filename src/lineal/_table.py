"""The one type of every result with rows."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lineal._errors import optional, require_choice
from lineal._office import write_document, write_workbook
from lineal._output import replacing
from lineal._text import aligned, printable

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {"*": "{*}", "²": r"\textsuperscript{2}", "`": r"\`{}", '"': r'\texttt{"}'}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


_SHOWN_ROWS, _END_ROWS = 200, 10


class Table:
    """Named columns of equal length. What does not apply is None, or NaN among numbers."""

    def __init__(self, columns: Mapping[str, Any], caption: Sequence[str] = ()) -> None:
        """A long table's columns are arrays, or functions that make one when it is first read."""
        self._stored: dict[str, Any] = {
            name: own if isinstance(own, np.ndarray) or callable(own) else list(own)
            for name, own in columns.items()
        }
        self._caption = tuple(caption)
        # For a paper's table: the rows above its measures of fit, and a line below it.
        self._body = 0
        self._notes: tuple[str, ...] = ()

    def _column(self, name: str) -> Any:
        if callable(self._stored[name]):
            self._stored[name] = self._stored[name]()
        return self._stored[name]

    @property
    def _columns(self) -> dict[str, list[Any]]:
        return {name: _as_list(self._column(name)) for name in self._stored}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stored": {name: self._column(name) for name in self._stored}}

    def _captioned(self, line: str) -> "Table":
        self._caption = (line,)
        return self

    def _for_paper(self, body: int, note: str) -> "Table":
        self._body, self._notes = body, (note,)
        return self

    @property
    def columns(self) -> list[str]:
        return list(self._stored)

    @property
    def caption(self) -> list[str]:
        """The lines that are printed above it."""
        return list(self._caption)

    def __len__(self) -> int:
        made = (own for own in self._stored.values() if not callable(own))
        return len(next(chain(made, map(self._column, self._stored)), ()))

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._stored:
            raise KeyError(f"No column {name!r}. There are {', '.join(self._stored)}.")
        if isinstance(values := self._column(name), np.ndarray):
            return values.copy()
        if any(isinstance(value, str) for value in values):
            return np.array(values, object)
        return np.array(values, float if None in values else None)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict for each row."""
        rows = zip(*self._columns.values(), strict=True)
        return [dict(zip(self._stored, row, strict=True)) for row in rows]

    def to_pandas(self) -> Any:
        return self._to_arrow().to_pandas()

    def to_polars(self) -> Any:
        return optional("polars", "to_polars").from_arrow(self._to_arrow())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._to_arrow().__arrow_c_stream__(requested_schema)

    def to_markdown(self) -> str:
        head, *body = (list(map(_in_markdown, row)) for row in self._cells())
        rule = [{"l": "---", "c": ":---:", "r": "---:"}[side] for side in self._sides()]
        lines = [f"| {' | '.join(row)} |\n" for row in (head, rule, *body)]
        return "".join([*lines, *(f"\n{_in_markdown(note)}\n" for note in self._notes)])

    def to_latex(self) -> str:
        sides, rules = self._sides(), self._rules()
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline"]
        for at, row in enumerate(self._cells()):
            lines += [" & ".join(map(_in_latex, row)) + r" \\", *[r"\hline"] * (at in rules)]
        span = rf"\multicolumn{{{len(sides)}}}{{l}}"
        lines += [rf"{span}{{\footnotesize {_in_latex(note)}}} \\" for note in self._notes]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def to_html(self) -> str:
        import html

        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th", *["td"] * len(self)], self._cells(), strict=True)
        )
        caption = "<br>".join(html.escape(printable(line)) for line in self._caption)
        caption = caption and f"<caption>{caption}</caption>"
        span = f'<td colspan="{len(self._stored)}">'
        notes = (f"{span}<small>{html.escape(note)}</small></td>" for note in self._notes)
        body = "".join(f"<tr>{row}</tr>\n" for row in (*rows, *notes))
        return f"<table>{caption}\n{body}</table>\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """As .csv, .parquet, .xlsx, .md, .tex, .html or .docx."""
        from lineal._sources.writers import write_csv, write_parquet

        texts = {".md": self.to_markdown, ".tex": self.to_latex, ".html": self.to_html}
        writers, suffix = {".csv": write_csv, ".parquet": write_parquet}, Path(path).suffix.lower()
        require_choice("A table's file extension", suffix, (*writers, *texts, ".xlsx", ".docx"))
        with replacing(path) as stream:
            if suffix in writers:
                table = self._to_arrow().combine_chunks()
                writers[suffix](stream, self.columns, (b.columns for b in table.to_batches()))
            elif suffix == ".xlsx":
                rows = [self.columns, *zip(*self._columns.values(), strict=True)]
                write_workbook(stream, rows, self._notes)
            elif suffix == ".docx":
                around = self._caption, self._notes
                write_document(stream, self._cells(), self._sides(), self._rules(), around)
            else:
                stream.write(b'<meta charset="utf-8">\n' * (suffix == ".html"))
                stream.write(texts[suffix]().encode())

    def _shortened(self) -> "Table":
        """A long table of arrays is shown by its ends."""
        if len(self) <= _SHOWN_ROWS or all(isinstance(own, list) for own in self._stored.values()):
            return self
        rows = [*range(_END_ROWS), *range(-_END_ROWS, 0)]
        columns = {name: _as_list(np.asarray(self._column(name))[rows]) for name in self._stored}
        for own in columns.values():
            own.insert(_END_ROWS, None)
        return Table(
            columns, [*self._caption, f"The first and last {_END_ROWS} of {len(self):,} rows"]
        )

    def __repr__(self) -> str:
        if (short := self._shortened()) is not self:
            return repr(short)
        head, *rows = self._cells()
        for row in rows[: self._body] if self._notes else ():
            # So that the last digits stand under each other.
            row[1:] = [cell + " " * (3 - len(cell) + len(cell.rstrip("*)"))) for cell in row[1:]]
        lines = aligned([head, *rows], [side == "l" for side in self._sides()])
        caption = [*map(printable, self._caption), *[""] * bool(self._caption)]
        return "\n".join([*caption, *lines, *self._notes])

    def _repr_html_(self) -> str:
        return self._shortened().to_html()

    def _to_arrow(self) -> Any:
        import pyarrow as pa

        def array(own: Any) -> Any:
            if isinstance(own, np.ndarray) and own.dtype.kind == "f":
                return pa.array(own, mask=~np.isfinite(own))
            is_empty = getattr(own, "dtype", object) == np.dtype(object) and all(
                v is None for v in own
            )
            return pa.array(own, pa.float64() if is_empty else None)

        return pa.table({name: array(self._column(name)) for name in self._stored})

    def _sides(self) -> str:
        """How each column is aligned, in LaTeX's letters."""
        if self._notes:
            return "l".ljust(len(self._stored), "c")
        columns = self._columns.values()
        return "".join("l" if any(isinstance(v, str) for v in own) else "r" for own in columns)

    def _rules(self) -> list[int]:
        """The rows with a line below them, of which the names are row 0."""
        return [0, self._body, len(self)]

    def _cells(self) -> list[list[str]]:
        """The names, and then the rows rounded for reading."""
        rows = self._stored, *zip(*self._columns.values(), strict=True)
        return [list(map(_shown, row)) for row in rows]


def _as_list(values: Any) -> list[Any]:
    if not isinstance(values, np.ndarray):
        return values  # type: ignore[no-any-return]
    if values.dtype.kind == "M":
        # In the coarsest unit that holds them all.
        known = values[~np.isnat(values)]
        unit: Any = next(u for u in ("D", "s", "us") if (known.astype(f"M8[{u}]") == known).all())
        return [
            None if own == "NaT" else own for own in np.datetime_as_string(values, unit).tolist()
        ]
    if values.dtype.kind == "f":
        return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload, no-any-return]
    return values.tolist()  # type: ignore[no-any-return]


def table_of(columns: Mapping[str, Iterable[Any]], caption: Sequence[str] = ()) -> Table:
    """With None for each number that is not finite."""
    return Table({name: list(map(finite, values)) for name, values in columns.items()}, caption)


def table_of_rows(
    names: Sequence[str], rows: Sequence[Sequence[Any]], caption: Sequence[str] = ()
) -> Table:
    return table_of(dict(zip(names, zip(*rows, strict=True), strict=True)), caption)


def finite(value: Any) -> Any:
    """What strict JSON can hold."""
    if not isinstance(value, float):
        return value
    return float(value) if math.isfinite(value) else None


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)


def _in_latex(text: str) -> str:
    escaped = re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))
    return re.sub(r"^-(?=\d)", "$-$", escaped)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    return "" if value is None else printable(str(value))
