"""Expanding the right side of a formula into terms, in R's order."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_

from lineal._diagnosis import Code, Diagnosis
from lineal._errors import OptionError
from lineal._formula.syntax import Call, Chain, Constant, Dot, Name, Node, children, spell
from lineal._text import printable, quote

MAX_TERMS = 20_000
_MAX_PRODUCTS = 2_000_000

# A term is a set of variables, one bit for each. A dict keeps the terms' order and drops repeats.
_Terms = dict[int, None]


def expand(
    right: Node, others: Callable[[], Sequence[str]], notes: list[Diagnosis]
) -> tuple[list[tuple[Node, ...]], bool]:
    """Return the terms as tuples of variables, and whether there is an intercept."""
    expansion = _Expansion(others, notes)
    terms = sorted(expansion.terms(right), key=int.bit_count)
    variables = list(expansion.bits)

    def members(term: int) -> Iterable[Node]:
        while term:
            yield variables[(term & -term).bit_length() - 1]
            term &= term - 1

    return [tuple(members(term)) for term in terms], expansion.intercept


class _Expansion:
    def __init__(self, others: Callable[[], Sequence[str]], notes: list[Diagnosis]) -> None:
        self._others, self._notes = others, notes
        self.bits: dict[Node, int] = {}
        self.intercept = True
        self._adding = True
        self._products = 0

    def terms(self, node: Node) -> _Terms:
        match node:
            case Constant(float(value)) if value in (0, 1):
                self.intercept = bool(value) == self._adding
                return {}
            case Constant():
                raise OptionError(
                    f"{quote(spell(node))} is not a term. Put arithmetic inside I(...), and a "
                    "column's name in backticks."
                )
            case Dot():
                return _limited(self._bit(Name(name)) for name in self._others())
            case Call("(" | "+", (inside,)):
                return self.terms(inside)
            case Call("-", (inside,)):
                return self._combine({}, "-", inside)
            case Call("^", (base, power)):
                crossed = self._crossed(inner := self.terms(base), power)
                if len(inner) == 1 == max(inner).bit_count() and power != Constant(1.0):
                    self._note_no_power(node)
                return crossed
            case Chain(first, rest) if rest[0][0] not in "+-" and any(
                isinstance(operand, Constant) for operand in children(node)
            ):
                raise OptionError(
                    f"For arithmetic, write I({spell(node)}): a number is not a term."
                )
            case Chain(first, rest):
                operands = children(node)
                if all(sign in "*:" for sign, _ in rest) and len(set(operands)) < len(operands):
                    self._note_no_power(node)
                terms = self.terms(first)
                return reduce(lambda left, step: self._combine(left, *step), rest, terms)
        return {self._bit(node): None}

    def _note_no_power(self, node: Node) -> None:
        power = spell(node).replace(":", " * ")
        note = (
            f"As in R, {printable(spell(node))} crosses terms, and a term crossed with itself is "
            f"only that term. For a power, write I({printable(power)})."
        )
        self._notes.append(Code.FORMULA_TERMS.saying(note))

    def _bit(self, variable: Node) -> int:
        return self.bits.setdefault(variable, 1 << len(self.bits))

    def _combine(self, left: _Terms, sign: str, node: Node) -> _Terms:
        self._adding ^= sign == "-"
        right = self.terms(node)
        self._adding ^= sign == "-"
        if sign == "-":
            for term in right:
                left.pop(term, None)
        elif sign == ":":
            return self._product(left, right)
        elif sign == "%in%":
            return self._product(left, [reduce(or_, right, 0)])
        elif sign == "/":
            left |= self._product([reduce(or_, left, 0)], right)
        else:
            left |= right | (self._product(left, right) if sign == "*" else {})
        if len(left) > MAX_TERMS:
            raise _too_many()
        return left

    def _crossed(self, base: _Terms, power: Node) -> _Terms:
        order = power.value if isinstance(power, Constant) else None
        if not isinstance(order, float) or order < 1 or order % 1:
            raise OptionError(
                'Outside a function, "^" crosses terms and takes a whole number from 1 up. '
                "For a power, write I(x^0.5)."
            )
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = self._product(base, terms)
        return terms

    def _product(self, left: _Terms | list[int], right: _Terms | list[int]) -> _Terms:
        self._products += len(left) * len(right)
        if self._products > _MAX_PRODUCTS:
            raise _too_many()
        return _limited(a | b for a in left for b in right)


def _limited(terms: Iterable[int]) -> _Terms:
    distinct: _Terms = {}
    for term in terms:
        distinct[term] = None
        if len(distinct) > MAX_TERMS:
            raise _too_many()
    return distinct


def _too_many() -> OptionError:
    return OptionError(
        f"The formula expands to more than the limit of {MAX_TERMS:,} terms. Cross fewer variables."
    )
