"""Finding the centres and knots that a formula leaves to the rows, before the fit.

They are written into its calls, so from then on a model's columns depend on no other row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import add
from typing import Any

import numpy as np

from lineal._design.derived import values_of
from lineal._design.design import Design, Factor
from lineal._engines.threads import Engine
from lineal._errors import InputError
from lineal._formula.bases import Polynomial, Spline, basis_of
from lineal._formula.settings import Scale, written
from lineal._formula.syntax import Call, Node, children, names_in, rewritten, spell
from lineal._native.doubledouble import Floats
from lineal._rows.ranks import CLOSER_CELLS, FIRST_CELLS, Counts, ValueRange, at_ranks
from lineal._rows.rows import Rows, changed
from lineal._rows.screen import Piece
from lineal._sources.batch import Field
from lineal._sources.source import Source
from lineal._text import quote


def has_unknowns(design: Design) -> bool:
    return bool(_unknowns(design))


def learned(design: Design, source: Source, engine: Engine, also: Sequence[Field] = ()) -> Design:
    """A source that can be read only once must keep all the design's columns, and `also`."""
    while unknowns := _unknowns(design):
        inputs = chain.from_iterable(factor.inputs for factor in unknowns.values())
        fields = dict.fromkeys(inputs if source.repeatable else (*design.fields, *also))
        passes = Rows(source, Design((), tuple((Factor(f.name, f),) for f in fields)), engine)
        spreads = passes.reduce(partial(_spreads, unknowns), _each_added)
        if spreads is None:
            raise InputError(f"{source.name} has no rows.")
        found: dict[Node, Node] = {
            call: _Column(call, factor, spread, passes).known()
            for (call, factor), spread in zip(unknowns.items(), spreads, strict=True)
        }
        design = design.with_factors(partial(_rewritten, found))
    return design


def _rewritten(found: dict[Node, Node], factor: Factor) -> Factor:
    expression = factor.expression and rewritten(factor.expression, found.get)
    return factor._replace(expression=expression)


def _unknowns(design: Design) -> dict[Call, Factor]:
    """The innermost calls that wait for the rows, each with the columns that it reads."""
    found = {}
    for factor in (*design.targets, *design.derived):
        for call in _waiting(factor.expression) if factor.expression else ():
            own = set(names_in(call))
            inputs = tuple(field for field in factor.inputs if field.name in own)
            found[call] = Factor("", Field("", "derived"), call.arguments[0], inputs)
    return found


def _waiting(node: Node) -> Iterator[Call]:
    if inner := [call for child in children(node) for call in _waiting(child)]:
        yield from inner
    elif isinstance(node, Call):
        basis = basis_of(node)
        if (basis and not basis.is_known) or (node.function == "scale" and None in Scale.of(node)):
            yield node


@dataclass(frozen=True)
class _Spread:
    count: int
    mean: float
    squares: float
    low: float
    high: float
    counts: Counts

    def __add__(self, other: _Spread) -> _Spread:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap * gap * share * self.count
        ends = min(self.low, other.low), max(self.high, other.high)
        return _Spread(count, self.mean + gap * share, squares, *ends, self.counts + other.counts)


def _values(call: Call, factor: Factor, piece: Piece) -> Floats:
    values = values_of(call.arguments[0], factor, piece.batch)
    is_used = np.isfinite(values)
    if isinstance(basis := basis_of(call), Spline) and basis.ends:
        is_used &= (basis.ends[0] <= values) & (values <= basis.ends[1])
    return np.asarray(values if is_used.all() else values[is_used])


def _spreads(unknowns: dict[Call, Factor], piece: Piece) -> list[_Spread]:
    found = []
    for call, factor in unknowns.items():
        values = _values(call, factor, piece)
        mean = float(values.mean()) if len(values) else 0.0
        ends = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        counts = Counts.of(values[:0] if call.function == "scale" else values, FIRST_CELLS)
        found.append(_Spread(len(values), mean, float(np.sum((values - mean) ** 2)), *ends, counts))
    return found


def _each_added(first: list[Any], later: list[Any]) -> list[Any]:
    return list(map(add, first, later))


