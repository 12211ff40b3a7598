"""The constant arguments of a formula's functions, under R's names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lineal._errors import OptionError
from lineal._formula.syntax import Call, Constant, Name, Node, spell
from lineal._sources.batch import Coded, Numbers, level_name
from lineal._text import quote

MAX_DEGREE = 100
CATEGORY_FUNCTIONS = ("C", "factor", "as.factor")
BASES = ("poly", "bs", "ns")
_WORDS = {"Inf": math.inf, "T": True, "True": True, "F": False, "False": False}


def constants(node: Node) -> list[Any]:
    """Return the value of one constant, or the values of c(...)."""
    match node:
        case Call("c", listed, ()):
            return [value for one in listed for value in constants(one)]
        case Constant(value):
            return [value]
        case Name(text) if text in _WORDS:
            return [_WORDS[text]]
        case Call("-", (inside,)) if type(size := constants(inside)[0]) is float:
            return [-size]
    raise OptionError(
        f"In the formula, {quote(spell(node))} must be a constant, or c(...) of them."
    )


def written(values: Sequence[float]) -> Node:
    """Return the tree that the parser would give for those numbers."""
    nodes = tuple(
        Call("-", (Constant(-v),)) if v < 0 else Constant(v + 0.0) for v in map(float, values)
    )
    return nodes[0] if len(nodes) == 1 else Call("c", nodes)


class Settings:
    """A call's arguments after the first, by position or by name."""

    def __init__(self, call: Call, *names: str) -> None:
        self._call = call
        self.arguments = dict(zip(names, call.arguments[1:], strict=False)) | dict(call.keywords)
        count = len(call.arguments) + len(call.keywords)
        is_whole = call.arguments and len(self.arguments) + 1 == count
        if not is_whole or not self.arguments.keys() <= set(names):
            raise self.refusal(f"it is written {call.function}(x, {', '.join(names)})")

    def refusal(self, cause: str) -> OptionError:
        return OptionError(f"{quote(spell(self._call))} cannot be used: {cause}.")

    def flag(self, name: str, default: bool) -> bool:
        values = constants(self.arguments[name]) if name in self.arguments else [default]
        if list(map(type, values)) != [bool]:
            raise self.refusal(f"{name} must be TRUE or FALSE")
        return bool(values[0])

    def numbers(self, name: str, are_finite: bool = True) -> tuple[float, ...] | None:
        if name not in self.arguments:
            return None
        values = constants(self.arguments[name])
        if not all(type(v) is float and (math.isfinite(v) or not are_finite) for v in values):
            raise self.refusal(f"{name} must be numbers")
        return tuple(values)

    def count(self, name: str, default: int, least: int = 1) -> int:
        values = self.numbers(name) or (default,)
        if len(values) > 1 or values[0] not in range(least, MAX_DEGREE + 1):
            raise self.refusal(f"{name} must be a whole number from {least} to {MAX_DEGREE}")
        return int(values[0])


class Scale(NamedTuple):
    """The arguments of scale(...), each None if it is to be learned from the rows."""

    centre: float | None
    sd: float | None

    @staticmethod
    def of(call: Call) -> Scale:
        settings, values = Settings(call, "center", "scale"), []
        for name, neutral in (("center", 0.0), ("scale", 1.0)):
            value, *more = constants(settings.arguments.get(name, Constant(True)))
            is_number = not more and not isinstance(value, str)
            if not (is_number and (neutral - 1 < value or value is False or not neutral)):
                raise settings.refusal(f"{name} must be TRUE, FALSE or one fitting number")
            values.append(None if value is True else neutral if value is False else value)
        return Scale(*values)


class Cut(NamedTuple):
    breaks: tuple[float, ...]
    labels: tuple[str, ...]
    # Whether an interval holds its right end, and whether the outermost holds both.
    right: bool
    is_closed: bool

    @staticmethod
    def of(call: Call) -> Cut:
        settings = Settings(call, "breaks", "labels", "include.lowest", "right", "dig.lab")
        breaks = sorted(settings.numbers("breaks", are_finite=False) or ())
        if len(set(breaks)) < max(len(breaks), 2):
            raise settings.refusal("give two or more different breaks, as in cut(x, c(0, 18, Inf))")
        right = settings.flag("right", default=True)
        is_closed = settings.flag("include.lowest", default=False)
        for digits in range(settings.count("dig.lab", 3), MAX_DEGREE + 1):
            ends = [f"{v:.{digits}g}".replace("inf", "Inf") for v in breaks]
            if len(set(ends)) == len(ends):
                break
        ends[-1] = ends[-1].replace("Inf", " Inf")
        labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
        if is_closed:
            labels[0 if right else -1] = f"[{labels[0 if right else -1][1:-1]}]"
        if "labels" in settings.arguments:
            labels = list(map(level_name, constants(settings.arguments["labels"])))
        if not len(labels) == len(set(labels)) == len(breaks) - 1:
            raise settings.refusal("labels must be c(...), with a different one for each interval")
        return Cut(tuple(breaks), tuple(labels), right, is_closed)

    def coded(self, values: Numbers) -> Coded:
        values, count = np.atleast_1d(values), len(self.labels)
        codes = np.searchsorted(self.breaks, values, "left" if self.right else "right") - 1
        if self.is_closed:
            codes[values == self.breaks[0 if self.right else -1]] = 0 if self.right else count - 1
        return Coded(np.where(codes < count, codes, -1).astype(np.int32), self.labels)
