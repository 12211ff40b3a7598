"""From a formula to a model's target and terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from lineal._design.algebra import expand
from lineal._design.arithmetic import CATEGORY_FUNCTIONS, MAX_DEGREE, require_arithmetic
from lineal._design.choose import Chooser
from lineal._design.design import Factor, Term
from lineal._design.syntax import (
    Call,
    Chain,
    Constant,
    Name,
    Node,
    names_in,
    parse_formula,
    renamed,
    spell,
)
from lineal._errors import InputError, OptionError
from lineal._sources.batch import Field, Level
from lineal._text import quote

_BASELINE_KEYWORDS = ("base", "baseline", "ref", "reference")
_TREATMENTS = ("Treatment", "contr.treatment")
_TRUE = (Constant(True), Name("T"), Name("True"))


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
        for variable in _variables(formula.right):
            require_arithmetic(_argument(variable))
        return formula

    @property
    def names(self) -> list[str]:
        return [*names_in(self.target), *names_in(self.right)]

    def bind(self, chooser: Chooser, taken: Sequence[str]) -> tuple[Factor, tuple[Term, ...], bool]:
        """The target, the terms, and whether there is an intercept. "." skips what is `taken`."""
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
        return target, tuple(dict.fromkeys(bound)), intercept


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
    if isinstance(variable, Call) and variable.function == "poly":
        _degree(variable)
        return variable.arguments[0]
    return variable


def _factor(variable: Node, chooser: Chooser) -> Factor:
    match variable:
        case Call(function, (Name(column), *_)) if function in CATEGORY_FUNCTIONS:
            plain = chooser.factor(column, as_category=True)
            name = spell(Call(function, (Name(column),)))
            return plain._replace(name=name, baseline=_baseline(variable))
        case Call("poly", (argument, *_)):
            degree = _degree(variable)
            name = f"poly({spell(argument)}, {degree}, raw = TRUE)"
            return _derived(name, argument, chooser)._replace(degree=degree)
        case Name(column):
            return chooser.factor(column)
    return _derived(spell(variable), variable, chooser)


def _derived(name: str, expression: Node, chooser: Chooser) -> Factor:
    role = f"argument of {quote(name)}"
    inputs = tuple(chooser.number(c, role).field for c in dict.fromkeys(names_in(expression)))
    if not inputs:
        raise OptionError(f"In the formula, {quote(name)} uses no column.")
    return Factor(name, Field(name, "derived"), expression=expression, inputs=inputs)


def _baseline(call: Call) -> Level | None:
    """Of C(x), C(x, base = "b") or C(x, Treatment("b"))."""
    given = [*call.arguments[1:], *(node for _, node in call.keywords)]
    keys = [key for key, _ in call.keywords]
    match given:
        case [Call(function, arguments, keywords)] if function in _TREATMENTS:
            given = [*arguments, *(node for _, node in keywords)]
            keys += [key for key, _ in keywords]
    if call.arguments and isinstance(call.arguments[0], Name) and {*keys} <= {*_BASELINE_KEYWORDS}:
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


def _degree(call: Call) -> int:
    keywords = dict(call.keywords)
    if keywords.pop("raw", None) not in _TRUE:
        raise OptionError(
            f"{quote(spell(call))} means orthogonal polynomials in R, which lineal does not build. "
            "Write poly(x, k, raw=TRUE): the predictions are the same."
        )
    match [*call.arguments, *keywords.values()]:
        case [_, Constant(float(degree))] if (
            degree in range(1, MAX_DEGREE + 1) and call.arguments and {*keywords} <= {"degree"}
        ):
            return int(degree)
    raise OptionError(
        f"{quote(spell(call))} must be poly(x, k, raw=TRUE), for a whole k from 1 to {MAX_DEGREE}."
    )
