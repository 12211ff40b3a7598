"""The arithmetic that a formula may ask for: a fixed list of NumPy functions, in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lineal._design.syntax import Call, Chain, Constant, Name, Node, spell
from lineal._errors import OptionError
from lineal._text import quote

MAX_DEGREE = 100
CATEGORY_FUNCTIONS = ("C", "factor", "as.factor")
_UNARY: dict[str, Callable[[Any], Any]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "I": np.positive,
    "(": np.positive,
    "+": np.positive,
    "-": np.negative,
}
_BINARY = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def evaluate(node: Node, column: Callable[[str], Any]) -> Any:
    """The value of a tree, given the float64 values of each name. All else is refused."""
    match node:
        case Name(text):
            return column(text)
        case Constant(float(value)):
            return np.float64(value)
        case Chain(first, rest) if rest[0][0] in _BINARY:
            total = evaluate(first, column)
            for sign, operand in rest:
                total = _BINARY[sign](total, evaluate(operand, column))
            return total
        case Call("^", (base, power)):
            return np.power(evaluate(base, column), evaluate(power, column))
        case Call(function, (argument,), ()) if function in _UNARY:
            return _UNARY[function](evaluate(argument, column))
        case Call(function) if function in _UNARY:
            raise OptionError(f"In {quote(spell(node))}, {function} takes one argument.")
        case Call(function) if function not in (*CATEGORY_FUNCTIONS, "poly"):
            known = ", ".join(name for name in _UNARY if name.isalnum())
            raise OptionError(
                f"A formula has no function {quote(function)}. It has {known}, C, factor and poly."
            )
    raise OptionError(f"In the formula, {quote(spell(node))} cannot be a part of arithmetic.")


def require_arithmetic(node: Node) -> None:
    with np.errstate(all="ignore"):
        evaluate(node, lambda name: np.ones(1))


def raised(values: Any, power: int) -> Any:
    """By repeated multiplication, whose rounding is the same on every machine."""
    result = values
    for _ in range(power - 1):
        result = result * values
    return result
