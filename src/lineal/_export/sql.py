"""A model as a SELECT that scores a table."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from lineal._design.arithmetic import as_level
from lineal._design.bases import basis_of
from lineal._design.coding import Coding
from lineal._design.design import Factor, Term, categories_of, numerics_of, term_name
from lineal._design.impute import inputs_of
from lineal._errors import InputError, OptionError, require_choice
from lineal._export.sql_functions import Expression
from lineal._export.sql_values import DIALECTS, Dialect, double, identifier
from lineal._fitted import Fitted
from lineal._groups.grouped import Grouped
from lineal._inference.absorbed import Absorbed
from lineal._inference.predictor import Predictor
from lineal._native.doubledouble import Floats
from lineal._native.peeling import PRIME
from lineal._sources.batch import CATEGORY_KINDS, MISSING_LEVEL, Field, Level
from lineal._text import quote

# A CASE tries its levels one by one. Beyond this many, a term joins a list of them.
_CASE_CELLS = 500
# Databases limit how deep an expression is, and a flat sum is as deep as it is long.
_SUM_LENGTH = 100
_NO_CODE = "-4611686018427387904"
_UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){4}[0-9A-F]{8}")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d:\d\d))?")


def select_for(fitted: Fitted, table: str, dialect: str, schema: str | None, column: str) -> str:
    return select_each([fitted], table, dialect, schema, column)


def select_each(
    fits: Sequence[Fitted | Grouped],
    table: str,
    dialect: str,
    schema: str | None,
    column: str,
) -> str:
    """For several targets, each new column has its target's name in brackets."""
    require_choice("dialect", dialect, DIALECTS)
    if not (isinstance(table, str) and isinstance(column, str) and isinstance(schema, str | None)):
        raise OptionError("table, schema and column are names, given as text.")
    design, query = fits[0].design, _Query(Dialect(dialect))
    names = [f"{column}({own.design.target.name})" for own in fits] if fits[1:] else [column]
    if set(map(str.lower, names)) & {field.name.lower() for field in design.fields}:
        raise InputError(f"The model has a column {quote(column)}. Name the new one with --column.")
    if dialect != "postgres":
        _require_distinct([*design.predictor_names, *names], dialect)
    sums = (
        f"{_sum(query.of_groups(own) if isinstance(own, Grouped) else query.of_model(own))}"
        f"\n    AS {identifier(name)}"
        for own, name in zip(fits, names, strict=True)
    )
    source = ".".join(identifier(name) for name in (schema, table) if name is not None)
    lines = [",\n    ".join(["SELECT t.*", *sums]), f"FROM {source} AS t"]
    lists = ["WITH " + ",\n".join(query.lists)] if query.lists else []
    return "\n".join([*lists, *lines, *query.joins])


