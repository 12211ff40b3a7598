"""From a formula to a model's target and terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple

from lineal._design.algebra import expand
from lineal._design.arithmetic import (
    kind_of,
    names_beside_text,
    names_of_any_kind,
    require_arithmetic,
)
from lineal._design.bases import Polynomial, basis_of
from lineal._design.calendar import DATE_PARTS
from lineal._design.choose import Chooser
from lineal._design.design import Factor, Term
from lineal._design.settings import CATEGORY_FUNCTIONS, Cut
from lineal._design.syntax import (
    Call,
    Chain,
    Constant,
    Name,
    Node,
    children,
    names_in,
    parse_formula,
    renamed,
    spell,
)
from lineal._errors import InputError, OptionError
from lineal._sources.batch import Field, Kind, Level
from lineal._text import quote

_BASELINE_KEYWORDS = ("base", "baseline", "ref", "reference")
_TREATMENTS = ("Treatment", "contr.treatment")


class Bound(NamedTuple):
    target: Factor
    terms: tuple[Term, ...]
    intercept: bool
    offsets: Term


@dataclass(frozen=True)
class Formula:
    target: Node
    right: Node

    @staticmethod
    def parse(text: object) -> "Formula":
        if not isinstance(text, str):
            raise OptionError(f'formula must be text such as "y ~ a + b", not {text!r}.')
        formula = Formula(*parse_formula(text))
        require_arithmetic(formula.target)
        if kind_of(formula.target) == "text":
            raise OptionError(f"The target must be numeric, unlike {quote(spell(formula.target))}.")
        for variable in _variables(formula.right):
            require_arithmetic(_argument(variable))
        return formula

    @property
    def names(self) -> list[str]:
        return [*names_in(self.target), *names_in(self.right)]

    def bind(self, chooser: Chooser, taken: Sequence[str]) -> Bound:
        """A "." skips what is `taken`."""
        left = renamed(self.target, chooser.resolve)
        if isinstance(left, Name):
            target = chooser.number(left.text, "target")
        else:
            target = _derived(spell(left), left, chooser)
        others = cache(lambda: chooser.usable([*names_in(left), *taken]))
        terms, intercept = expand(renamed(self.right, chooser.resolve), others, chooser.notes)
        if any(left in term for term in terms):
            raise InputError(f"{quote(target.name)} is the target, so it cannot be a term too.")
        factor = cache(lambda variable: _factor(variable, chooser))
        bound = [tuple(dict.fromkeys(map(factor, term))) for term in terms]
        named: dict[str, Factor] = {}
        for found in chain.from_iterable(bound):
            if named.setdefault(found.name, found) != found:
                raise OptionError(f"The formula has {quote(found.name)} in two different forms.")
        offsets = [
            term for term in bound if any(f.name.startswith("offset(") and f.inputs for f in term)
        ]
        if any(len(term) > 1 for term in offsets):
            raise OptionError("An offset has no slope, so it cannot be part of an interaction.")
        kept = dict.fromkeys(term for term in bound if term not in offsets)
        return Bound(target, tuple(kept), intercept, tuple(term[0] for term in offsets))


def _variables(node: Node) -> Iterator[Node]:
    match node:
        case Chain(first, rest):
            for operand in (first, *(operand for _, operand in rest)):
                yield from _variables(operand)
        case Call("(" | "+" | "-" | "^", (inside, *_)):
            yield from _variables(inside)
        case Call():
            yield node


def _argument(variable: Node) -> Node:
    """The arithmetic within a variable, once the rest of it is found to be in order."""
    if isinstance(variable, Call) and variable.function in CATEGORY_FUNCTIONS:
        _baseline(variable)
        return variable.arguments[0]
    match variable:
        case Call("offset", (argument,), ()):
            inside = argument
        case _ if basis := basis_of(variable):
            inside = basis.argument
        case _:
            return variable
    if kind_of(inside) == "text":
        raise OptionError(f"In {quote(spell(variable))}, {quote(spell(inside))} is no number.")
    return inside


def _factor(variable: Node, chooser: Chooser) -> Factor:
    match variable:
        case Call(function, (inside, *_)) if function in CATEGORY_FUNCTIONS:
            name = spell(Call(function, (inside,)))
            if isinstance(inside, Name):
                plain = chooser.factor(inside.text, as_category=True)
            else:
                plain = _category(_derived(name, inside, chooser), "code")
            return plain._replace(name=name, baseline=_baseline(variable))
        case Call("offset", (argument,)):
            return _derived(spell(variable), argument, chooser)
        case Name(column):
            return chooser.factor(column)
    basis = basis_of(variable)
    if isinstance(basis, Polynomial) and basis.is_raw:
        name = f"poly({spell(basis.argument)}, {basis.width}, raw = TRUE)"
        return _derived(name, basis.argument, chooser)._replace(degree=basis.width)
    factor = _derived(spell(variable), variable, chooser)
    if basis:
        return factor._replace(degree=basis.width if basis.width > 1 else 0)
    return _category(factor, "derived")


def _category(factor: Factor, otherwise: Kind) -> Factor:
    """As a category, if its expression gives truths or text."""
    expression = factor.expression
    assert expression is not None
    kind = otherwise if kind_of(expression) == "derived" else kind_of(expression)
    while isinstance(expression, Call) and expression.function in ("I", "("):
        (expression,) = expression.arguments
    is_cut = isinstance(expression, Call) and expression.function == "cut"
    order = Cut.of(expression).labels if isinstance(expression, Call) and is_cut else ()
    return factor._replace(field=Field(factor.name, kind), order=order)


def _derived(name: str, expression: Node, chooser: Chooser) -> Factor:
    role, text = f"argument of {quote(name)}", set(names_beside_text(expression))
    text |= set(filter(chooser.holds_text, names_of_any_kind(expression)))
    inputs = {
        column: chooser.compared(column) if column in text else chooser.number(column, role).field
        for column in names_in(expression)
    }
    if not inputs:
        raise OptionError(f"In the formula, {quote(name)} uses no column.")
    for call in _date_parts(expression):
        if not any(inputs[column].kind == "date" for column in names_in(call)):
            raise InputError(f"{quote(spell(call))} needs a column of dates.")
    return Factor(name, Field(name, "derived"), expression, tuple(inputs.values()))


def _date_parts(node: Node) -> Iterator[Node]:
    if isinstance(node, Call) and node.function in DATE_PARTS:
        yield node
    for child in children(node):
        yield from _date_parts(child)


def _baseline(call: Call) -> Level | None:
    """Of C(x), C(x, base = "b") or C(x, Treatment("b"))."""
    given = [*call.arguments[1:], *(node for _, node in call.keywords)]
    keys = [key for key, _ in call.keywords]
    match given:
        case [Call(function, arguments, keywords)] if function in _TREATMENTS:
            given = [*arguments, *(node for _, node in keywords)]
            keys += [key for key, _ in keywords]
    if call.arguments and {*keys} <= {*_BASELINE_KEYWORDS}:
        match given:
            case []:
                return None
            case [Constant(value)]:
                return value
            case [Call("-", (Constant(float(value)),))]:
                return -value
    raise OptionError(
        f'{quote(spell(call))} is not a category. Write C(column), or C(column, base = "level").'
    )
