"""The one type of every result with rows."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lineal._errors import optional, require_choice
from lineal._output import replacing
from lineal._text import aligned, printable

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


class Table:
    """Named columns of equal length. What does not apply is None, or NaN among numbers."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], caption: Sequence[str] = ()) -> None:
        self._columns, self._caption = {k: list(v) for k, v in columns.items()}, tuple(caption)

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    @property
    def caption(self) -> list[str]:
        """The lines that are printed above it."""
        return list(self._caption)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            raise KeyError(f"No column {name!r}. There are {', '.join(self._columns)}.")
        values = self._columns[name]
        if any(isinstance(value, str) for value in values):
            return np.array(values, object)
        return np.array(values, float if None in values else None)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict for each row."""
        rows = zip(*self._columns.values(), strict=True)
        return [dict(zip(self._columns, row, strict=True)) for row in rows]

    def to_pandas(self) -> Any:
        return self._to_arrow().to_pandas()

    def to_polars(self) -> Any:
        return optional("polars", "to_polars").from_arrow(self._to_arrow())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._to_arrow().__arrow_c_stream__(requested_schema)

    def to_markdown(self) -> str:
        head, *body = (
            [re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", cell) for cell in row]
            for row in self._cells()
        )
        rule = ["---" if is_text else "---:" for is_text in self._are_text()]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))

    def to_latex(self) -> str:
        escapes = str.maketrans(_LATEX)
        head, *body = (
            " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in self._cells()
        )
        sides = "".join("l" if is_text else "r" for is_text in self._are_text())
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def to_html(self) -> str:
        import html

        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th", *["td"] * len(self)], self._cells(), strict=True)
        )
        caption = "<br>".join(map(html.escape, self._caption))
        caption = caption and f"<caption>{caption}</caption>"
        return f"<table>{caption}\n" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """As .csv, .parquet, .md, .tex or .html."""
        from lineal._sources.writers import write_csv, write_parquet

        texts = {".md": self.to_markdown, ".tex": self.to_latex, ".html": self.to_html}
        writers, suffix = {".csv": write_csv, ".parquet": write_parquet}, Path(path).suffix.lower()
        require_choice("A table's file extension", suffix, (*writers, *texts))
        with replacing(path) as stream:
            if suffix in writers:
                table = self._to_arrow().combine_chunks()
                writers[suffix](stream, self.columns, (b.columns for b in table.to_batches()))
            else:
                stream.write(b'<meta charset="utf-8">\n' * (suffix == ".html"))
                stream.write(texts[suffix]().encode())

    def __repr__(self) -> str:
        lines = aligned(self._cells(), self._are_text())
        return "\n".join([*self._caption, *[""] * bool(self._caption), *lines])

    def _repr_html_(self) -> str:
        return self.to_html()

    def _to_arrow(self) -> Any:
        import pyarrow as pa

        return pa.table(self._columns)

    def _are_text(self) -> list[bool]:
        return [any(isinstance(v, str) for v in values) for values in self._columns.values()]

    def _cells(self) -> list[list[str]]:
        """The names, and then the rows rounded for reading."""
        rows = self._columns, *zip(*self._columns.values(), strict=True)
        return [list(map(_shown, row)) for row in rows]


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else printable(str(value))
