"""A model's terms, and the columns that they are made of."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from lineal._sources.arrays import matrix_names
from lineal._sources.base import CATEGORY_KINDS, Field

WeightKind: TypeAlias = Literal["precision", "frequency"]


class Factor(NamedTuple):
    """One variable of a model, under the name that it is shown with."""

    name: str
    field: Field

    @property
    def is_category(self) -> bool:
        return self.field.kind in CATEGORY_KINDS


# The product of its factors. With categories among them, it has a column for each level.
Term: TypeAlias = tuple[Factor, ...]


def categories_of(term: Term) -> Term:
    return tuple(factor for factor in term if factor.is_category)


def numerics_of(term: Term) -> Term:
    return tuple(factor for factor in term if not factor.is_category)


@dataclass(frozen=True)
class Design:
    target: Factor
    terms: tuple[Term, ...]
    intercept: bool = True
    weights: Field | None = None
    weight_kind: WeightKind = "precision"
    # The width of the matrix that the model was fitted on; None for a table.
    matrix_width: int | None = None

    @cached_property
    def dense_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if not categories_of(term))

    @cached_property
    def coded_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if categories_of(term))

    @cached_property
    def factors(self) -> Term:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def categories(self) -> Term:
        return categories_of(self.factors)

    @cached_property
    def predictor_fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys(factor.field for factor in self.factors))

    @cached_property
    def predictor_names(self) -> list[str]:
        return list(dict.fromkeys(field.name for field in self.predictor_fields))

    @cached_property
    def matrix_columns(self) -> list[str]:
        """What the columns of a matrix, which has no names, are taken to be."""
        return (
            self.predictor_names if self.matrix_width is None else matrix_names(self.matrix_width)
        )

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        weights = (self.weights,) if self.weights else ()
        return tuple(dict.fromkeys((*self.predictor_fields, self.target.field, *weights)))