class _Query:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.lists: list[str] = []
        self.joins: list[str] = []

    def _follow(self, coding: Coding) -> None:
        self._levels, self._imputes = coding.levels, coding.design.missing == "impute"
        self._fills = {fill.name: fill.mean for fill in coding.design.fills}

    def of_model(self, fitted: Fitted) -> list[str]:
        """In the order that `predict` adds them, which matters where they cancel."""
        self._follow(fitted.coding)
        design, predictor = fitted.design, Predictor(fitted, "blank")
        dense = (
            [[self.value(Field(name, "number"))] for name in design.matrix_columns]
            if design.whole_width
            else list(map(self.numerics, design.dense_terms))
        )
        addends = [
            " * ".join([*factors, double(slope)])
            for factors, slope in zip(dense, predictor.dense_slopes, strict=True)
        ]
        addends += [double(fitted.intercept), *self.numerics(design.offsets)]
        for term in design.coded_terms:
            effect = self.effect(categories_of(term), predictor.known_effects(term))
            addends.append(" * ".join([*self.numerics(term), effect]))
        return addends + (self.absorbed(Absorbed(fitted)) if design.absorbed else [])

    def of_groups(self, grouped: Grouped) -> list[str]:
        """A list has each group's coefficients, and then a 1 for each level that it has."""
        self._follow(grouped.coding)
        design, estimates = grouped.design, grouped.solved.estimates.T
        known = np.flatnonzero(np.isfinite(estimates[:, 0])).tolist()
        if not known:
            raise InputError("No group has a model.")
        flags = np.hstack([np.empty((len(estimates), 0)), *grouped.level_weights.values()]) > 0
        others = [f"b{at}" for at in range(estimates.shape[1])] + [
            f"has{at}" for at in range(flags.shape[1])
        ]
        name = self._by_labels(
            [Factor(field.name, field) for field in design.by],
            grouped.labels,
            known,
            others,
            lambda at: [
                *map(double, estimates[at].tolist()),
                *map(str, flags[at].astype(int).tolist()),
            ],
        )
        matching = {factor: self._matching_level(factor) for factor in grouped.levels}
        addends, first = [f"{name}.b0", *self.numerics(design.offsets)], 0
        for at, (_, term, levels) in enumerate(grouped.layout.columns, start=1):
            factors = self.numerics(term)
            for factor, level in zip(categories_of(term), levels, strict=True):
                (key, spellings), own = matching[factor], list(grouped.levels[factor]).index(level)
                literals = (
                    ", ".join(literal for literal, place in spellings if place == own) or "NULL"
                )
                factors.append(f"CASE WHEN {key} IN ({literals}) THEN 1 ELSE 0 END")
            addends.append(" * ".join([*factors, f"{name}.b{at}"]))
        for factor, (key, spellings) in matching.items():
            branches = "".join(
                f" WHEN {literal} THEN {name}.has{first + at}" for literal, at in spellings
            )
            addends.append(f"(NULLIF(CASE {key}{branches} END, 0) - 1)")
            first += len(grouped.levels[factor])
        return addends

    def value(self, field: Field) -> str:
        if field.kind == "text":
            return f"NULLIF({self._dialect.words(_column(field))}, '')"
        read = self._dialect.days if field.kind == "date" else self._dialect.number
        return read(_column(field))

    def numerics(self, term: Term) -> list[str]:
        factors = list(map(self._numeric, part := numerics_of(term)))
        if (mean := self._fills.get(term_name(part))) is None:
            return factors
        gaps = " OR ".join(f"{self.value(field)} IS NULL" for field in inputs_of(part))
        return [f"CASE WHEN {gaps} THEN {double(mean)} ELSE {' * '.join(factors)} END"]

    def effect(self, factors: Term, effects: Floats) -> str:
        """NULL for a missing or unseen level."""
        keys, spellings = zip(*map(self._matching_level, factors), strict=True)
        if math.prod(side - 2 for side in effects.shape) <= _CASE_CELLS:
            return _case(keys, spellings, effects, "\n        ")
        rows = (
            [*(literal for literal, _ in cell), double(effects[tuple(at for _, at in cell)])]
            for cell in product(*spellings)
        )
        return f"{self._joined(keys, ['effect'], rows)}.effect"

    def absorbed(self, absorbed: Absorbed) -> list[str]:
        """NULL too where the effects do not identify the row."""
        names, blinds = [], absorbed.blinds
        for at, (term, effect) in enumerate(zip(absorbed.terms, absorbed.effects, strict=True)):
            name = self._by_labels(
                term,
                effect.labels,
                np.flatnonzero(effect.is_known).tolist(),
                ["effect", "link"] if blinds else ["effect"],
                partial(_effect_cells, absorbed.values[at], blinds[at:][:1]),
            )
            names.append(name)
        links = " + ".join(f"CAST({name}.link AS BIGINT)" for name in names)
        check = [f"CASE WHEN ({links}) % {PRIME} = 0 THEN 0 END"] if blinds else []
        return [*(f"{name}.effect" for name in names), *check]

    def _by_labels(
        self,
        factors: Sequence[Factor],
        labels: Sequence[Sequence[Level]],
        known: Sequence[int],
        others: list[str],
        cells: Callable[[int], list[str]],
    ) -> str:
        """The name of a new list, with the `cells` of each known combination of labels."""
        keys, literals = [], []
        for factor, column in zip(factors, labels, strict=True):
            levels = list(dict.fromkeys(map(column.__getitem__, known)))
            key, spellings = self._matching(factor, levels)
            own: dict[Level, list[str]] = {level: [] for level in levels}
            for literal, position in spellings:
                own[levels[position]].append(literal)
            keys.append(key)
            literals.append([own[column[at]] for at in known])
        rows = (
            [*spelled, *cells(at)]
            for at, *choices in zip(known, *literals, strict=True)
            for spelled in product(*choices)
        )
        return self._joined(keys, others, rows)

    def _joined(self, keys: Sequence[str], others: list[str], rows: Iterable[list[str]]) -> str:
        """The name of a new list, whose rows begin with a value for each key."""
        name = f"lineal_effects_{len(self.lists) + 1}"
        columns = [f"level_{axis}" for axis in range(len(keys))]
        values = ",\n    ".join(f"({', '.join(row)})" for row in rows)
        self.lists.append(f"{name} ({', '.join(columns + others)}) AS (VALUES\n    {values}\n)")
        equal = (f"{name}.{column} = {key}" for column, key in zip(columns, keys, strict=True))
        self.joins.append(f"LEFT JOIN {name} ON {' AND '.join(equal)}")
        return name

    def _numeric(self, factor: Factor) -> str:
        if factor.expression is None:
            return self.value(factor.field)
        basis, expression = basis_of(factor.expression), self._expression(factor)
        if basis:
            return expression.basis_column(basis, factor.power - 1)
        value = expression.number(factor.expression)
        return value if factor.power == 1 else f"({' * '.join([value] * factor.power)})"

    def _expression(self, factor: Factor) -> Expression:
        inputs = {field.name: field for field in factor.inputs}
        return Expression(
            self._dialect,
            lambda name: self.value(inputs[name]),
            lambda name: self._dialect.flag(_column(inputs[name])),
            lambda name, values: self._is_among(inputs[name], values),
        )

    def _is_among(self, field: Field, values: Sequence[Level]) -> str | None:
        """None for a column of numbers or dates."""
        if field.kind not in CATEGORY_KINDS:
            return None
        levels = [level for value in values if (level := as_level(value, field.kind)) is not None]
        key, spellings = self._spelled(field, levels)
        key = f"NULLIF({key}, '')" if field.kind == "text" else key
        literals = ", ".join(literal for literal, _ in spellings)
        return f"{key} IN ({literals})" if literals else f"{key} <> {key}"

    def _matching_level(self, factor: Factor) -> tuple[str, list[tuple[str, int]]]:
        """Under imputation, NULL becomes a value that stands for the missing level."""
        levels = list(self._levels[factor])
        if not self._imputes:
            return self._matching(factor, levels)
        has_level = levels[-1] == MISSING_LEVEL
        key, spellings = self._matching(factor, levels[: len(levels) - has_level])
        kind = factor.field.kind
        is_text = kind == "text" or (kind == "boolean" and not factor.expression)
        mark = self._dialect.text(MISSING_LEVEL) if is_text else _NO_CODE
        key = f"NULLIF({key}, '')" if is_text else key
        return f"COALESCE({key}, {mark})", [
            *spellings,
            (mark, len(levels) - 1 if has_level else -1),
        ]

    def _matching(
        self, factor: Factor, levels: Sequence[Level]
    ) -> tuple[str, list[tuple[str, int]]]:
        """What to compare, and each literal that it may equal with its level's position."""
        if factor.expression is None:
            return self._spelled(factor.field, levels)
        literals = (
            self._dialect.text(v) if isinstance(v, str) else double(float(v)) for v in levels
        )
        key = self._expression(factor).number(factor.expression)
        return f"({key})", [(literal, at) for at, literal in enumerate(literals)]

    def _spelled(self, field: Field, levels: Sequence[Level]) -> tuple[str, list[tuple[str, int]]]:
        dialect, column = self._dialect, _column(field)
        if field.kind == "code":
            # Long identifiers differ in digits that a float cannot hold.
            if any(abs(float(level)) >= 2**53 for level in levels):
                return column, [(repr(level), at) for at, level in enumerate(levels)]
            return dialect.number(column), [(double(float(v)), at) for at, v in enumerate(levels)]
        words, truths = dialect.words(column), _truths(levels)
        return f"LOWER({words})" if field.kind == "boolean" else words, [
            (dialect.text(spelling), at)
            for at, level in enumerate(levels)
            for spelling in dict.fromkeys([*_spellings(level), *truths[at : at + 1]])
            if dialect.can_hold(spelling)
        ]


