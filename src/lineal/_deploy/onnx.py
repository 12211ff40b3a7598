"""A model as an ONNX graph that predicts as `Predictor` does."""

import math
from collections.abc import Sequence
from functools import cache, reduce
from operator import add, mul, or_
from typing import Any

import numpy as np

from lineal._deploy.onnx_functions import OnnxExpression, positions_of
from lineal._deploy.onnx_graph import Graph, Value
from lineal._design.design import Factor, Term, categories_of, numerics_of, term_name
from lineal._design.impute import inputs_of
from lineal._errors import InputError, require_choice
from lineal._fitted import Fit
from lineal._formula.arithmetic import raised
from lineal._formula.bases import basis_of
from lineal._native.peeling import PRIME
from lineal._prediction.absorbed import Absorbed
from lineal._prediction.predictor import Predictor
from lineal._sources.batch import MISSING_LEVEL, Field, Level
from lineal._text import quote


def graph_of(fitted: Fit, unseen: str, output: str = "prediction") -> Any:
    require_choice("For ONNX, unseen", unseen, ("blank", "average"))
    design, predictor = fitted.design, Predictor(fitted, unseen)
    fields = (
        [Field(name, "number") for name in design.matrix_columns]
        if design.whole_width
        else design.predictor_fields
    )
    if not fields:
        raise InputError("The model reads no column, so an ONNX graph could not count the rows.")
    for name in (field.name for field in fields if field.name in ("", output)):
        raise InputError(f"{quote(name)} cannot name an input of the graph. Rename the column.")
    terms = _Terms(fitted, fields, output)
    dense = terms.columns.values() if design.whole_width else map(terms.product, design.dense_terms)
    addends = [
        value * slope for value, slope in zip(dense, predictor.dense_slopes.tolist(), strict=True)
    ]
    addends += [
        terms.graph.constant(fitted.intercept),
        *(terms.product((own,)) for own in design.offsets),
    ]
    for term in design.coded_terms:
        table = predictor.known_effects(term)
        effect = _cell(list(map(terms.level, categories_of(term))), table.shape).picks(
            table.ravel()
        )
        addends.append(effect * terms.product(term) if numerics_of(term) else effect)
    if design.absorbed:
        addends += terms.absorbed(Absorbed(fitted), unseen == "average")
    return terms.graph.finished(reduce(add, addends), output, f"Predicts {design.target.name}")


def _cell(positions: Sequence[Value], shape: Sequence[int]) -> Value:
    """The place in a flattened table."""
    return reduce(
        lambda cell, axis: cell * axis[1] + axis[0],
        zip(positions[1:], shape[1:], strict=True),
        positions[0],
    )


class _Terms:
    def __init__(self, fitted: Fit, fields: Sequence[Field], output: str) -> None:
        self._fitted, self.graph = fitted, Graph([output, *(field.name for field in fields)])
        texts = {field.name for field in fields if field.kind == "text"}
        for name in texts & {field.name for field in fields if field.kind != "text"}:
            raise InputError(
                f"{quote(name)} is read both as text and as a number, and an input has one type."
            )
        names = dict.fromkeys(field.name for field in fields)
        self.columns = {name: self.graph.input(name, name in texts) for name in names}
        self._texts, self._fills = texts, {fill.name: fill.mean for fill in fitted.design.fills}
        self._value, self.level = cache(self._value_of), cache(self._level_of)

    def _is_missing(self, fields: Sequence[Field]) -> Value:
        columns = ((self.columns[field.name], field.name in self._texts) for field in fields)
        return reduce(
            or_,
            (
                positions_of(own, [], True).equals(1) if is_text else own.is_nan
                for own, is_text in columns
            ),
        )

    def _value_of(self, factor: Factor) -> Value:
        if factor.expression is None:
            return self.columns[factor.field.name]
        expression = OnnxExpression(self.graph, self.columns, factor.inputs)
        if basis := basis_of(factor.expression):
            return expression.basis_column(basis, factor.power - 1)
        value: Value = raised(expression.value(factor.expression), factor.power)
        # NaN^0 is 1.
        blank = "" if factor.field.kind == "text" else math.nan
        return self._is_missing(factor.needed).either(blank, value) if factor.needed else value

    def product(self, term: Term) -> Value:
        value: Value = reduce(mul, map(self._value, part := numerics_of(term)))
        mean = self._fills.get(term_name(part))
        return value if mean is None else self._is_missing(inputs_of(part)).either(mean, value)

    def _positions(self, factor: Factor, levels: Sequence[Level]) -> Value:
        if factor.field.kind == "code" and max(abs(float(level)) for level in levels) >= 2**53:
            raise InputError(
                f"{quote(factor.name)} has levels too long for float64. Fit them as text."
            )
        return positions_of(self._value(factor), levels, factor.field.kind == "text")

    def _level_of(self, factor: Factor) -> Value:
        """Its place on an axis of a `Predictor`'s table."""
        levels = list(self._fitted.levels[factor])
        if self._fitted.design.missing != "impute" or levels[-1] != MISSING_LEVEL:
            return self._positions(factor, levels)
        count = len(levels) - 1
        return self._positions(factor, levels[:-1]).picks([*range(count), count + 1, count])

    def absorbed(self, absorbed: Absorbed, is_averaged: bool) -> list[Value]:
        places = []
        for term, effect in zip(absorbed.terms, absorbed.effects, strict=True):
            known, size = np.flatnonzero(effect.is_known).tolist(), len(effect.is_known)
            own = [[labels[at] for at in known] for labels in effect.labels]
            orders = [
                {level: at for at, level in enumerate(dict.fromkeys(labels))} for labels in own
            ]
            positions = [
                self._positions(factor, list(order))
                for factor, order in zip(term, orders, strict=True)
            ]
            shape = [len(order) + 2 for order in orders]
            cells = np.ravel_multi_index(
                [
                    list(map(order.__getitem__, labels))
                    for order, labels in zip(orders, own, strict=True)
                ],
                shape,
            )
            is_missing = reduce(
                or_, (at.equals(side - 1) for at, side in zip(positions, shape, strict=True))
            )
            found = _cell(positions, shape).looked_up(
                dict(zip(cells.tolist(), known, strict=True)), size
            )
            places.append(is_missing.either(size + 1, found))
        addends = [
            at.picks(table) for at, table in zip(places, absorbed.tables(is_averaged), strict=True)
        ]
        if blinds := absorbed.blinds:
            links = reduce(
                add,
                (
                    at.picks(np.append(own, [np.nan] * 2))
                    for at, own in zip(places, blinds, strict=True)
                ),
            )
            addends.append(((links % PRIME).equals(0) | links.is_nan).either(0, math.nan))
        return addends
