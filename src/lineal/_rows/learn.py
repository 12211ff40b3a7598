"""Finding the centres and knots that a formula leaves to the rows, before the fit.

They are written into its calls, so from then on a model's columns depend on no other row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from lineal._design.derived import values_of
from lineal._design.design import Design, Factor
from lineal._design.objective import Objective
from lineal._engines.threads import Engine
from lineal._errors import InputError, OptionError
from lineal._formula.bases import Polynomial, Spline, basis_of
from lineal._formula.settings import Scale, written
from lineal._formula.syntax import Call, Node, children, names_in, rewritten, spell
from lineal._native.doubledouble import Floats
from lineal._rows.ranks import Spread, quantiles_of
from lineal._rows.rows import Rows, changed
from lineal._rows.screen import Piece
from lineal._rows.total import T, added_in_pairs
from lineal._sources.batch import Field
from lineal._sources.source import Source
from lineal._text import quote

_Reader = Callable[[Piece], Floats]


def has_unknowns(design: Design) -> bool:
    return bool(_unknowns(design))


def require_no_look_ahead(design: Design, objective: Objective) -> None:
    """Refuse what a window would learn from later rows, if it can change a forecast."""
    # Least squares undoes a change of centre or scale in a term that stands alone.
    is_undone = objective.is_unpenalised and design.has_constant
    for call in _unknowns(design):
        terms = [t for t in design.terms if any(f.expression == call for f in t)]
        if isinstance(basis_of(call), Spline):
            example = "ns(x, knots = c(2, 5), Boundary.knots = c(0, 9))"
        elif not (is_undone and terms and max(map(len, terms)) == 1):
            example = "scale(x, 5, 2) or poly(x, 2, raw = TRUE)"
        else:
            continue
        raise OptionError(
            f"In a moving window, {quote(spell(call))} would learn from later rows. "
            f"Write out its knots or its centre and scale, as in {example}."
        )


def learned(design: Design, source: Source, engine: Engine, also: Sequence[Field] = ()) -> Design:
    """Return the design with no unknowns left. A pipe must keep its columns, and `also`."""
    while unknowns := _unknowns(design):
        inputs = chain.from_iterable(factor.inputs for factor in unknowns.values())
        fields = dict.fromkeys(inputs if source.repeatable else (*design.fields, *also))
        passes = Rows(source, Design((), tuple((Factor(f.name, f),) for f in fields)), engine)
        described = passes.reduce(partial(_describe, unknowns), added_in_pairs)
        if described is None:
            raise InputError(f"{source.name} has no rows.")
        known: dict[Node, Node] = {
            call: _Column(call, factor, stats, passes).known()
            for (call, factor), stats in zip(unknowns.items(), described, strict=True)
        }
        design = design.with_factors(partial(_rewritten, known))
    return design


def _rewritten(known: dict[Node, Node], factor: Factor) -> Factor:
    expression = factor.expression and rewritten(factor.expression, known.get)
    return factor._replace(expression=expression)


def _unknowns(design: Design) -> dict[Call, Factor]:
    """Return the innermost calls that wait for the rows, each with the columns it reads."""
    unknowns = {}
    for factor in (*design.targets, *design.derived):
        for call in _waiting(factor.expression) if factor.expression else ():
            names = set(names_in(call))
            inputs = tuple(field for field in factor.inputs if field.name in names)
            unknowns[call] = Factor("", Field("", "derived"), call.arguments[0], inputs)
    return unknowns


def _waiting(node: Node) -> Iterator[Call]:
    if inner := [call for child in children(node) for call in _waiting(child)]:
        yield from inner
    elif isinstance(node, Call):
        basis = basis_of(node)
        if (basis and not basis.is_known) or (node.function == "scale" and None in Scale.of(node)):
            yield node


def _values(call: Call, factor: Factor, piece: Piece) -> Floats:
    values = values_of(call.arguments[0], factor, piece.batch)
    is_used = np.isfinite(values)
    if isinstance(basis := basis_of(call), Spline) and basis.ends:
        is_used &= (basis.ends[0] <= values) & (values <= basis.ends[1])
    return np.asarray(values if is_used.all() else values[is_used])


def _describe(unknowns: dict[Call, Factor], piece: Piece) -> list[Spread]:
    return [
        Spread.of(_values(call, factor, piece), has_counts=call.function != "scale")
        for call, factor in unknowns.items()
    ]


def _alone(read: _Reader, piece: Piece) -> dict[int, Floats]:
    return {0: read(piece)}


def _triangle(read: _Reader, centre: float, unit: float, size: int, piece: Piece) -> Floats:
    powers = np.vander((read(piece) - centre) / unit, size, increasing=True)
    return _joined(np.zeros((size, size)), powers)


def _joined(first: Floats, later: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack([first, later]), "r"))


class _Column:
    """The argument of one call, which it reads again as often as it must."""

    def __init__(self, call: Call, factor: Factor, stats: Spread, passes: Rows) -> None:
        self._call, self._stats, self._passes = call, stats, passes
        self._read = partial(_values, call, factor)

    def known(self) -> Call:
        basis, stats = basis_of(self._call), self._stats
        if not stats.count:
            raise self._refusal("no row has a value for it")
        if isinstance(basis, Spline):
            return self._spline(basis)
        if basis:
            return self._polynomial(basis)
        centre, size = Scale.of(self._call)
        centre = stats.mean if centre is None else centre
        if size is None:
            squares = stats.squares * (stats.low < stats.high)
            squares += stats.count * (gap := stats.mean - centre) * gap
            size = math.sqrt(squares / max(stats.count - 1, 1))
        if not (0 < size < math.inf and math.isfinite(centre)):
            raise self._refusal("its values are all the same, or too large to square")
        keywords = ("center", written([centre])), ("scale", written([size]))
        return Call("scale", self._call.arguments[:1], keywords)

    def _reduce(self, function: Callable[[Piece], T], combine: Callable[[T, T], T]) -> T:
        if (total := self._passes.reduce(function, combine)) is None:
            raise changed(self._passes.source.name)
        return total

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{quote(spell(self._call))} cannot be made: {cause}.")

    def _spline(self, basis: Spline) -> Call:
        low, high = ends = basis.ends or (self._stats.low, self._stats.high)
        if low == high:
            raise self._refusal("its values are all the same")
        if basis.inner is not None:
            return basis.call(basis.inner, ends)
        shares, read = np.linspace(0, 1, basis.inner_count + 2)[1:-1], partial(_alone, self._read)
        knots = quantiles_of(self._passes, read, {0: self._stats.counts}, shares.tolist())[0]
        if not (inside := [knot for knot in knots if low < knot < high]):
            raise self._refusal("so many values lie at the ends that its knots do too. Give knots")
        # R moves a knot that ties put on an end, by an eighth of the way to the next.
        moved = {low: low + (inside[0] - low) / 8, high: high - (high - inside[-1]) / 8}
        return basis.call([moved.get(knot, knot) for knot in knots], ends)

    def _polynomial(self, basis: Polynomial) -> Call:
        """Find the recurrence from the triangle of the powers, as Golub and Welsch showed."""
        stats, size = self._stats, basis.width + 1
        if len(stats.counts.cells) < size:
            raise self._refusal(f"degree {basis.width} needs {size} different values")
        unit = max(stats.high - stats.mean, stats.mean - stats.low)
        triangle = self._reduce(partial(_triangle, self._read, stats.mean, unit, size), _joined)
        with np.errstate(all="ignore"):
            steps = np.diff(triangle.diagonal(1) / triangle.diagonal()[:-1], prepend=0)
            norm2 = (triangle.diagonal() * unit ** np.arange(size, dtype=float)) ** 2
        is_apart = np.abs(triangle.diagonal()) > 1e-10 * np.linalg.norm(triangle, axis=0)
        if not (is_apart.all() and 0 < norm2.min() <= norm2.max() < math.inf):
            raise self._refusal("the degree is too high for these values")
        return basis.call((stats.mean + unit * steps).tolist(), [1.0, stats.count, *norm2[1:]])
