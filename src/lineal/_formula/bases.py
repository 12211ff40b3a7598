"""Orthogonal polynomials and splines: several columns made of one, as R makes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from lineal._cached import cached_property
from lineal._formula.settings import BASES, MAX_DEGREE, Settings, constants, written
from lineal._formula.syntax import Call, Constant, Node
from lineal._native.doubledouble import Floats
from lineal._native.pieces import Pieces
from lineal._sources.batch import Numbers


@lru_cache(maxsize=256)
def basis_of(node: Node | None) -> Polynomial | Spline | None:
    if not isinstance(node, Call) or node.function not in BASES:
        return None
    return Polynomial.of(node) if node.function == "poly" else Spline.of(node)


@dataclass(frozen=True)
class Polynomial:
    """R's poly: pₖ₊₁ = (x − alpha[k])·pₖ − norm2[k + 1]/norm2[k]·pₖ₋₁, each over its norm."""

    argument: Node
    width: int
    is_raw: bool
    alpha: tuple[float, ...] = ()
    norm2: tuple[float, ...] = ()

    @staticmethod
    def of(call: Call) -> Polynomial:
        settings = Settings(call, "degree", "coefs", "raw")
        degree, is_raw = settings.count("degree", 1), settings.flag("raw", default=False)
        match settings.arguments.get("coefs"):
            case None:
                return Polynomial(call.arguments[0], degree, is_raw)
            case Call("list", (), (("alpha", first), ("norm2", second))):
                alpha, norm2 = tuple(constants(first)), tuple(constants(second))
                are_numbers = {*map(type, alpha + norm2)} == {float}
                if are_numbers and len(alpha) == degree == len(norm2) - 2 and min(norm2) > 0:
                    return Polynomial(call.arguments[0], degree, is_raw, alpha, norm2)
        raise settings.refusal(
            "coefs must be list(alpha = c(...), norm2 = c(...)), as R gives them"
        )

    @property
    def is_known(self) -> bool:
        return bool(self.alpha)

    def call(self, alpha: Sequence[float], norm2: Sequence[float]) -> Call:
        coefs = Call("list", (), (("alpha", written(alpha)), ("norm2", written(norm2))))
        return Call("poly", (self.argument, written([self.width])), (("coefs", coefs),))

    def columns(self, values: Any) -> Sequence[Any]:
        norms = np.sqrt(self.norm2)
        terms = [0.0, 1 / norms[1]]
        for k, centre in enumerate(self.alpha):
            rise, fall = norms[k + 2] / norms[k + 1], norms[k + 1] / norms[k]
            terms.append(((values - centre) * terms[-1] - fall * terms[-2]) / rise)
        return terms[2:]

    def roots(self, degree: int) -> Floats:
        beside = np.sqrt(np.divide(self.norm2[2 : degree + 1], self.norm2[1:degree]))
        return np.linalg.eigvalsh(np.diag(self.alpha[:degree]) + np.diag(beside, -1))


@dataclass(frozen=True)
class Spline:
    argument: Node
    is_natural: bool
    degree: int
    has_intercept: bool
    inner_count: int
    # The knots, which are None until they are learned from the rows.
    inner: tuple[float, ...] | None
    ends: tuple[float, ...] | None

    @staticmethod
    def of(call: Call) -> Spline:
        is_natural = call.function == "ns"
        of_bs = () if is_natural else ("degree",)
        settings = Settings(call, "df", "knots", *of_bs, "intercept", "Boundary.knots")
        degree = settings.count("degree", 3)
        has_intercept = settings.flag("intercept", default=False)
        least = (1 if is_natural else degree) + has_intercept
        inner, ends = settings.numbers("knots"), settings.numbers("Boundary.knots")
        count = settings.count("df", least, least) - least if inner is None else len(inner)
        inner = tuple(sorted(inner or ())) if inner or not count else None
        ends = ends and tuple(sorted(ends))
        if count > MAX_DEGREE:
            raise settings.refusal(f"it takes up to {MAX_DEGREE} knots")
        if ends and (len(ends) != 2 or ends[0] == ends[1]):
            raise settings.refusal("Boundary.knots must be two different numbers")
        if ends and inner and not ends[0] <= inner[0] <= inner[-1] <= ends[1]:
            raise settings.refusal(f"its knots must lie from {ends[0]:g} to {ends[1]:g}")
        return Spline(call.arguments[0], is_natural, degree, has_intercept, count, inner, ends)

    @property
    def width(self) -> int:
        return self.inner_count + (1 if self.is_natural else self.degree) + self.has_intercept

    @property
    def is_known(self) -> bool:
        return self.inner is not None and self.ends is not None

    def call(self, inner: Sequence[float], ends: Sequence[float]) -> Call:
        keywords = {"knots": written(inner)} if len(inner) else {}
        keywords |= {} if self.is_natural else {"degree": written([self.degree])}
        keywords |= {"intercept": Constant(self.has_intercept), "Boundary.knots": written(ends)}
        return Call("ns" if self.is_natural else "bs", (self.argument,), tuple(keywords.items()))

    def columns(self, values: Numbers) -> Sequence[Numbers]:
        splines = self.pieces.at(values.real)
        if np.iscomplexobj(values):
            return list(splines + 1j * values.imag * self.pieces.derivative().at(values.real))
        return list(splines)

    @cached_property
    def pieces(self) -> Pieces:
        assert self.ends is not None and self.inner is not None
        order, (low, high) = self.degree + 1, self.ends
        knots = np.array([*[low] * order, *self.inner, *[high] * order])
        spans = np.flatnonzero(np.diff(knots) > 0)
        origins, widths = knots[spans], np.diff(knots)[spans]
        table = np.array([_b_splines(knots, order, span) for span in spans.tolist()])
        table = table[:, not self.has_intercept :]
        if not self.is_natural:
            return Pieces(origins[1:], origins, widths, table)
        # The combinations without curvature at the ends, which go on from there as lines.
        bends = np.column_stack([table[0, :, 2], table[-1] @ [0, 0, 1, 3]])
        bends[np.abs(bends) < 1e-13 * np.abs(bends).max(axis=0)] = 0.0
        table = np.linalg.qr(bends, "complete")[0][:, 2:].T @ table
        before, after = table[:1] * [1, 1, 0, 0], np.zeros(table[:1].shape)
        after[0, :, 0], after[0, :, 1] = table[-1].sum(axis=1), table[-1] @ np.arange(4)
        edges = np.append(origins, high)
        widths = np.pad(widths, 1, "edge")
        return Pieces(edges, np.append(low, edges), widths, np.vstack([before, table, after]))


def _b_splines(knots: Floats, order: int, span: int) -> Floats:
    """Return each B-spline's polynomial on one span scaled to [0, 1], by Cox and de Boor."""
    knots = (knots - knots[span]) / (knots[span + 1] - knots[span])
    splines = np.zeros((len(knots) - 1, order))
    splines[span, 0] = 1.0
    for degree in range(1, order):
        lengths = (knots[degree:] - knots[:-degree])[:, None]
        scaled = np.divide(splines, lengths, np.zeros(splines.shape), where=lengths > 0)
        rising = np.roll(scaled, 1, axis=1) - knots[:-degree, None] * scaled
        falling = knots[degree:, None] * scaled - np.roll(scaled, 1, axis=1)
        splines = rising[:-1] + falling[1:]
    return splines
