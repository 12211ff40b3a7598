"""The constant arguments of a formula's functions, under R's names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lineal._errors import OptionError
from lineal._formula.syntax import Call, Constant, Name, Node, spell
from lineal._sources.batch import Coded, level_name
from lineal._text import quote

MAX_DEGREE = 100
CATEGORY_FUNCTIONS = ("C", "factor", "as.factor")
BASES = ("poly", "bs", "ns")
_WORDS = {"Inf": math.inf, "T": True, "True": True, "F": False, "False": False}


def constants(node: Node) -> list[Any]:
    """Of one constant, or of c(...)."""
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
    """As the parser would give them."""
    nodes = tuple(
        Call("-", (Constant(-v),)) if v < 0 else Constant(v + 0.0) for v in map(float, values)
    )
    return nodes[0] if len(nodes) == 1 else Call("c", nodes)


class Settings:
    """A call's arguments after the first, by position or by name."""

    def __init__(self, call: Call, *names: str) -> None:
        self._call, self._usage = call, f"{call.function}(x, {', '.join(names)})"
        self.given = dict(zip(names, call.arguments[1:], strict=False)) | dict(call.keywords)
        is_whole = call.arguments and len(self.given) + 1 == len(call.arguments) + len(
            call.keywords
        )
        if not is_whole or not self.given.keys() <= set(names):
            raise self.refusal(f"it is written {self._usage}")

    def refusal(self, cause: str) -> OptionError:
        return OptionError(f"{quote(spell(self._call))} cannot be used: {cause}.")

    def flag(self, name: str, default: bool) -> bool:
        found = constants(self.given[name]) if name in self.given else [default]
        if list(map(type, found)) != [bool]:
            raise self.refusal(f"{name} must be TRUE or FALSE")
        return bool(found[0])

    def numbers(self, name: str, are_finite: bool = True) -> tuple[float, ...] | None:
        if name not in self.given:
            return None
        found = constants(self.given[name])
        if not all(type(v) is float and (math.isfinite(v) or not are_finite) for v in found):
            raise self.refusal(f"{name} must be numbers")
        return tuple(found)

    def count(self, name: str, default: int, least: int = 1) -> int:
        found = self.numbers(name) or (default,)
        if len(found) > 1 or found[0] not in range(least, MAX_DEGREE + 1):
            raise self.refusal(f"{name} must be a whole number from {least} to {MAX_DEGREE}")
        return int(found[0])


class Scale(NamedTuple):
    """None for what the rows must tell."""

    centre: float | None
    spread: float | None

    @staticmethod
    def of(call: Call) -> Scale:
        settings, found = Settings(call, "center", "scale"), []
        for name, neutral in (("center", 0.0), ("scale", 1.0)):
            value, *more = constants(settings.given.get(name, Constant(True)))
            if (
                more
                or isinstance(value, str)
                or not (neutral - 1 < value or value is False or not neutral)
            ):
                raise settings.refusal(f"{name} must be TRUE, FALSE or one fitting number")
            found.append(None if value is True else neutral if value is False else value)
        return Scale(*found)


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
        right, is_closed = settings.flag("right", True), settings.flag("include.lowest", False)
        for digits in range(settings.count("dig.lab", 3), MAX_DEGREE + 1):
            if len(set(ends := [f"{v:.{digits}g}".replace("inf", "Inf") for v in breaks])) == len(
                ends
            ):
                break
        ends[-1] = ends[-1].replace("Inf", " Inf")
        labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
        if is_closed:
            labels[0 if right else -1] = f"[{labels[0 if right else -1][1:-1]}]"
        if "labels" in settings.given:
            labels = list(map(level_name, constants(settings.given["labels"])))
        if not len(labels) == len(set(labels)) == len(breaks) - 1:
            raise settings.refusal("labels must be c(...), with a different one for each interval")
        return Cut(tuple(breaks), tuple(labels), right, is_closed)

    def coded(self, values: Any) -> Coded:
        values, count = np.atleast_1d(values), len(self.labels)
        codes = np.searchsorted(self.breaks, values, "left" if self.right else "right") - 1
        if self.is_closed:
            codes[values == self.breaks[0 if self.right else -1]] = 0 if self.right else count - 1
        return Coded(np.where(codes < count, codes, -1).astype(np.int32), self.labels)