def _effect_cells(values: Floats, links: Sequence[Any], level: int) -> list[str]:
    return [double(values[level]), *(str(own[level]) for own in links)]


def _column(field: Field) -> str:
    """Qualified, or SQLite would take the name of a missing column for text."""
    return f"t.{identifier(field.name)}"


def _truths(levels: Sequence[Level]) -> Sequence[str]:
    """How the levels read once a database has taken them for booleans, as it does T and F."""
    words = [str(level).lower() for level in levels]
    if sorted(words) not in (["f", "t"], ["n", "y"], ["no", "yes"], ["false", "true"]):
        return ()
    return ["true" if word[0] in "ty" else "false" for word in words]


def _spellings(level: Level) -> Iterator[str]:
    if isinstance(level, bool):
        yield from (str(level).lower(), str(int(level)), str(float(level)))
        return
    yield from (str(level), unicodedata.normalize("NFD", str(level)))
    if _UUID.fullmatch(str(level)):
        yield str(level).lower()
    if moment := _DATE.fullmatch(str(level)):
        yield from (f"{moment[1]}{mark}{moment[2] or '00:00:00'}" for mark in " T")


def _case(
    keys: Sequence[str], spellings: Sequence[list[tuple[str, int]]], effects: Floats, indent: str
) -> str:
    if not np.ndim(effects):
        return double(float(effects))
    branches = (
        f"{indent}WHEN {literal} THEN "
        + _case(keys[1:], spellings[1:], effects[at], indent + "    ")
        for literal, at in spellings[0]
    )
    return f"CASE {keys[0]}{''.join(branches)} END"


def _sum(addends: list[str]) -> str:
    if len(addends) <= _SUM_LENGTH:
        return "\n    + ".join(addends)
    starts = range(0, len(addends), _SUM_LENGTH)
    return _sum([f"({_sum(addends[start : start + _SUM_LENGTH])})" for start in starts])


def _require_distinct(names: Sequence[str], dialect: str) -> None:
    seen: dict[bytes, str] = {}
    for name in names:
        if (other := seen.setdefault(name.encode(errors="replace").lower(), name)) != name:
            raise InputError(
                f"{quote(other)} and {quote(name)} are one name to {dialect}, which ignores case. "
                "Rename one, and fit again."
            )
