"""R's formula syntax: text to a tree, and back. Nothing here runs any of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lineal._errors import OptionError
from lineal._sources.batch import level_name
from lineal._text import quote

MAX_LENGTH = 100_000
MAX_DEPTH = 50

_NAME = r"(?:[^\W\d]|\.(?!\d))(?:[\w.]|[^\x00-\x7f\s])*"
_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    rf"|(?P<name>{_NAME})"
    r"|(?P<quoted>`(?:[^`\\]|\\.)*+`)"
    r"""|(?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
    r"|(?P<sign>\*\*|%in%|[-+*/:^~(),=])|(?P<other>\S)",
    re.DOTALL,
)
_TRUTHS = {"TRUE": True, "FALSE": False}
# From the loosest to the tightest. A sign binds tighter still, and a power tightest of all.
_PRECEDENCE = (("+", "-"), ("*", "/"), ("%in%",), (":",))


@dataclass(frozen=True)
class Name:
    text: str


@dataclass(frozen=True)
class Constant:
    value: float | str | bool


@dataclass(frozen=True)
class Dot:
    """All the other columns."""


@dataclass(frozen=True)
class Call:
    """A function, or one of "(", "+" and "-" applied to one argument, or "^" to two."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence, applied from the left. Flat, so that a long sum is not deep."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


Node: TypeAlias = Name | Constant | Dot | Call | Chain


def parse_formula(text: str) -> tuple[Node, Node]:
    parser = _Parser(text)
    if not any(token.kind == "~" for token in parser.tokens) or parser.tokens[0].kind == "~":
        raise OptionError(f'A formula reads "target ~ terms", unlike {quote(text)}.')
    target = parser.expression()
    parser.expect("~")
    terms = parser.expression()
    parser.expect("end")
    return target, terms


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    node = parser.expression()
    parser.expect("end")
    return node


def spell(node: Node) -> str:
    """As R prints it. Parsing the result gives the same tree."""
    match node:
        case Name(text):
            is_bare = re.fullmatch(_NAME, text) and text not in (".", *_TRUTHS)
            return text if is_bare else _quoted(text, "`")
        case Constant(value):
            return _quoted(value, '"') if isinstance(value, str) else level_name(value)
        case Chain(first, rest):
            joined = (f"{sign if sign in '/:' else f' {sign} '}{spell(n)}" for sign, n in rest)
            return spell(first) + "".join(joined)
        case Call("+" | "-", (operand,)):
            return node.function + spell(operand)
        case Call("^", (base, power)):
            return f"{spell(base)}^{spell(power)}"
        case Call(function, arguments, keywords):
            inside = [*map(spell, arguments), *(f"{key} = {spell(n)}" for key, n in keywords)]
            return f"{function.removeprefix('(')}({', '.join(inside)})"
    return "."


def names_in(node: Node) -> Iterator[str]:
    match node:
        case Name(text):
            yield text
        case Chain(first, rest):
            for child in (first, *(operand for _, operand in rest)):
                yield from names_in(child)
        case Call(_, arguments):
            for child in arguments:
                yield from names_in(child)


def renamed(node: Node, rename: Callable[[str], str]) -> Node:
    match node:
        case Name(text):
            return Name(rename(text))
        case Chain(first, rest):
            return Chain(renamed(first, rename), tuple((s, renamed(n, rename)) for s, n in rest))
        case Call(function, arguments, keywords):
            return Call(function, tuple(renamed(n, rename) for n in arguments), keywords)
    return node


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise OptionError(
                f"The formula has {len(text):,} characters, above the limit of {MAX_LENGTH:,}. "
                'Write "." for all columns, or use -x.'
            )
        self.tokens = [
            _Token(m[0].replace("**", "^") if m["sign"] else str(m.lastgroup), m[0], m.start())
            for m in _TOKEN.finditer(text)
        ] + [_Token("end", "", len(text))]
        self._next = self._depth = 0

    def expression(self, level: int = 0) -> Node:
        if level == len(_PRECEDENCE):
            return self._signed()
        first, rest = self.expression(level + 1), []
        while sign := self._accept(*_PRECEDENCE[level]):
            rest.append((sign.kind, self.expression(level + 1)))
        return Chain(first, tuple(rest)) if rest else first

    def expect(self, *kinds: str) -> _Token:
        if token := self._accept(*kinds):
            return token
        token = self.tokens[self._next]
        if token.kind == "end":
            raise OptionError("The formula ends too soon: a term or a closing bracket is missing.")
        raise OptionError(
            f"The formula has an unexpected {quote(token.text)} at character {token.start + 1:,}. "
            "Put a column's name in backticks if it holds spaces or signs: `body mass`."
        )

    def _accept(self, *kinds: str) -> _Token | None:
        if self.tokens[self._next].kind not in kinds:
            return None
        self._next += 1
        return self.tokens[self._next - 1]

    def _signed(self) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise OptionError(f"The formula is nested deeper than the limit of {MAX_DEPTH} levels.")
        if sign := self._accept("+", "-"):
            node: Node = Call(sign.kind, (self._signed(),))
        else:
            node = self._atom()
            if self._accept("^"):
                node = Call("^", (node, self._signed()))
        self._depth -= 1
        return node

    def _atom(self) -> Node:
        kind, text, _ = self.expect("number", "name", "quoted", "text", "(")
        if kind == "(":
            inside = self.expression()
            self.expect(")")
            return Call("(", (inside,))
        if kind == "number":
            if float(text) == float("inf"):
                raise OptionError(f"The formula's number {quote(text)} is too large for float64.")
            return Constant(float(text))
        if kind != "name":
            plain = re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)
            return Name(plain) if kind == "quoted" else Constant(plain)
        if self._accept("("):
            return self._call(text)
        return Dot() if text == "." else Constant(_TRUTHS[text]) if text in _TRUTHS else Name(text)

    def _call(self, function: str) -> Call:
        arguments, keywords = [], []
        while True:
            if [token.kind for token in self.tokens[self._next : self._next + 2]] == ["name", "="]:
                key = self.expect("name").text
                self.expect("=")
                keywords.append((key, self.expression()))
            else:
                arguments.append(self.expression())
            if self.expect(",", ")").kind == ")":
                return Call(function, tuple(arguments), tuple(keywords))
