"""A formula's functions in ONNX, as `arithmetic.evaluate` has them. A truth is 1, 0 or NaN."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add, or_
from typing import Any

import numpy as np

from lineal._deploy.onnx_graph import Graph, Value
from lineal._deploy.sql_terms import spellings_of
from lineal._formula.arithmetic import as_level, is_text, kind_of
from lineal._formula.bases import Polynomial, Spline
from lineal._formula.calendar import DATE_PARTS, days_of
from lineal._formula.settings import Cut, Scale, constants
from lineal._formula.syntax import COMPARISONS, MISSING, Call, Chain, Constant, Name, Node
from lineal._sources.batch import Field, Level

_UNARY = {"log": "Log", "exp": "Exp", "sqrt": "Sqrt", "abs": "Abs", "-": "Neg", "+": "Identity"}
_BINARY = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
_ORDERS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}


def positions_of(value: Value, levels: Sequence[Level], is_text: bool) -> Value:
    """Among the levels. One past them is a new level, and two past them a missing one."""
    count = len(levels)
    if not is_text:
        known: dict[Any, int] = {float(level): at for at, level in enumerate(levels)}
        # −0 is the level 0.
        return value.is_nan.either(
            count + 1, value.equals(0).either(0, value).looked_up(known or {math.inf: count}, count)
        )
    forms = {form: at for at, level in enumerate(levels) for form in spellings_of(level)}
    forms |= {str(level): at for at, level in enumerate(levels)}
    return value.looked_up(forms | {"": count + 1}, count)


class OnnxExpression:
    def __init__(self, graph: Graph, columns: Mapping[str, Value], fields: Sequence[Field]) -> None:
        self._graph, self._columns = graph, columns
        self._kinds = {field.name: field.kind for field in fields}

    def _is_text(self, node: Node) -> bool:
        return (
            self._kinds[node.text] == "text" if isinstance(node, Name) else kind_of(node) == "text"
        )

    def value(self, node: Node) -> Value:
        match node:
            case Name(text):
                return self._columns[text]
            case Constant(value):
                return self._graph.constant(value)
            case Call("NA", ()):
                return self._graph.constant(math.nan)
            case Call("I" | "(", (inside,)):
                return self.value(inside)
            case Call("ifelse", (test, *sides)):
                truth, blank = self.value(test), "" if self._is_text(node) else math.nan
                yes, no = (blank if side == MISSING else self.value(side) for side in sides)
                return truth.is_nan.either(blank, truth.equals(0).either(no, yes))
            case Call("is.na", (inside,)):
                own = self.value(inside)
                return (
                    positions_of(own, [], True).equals(1) if self._is_text(inside) else own.is_nan
                ).as_number
            case Chain(first, (("%in%", listed),)):
                return self._among(first, constants(listed)).equals(1).as_number
            case Chain(first, ((sign, second),)) if sign in COMPARISONS:
                if is_text(first):
                    first, second, sign = second, first, sign.translate(str.maketrans("<>", "><"))
                return self._compared(first, sign, second)
            case Chain(first, rest):
                return reduce(
                    lambda a, step: _joined(a, step[0], self.value(step[1])),
                    rest,
                    self.value(first),
                )
        assert isinstance(node, Call)
        return self._call(node, self.value(node.arguments[0]))

    def _compared(self, left: Node, sign: str, right: Node) -> Value:
        if sign == "!=":
            return self._compared(left, "==", right) * -1 + 1
        if sign == "==" and isinstance(right, Constant):
            return self._among(left, [right.value])
        a = self.value(left)
        b = (
            self._graph.constant(days_of(str(constants(right)[0])))
            if is_text(right)
            else self.value(right)
        )
        return (a.is_nan | b.is_nan).either(math.nan, a.then(_ORDERS[sign], b).as_number)

    def _among(self, node: Node, values: Sequence[Any]) -> Value:
        is_words = self._is_text(node)
        kind = (
            "text" if is_words else self._kinds[node.text] if isinstance(node, Name) else "number"
        )
        found = (
            days_of(v) if kind == "date" and isinstance(v, str) else as_level(v, kind)
            for v in values
        )
        levels = [level for level in dict.fromkeys(found) if level is not None]
        return positions_of(self.value(node), levels, is_words).picks(
            [*[1] * len(levels), 0, math.nan]
        )

    def _call(self, call: Call, x: Value) -> Value:
        match call:
            case Call("log2" | "log10" as name):
                return x.then("Log") / math.log(int(name[3:]))
            case Call("log1p"):
                # The quotient undoes the rounding of 1 + x.
                more = x + 1
                return more.equals(1).either(x, more.then("Log") * (x / (more - 1)))
            case Call("!"):
                return x.is_nan.either(math.nan, x.equals(0).as_number)
            case Call("^", (_, power)):
                return x.then("Pow", self.value(power))
            case Call("scale"):
                centre, spread = Scale.of(call)
                return (x - (centre or 0)) / (spread or 1)
            case Call("pmin" | "pmax" as name, (_, *others)):
                test = "Less" if name == "pmin" else "Greater"
                return reduce(
                    lambda a, b: (a.then(test, b) | a.is_nan).either(a, b),
                    map(self.value, others),
                    x,
                )
            case Call("cut"):
                cut = Cut.of(call)
                passed = [
                    x.then("Greater" if cut.right else "GreaterOrEqual", edge)
                    for edge in cut.breaks
                ]
                if cut.is_closed:
                    end = 0 if cut.right else -1
                    passed[end] = x.then(
                        "GreaterOrEqual" if cut.right else "Greater", cut.breaks[end]
                    )
                return reduce(add, (own.as_number for own in passed)).picks(["", *cut.labels, ""])
            case Call(part) if part in DATE_PARTS:
                return _date_part(part, x)
        return x.then(_UNARY[call.function])

    def basis_column(self, basis: Polynomial | Spline, at: int) -> Value:
        x = self.value(basis.argument)
        if isinstance(basis, Polynomial):
            return basis.columns(x)[at]  # type: ignore[no-any-return]
        pieces = basis.pieces
        piece = reduce(
            add, (x.then("GreaterOrEqual", edge).as_number for edge in (*pieces.edges, math.inf))
        )
        share = (x - piece.picks(np.array(pieces.origins, float))) / piece.picks(
            np.array(pieces.widths, float)
        )
        weights = [piece.picks(own) for own in np.array(pieces.table)[:, at].T[::-1]]
        return reduce(lambda total, weight: total * share + weight, weights)


def _joined(a: Value, sign: str, b: Value) -> Value:
    if sign in _BINARY:
        return a.then(_BINARY[sign], b)
    settled = [
        own.equals(0) if sign == "&" else own.then("Abs").then("Greater", 0) for own in (a, b)
    ]
    return reduce(or_, settled).either(
        sign == "|", (a.is_nan | b.is_nan).either(math.nan, sign == "&")
    )


def _date_part(part: str, days: Value) -> Value:
    hours = (days * 86_400_000 + 0.5) // 3_600_000
    if part in ("hour", "weekday"):
        return hours % 24 if part == "hour" else (hours // 24 + 3) % 7 + 1
    # Counted from 1 March of the year 0, each span of years ends with its leap day.
    quarters = (hours // 24 + 719_468) * 4 + 3
    centuries, within = quarters // 146_097, quarters % 146_097 // 4 * 4 + 3
    months = centuries * 1200 + within // 1461 * 12 + (within % 1461 // 4 * 5 + 2) // 153 + 2
    return months // 12 if part == "year" else months % 12 // (3 if part == "quarter" else 1) + 1
