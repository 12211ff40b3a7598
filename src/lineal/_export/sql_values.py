"""Names, literals and a formula's arithmetic in SQL.

Where float64 gives NaN, PostgreSQL and DuckDB raise errors, so functions are guarded to give NULL.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from lineal._design.syntax import Call, Chain, Constant, Name, Node
from lineal._errors import InputError
from lineal._text import printable, quote

DIALECTS = ("duckdb", "postgres", "sqlite")
_SPACES = " \t\n\r\u00a0\u3000"
# PostgreSQL refuses a product that underflows, so exp() goes to zero well before that.
_EXP = "CASE WHEN {0} < -500 THEN 0 WHEN {0} < 709.78 THEN EXP({0}) END"
_FUNCTIONS = {
    "log": "CASE WHEN {0} > 0 THEN LN({0}) END",
    "log2": "CASE WHEN {0} > 0 THEN LOG2({0}) END",
    "log10": "CASE WHEN {0} > 0 THEN LOG10({0}) END",
    # The quotient undoes the rounding of 1 + x.
    "log1p": "CASE WHEN 1 + {0} = 1 THEN {0} "
    "WHEN {0} > -1 THEN LN(1 + {0}) * ({0} / ((1 + {0}) - 1)) END",
    "exp": _EXP,
    "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    "abs": "ABS({0})",
    "-": "(- {0})",
}
_POWER = (
    "CASE WHEN {0} > 0 OR ({0} = 0 AND {1} >= 0) OR ({0} < 0 AND {1} = FLOOR({1})) "
    "THEN POWER({0}, {1}) END"
)
# Guards repeat their argument, so nesting multiplies the length.
_LONGEST = 10**6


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

    def arithmetic(self, node: Node, column: Callable[[str], str]) -> str:
        match node:
            case Name(text):
                return column(text)
            case Constant(value):
                return double(float(value))
            case Chain(first, rest):
                sql = self.arithmetic(first, column)
                for sign, operand in rest:
                    right = self.arithmetic(operand, column)
                    sql += f" / NULLIF({right}, 0)" if sign == "/" else f" {sign} {right}"
                return f"({sql})"
            case Call("^", (_, Constant(float(power)))) if power.is_integer():
                template = "POWER({0}, {1})"
            case Call("log2") if self.name == "postgres":
                template = f"({_FUNCTIONS['log']} / {math.log(2)!r})"
            case Call(function):
                template = _POWER if function == "^" else _FUNCTIONS.get(function, "{0}")
        assert isinstance(node, Call)
        sql = template.format(*(self.arithmetic(argument, column) for argument in node.arguments))
        if len(sql) > _LONGEST:
            raise InputError("The formula's functions are nested too deeply to write in SQL.")
        return sql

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
