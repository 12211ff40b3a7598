"""Names, literals and the values of columns in SQL."""

import re
from dataclasses import dataclass
from itertools import groupby

from lineal._errors import InputError
from lineal._text import printable, quote

DIALECTS = ("duckdb", "postgres", "sqlite")
_SPACES = " \t\n\r\u00a0\u3000"


def identifier(name: str) -> str:
    if not name or "\0" in name:
        raise InputError(f"{quote(name)} cannot be a name in SQL.")
    return '"' + name.replace('"', '""') + '"'


def double(value: float) -> str:
    """With an exponent, since DuckDB reads other literals as decimals and rounds them twice."""
    digits = repr(float(value))
    return f"CAST({digits}{'' if 'e' in digits else 'e0'} AS DOUBLE PRECISION)"


@dataclass(frozen=True)
class Dialect:
    name: str

    def text(self, value: str) -> str:
        """What a terminal, or a server's settings, might act on is written by its code."""
        function, pieces = "CHAR" if self.name == "sqlite" else "CHR", []
        for is_plain, run in groupby(value, _is_plain):
            if is_plain:
                pieces.append("'" + "".join(run).replace("'", "''") + "'")
            else:
                pieces += [f"{function}({ord(char)})" for char in run]
        return " || ".join(pieces) or "''"

    def can_hold(self, value: str) -> bool:
        return self.name != "postgres" or "\0" not in value

    def words(self, column: str) -> str:
        return f"TRIM(CAST({column} AS TEXT), {self.text(_SPACES)})"

    def number(self, column: str) -> str:
        cast = f"CAST({column} AS DOUBLE PRECISION)"
        if self.name == "sqlite":
            # SQLite would cast '' and 'NA' to 0.
            return f"CASE WHEN {column} = CAST({column} AS NUMERIC) THEN {cast} END"
        return f"NULLIF({cast}, CAST('NaN' AS DOUBLE PRECISION))"

    def flag(self, column: str) -> str:
        """As a number. PostgreSQL casts no boolean to a float."""
        words = f"LOWER({self.words(column)})"
        return self.number(
            f"(CASE {words} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {words} END)"
        )

    def days(self, column: str) -> str:
        """Since 1970. A moment without an offset is in UTC, whatever the server's zone."""
        if self.name == "sqlite":
            whole, fraction = f"STRFTIME('%s', {column})", f"SUBSTR(STRFTIME('%f', {column}), 3)"
            seconds = f"CASE WHEN {column} LIKE '____-%' THEN {whole} + {fraction} END"
        else:
            zoned, plain = (
                f"EXTRACT(EPOCH FROM CAST({column} AS {kind}))"
                for kind in ("TIMESTAMPTZ", "TIMESTAMP")
            )
            has_offset = f"CAST({column} AS TEXT) ~ '.*:.*[-+Z].*'"
            seconds = f"CASE WHEN {has_offset} THEN {zoned} ELSE {plain} END"
        return f"(CAST({seconds} AS DOUBLE PRECISION) / 86400)"


def _is_plain(char: str) -> bool:
    return char == printable(char) and not re.match(r"[^\S ]|\\", char)