def _counts_within(
    read: Callable[[Piece], Floats], spans: Sequence[ValueRange], piece: Piece
) -> Any:
    values = read(piece)
    return [Counts.of(span.of(values), CLOSER_CELLS) for span in spans]


def _triangle(
    read: Callable[[Piece], Floats], centre: float, unit: float, size: int, piece: Piece
) -> Any:
    return _joined(np.zeros((size, size)), np.vander((read(piece) - centre) / unit, size, True))


def _joined(first: Floats, later: Floats) -> Any:
    return np.linalg.qr(np.vstack([first, later]), "r")


class _Column:
    """The argument of one call, which it reads again as often as it must."""

    def __init__(self, call: Call, factor: Factor, spread: _Spread, passes: Rows) -> None:
        self._call, self._spread, self._passes = call, spread, passes
        self._read = partial(_values, call, factor)

    def known(self) -> Call:
        basis, spread = basis_of(self._call), self._spread
        if not spread.count:
            raise self._refusal("no row has a value for it")
        if isinstance(basis, Spline):
            return self._spline(basis)
        if basis:
            return self._polynomial(basis)
        centre, size = Scale.of(self._call)
        centre = spread.mean if centre is None else centre
        if size is None:
            squares = spread.squares * (spread.low < spread.high)
            squares += spread.count * (gap := spread.mean - centre) * gap
            size = math.sqrt(squares / max(spread.count - 1, 1))
        if not (0 < size < math.inf and math.isfinite(centre)):
            raise self._refusal("its values are all the same, or too large to square")
        keywords = ("center", written([centre])), ("scale", written([size]))
        return Call("scale", self._call.arguments[:1], keywords)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{quote(spell(self._call))} cannot be made: {cause}.")

    def _spline(self, basis: Spline) -> Call:
        low, high = ends = basis.ends or (self._spread.low, self._spread.high)
        if low == high:
            raise self._refusal("its values are all the same")
        if basis.inner is not None:
            return basis.call(basis.inner, ends)
        knots = self._quantiles(np.linspace(0, 1, basis.inner_count + 2)[1:-1])
        if not (inside := [knot for knot in knots if low < knot < high]):
            raise self._refusal("so many values lie at the ends that its knots do too. Give knots")
        # R moves a knot that ties put on an end, by an eighth of the way to the next.
        moved = {low: low + (inside[0] - low) / 8, high: high - (high - inside[-1]) / 8}
        return basis.call([moved.get(knot, knot) for knot in knots], ends)

    def _quantiles(self, shares: Floats) -> list[float]:
        """R's type 7."""
        places = ((self._spread.count - 1) * shares).tolist()
        ranks = {*map(math.floor, places), *map(math.ceil, places)}

        def closer(spans: Sequence[ValueRange]) -> Any:
            return self._passes.reduce(partial(_counts_within, self._read, spans), _each_added)

        try:
            values = at_ranks(self._spread.counts, ranks, closer)
        except IndexError:
            raise changed(self._passes.source.name) from None
        pairs = ((values[math.floor(at)], values[math.ceil(at)], at % 1) for at in places)
        return [a if a == b else (1 - share) * a + share * b for a, b, share in pairs]

    def _polynomial(self, basis: Polynomial) -> Call:
        """The recurrence follows from the triangle of the powers, as Golub and Welsch showed."""
        spread, size = self._spread, basis.width + 1
        if len(spread.counts.cells) < size:
            raise self._refusal(f"degree {basis.width} needs {size} different values")
        unit = max(spread.high - spread.mean, spread.mean - spread.low)
        triangle: Any = self._passes.reduce(
            partial(_triangle, self._read, spread.mean, unit, size), _joined
        )
        with np.errstate(all="ignore"):
            steps = np.diff(triangle.diagonal(1) / triangle.diagonal()[:-1], prepend=0)
            norm2 = (triangle.diagonal() * unit ** np.arange(size, dtype=float)) ** 2
        is_apart = np.abs(triangle.diagonal()) > 1e-10 * np.linalg.norm(triangle, axis=0)
        if not (is_apart.all() and 0 < norm2.min() <= norm2.max() < math.inf):
            raise self._refusal("the degree is too high for these values")
        return basis.call((spread.mean + unit * steps).tolist(), [1.0, spread.count, *norm2[1:]])
