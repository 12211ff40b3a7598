"""Data with its target and weights, each given by name or as a vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lineal._sources.arrays import as_vector
from lineal._sources.attached import Attached
from lineal._sources.base import Source
from lineal._sources.inputs import Expected, is_series, open_source, require_same_order

_WEIGHTS_VECTOR = "(weights)"


@dataclass(frozen=True)
class Inputs:
    source: Source
    target: str | None
    weights: str | None


def open_inputs(data: Any, target: Any, weights: Any, expected: Expected) -> Inputs:
    """Vectors become columns of the source, so that everything later goes by name."""
    named = [value for value in (target, weights) if isinstance(value, str)]
    source = open_source(
        data, Expected([*expected.names, *named], expected.matrix_columns, expected.target)
    )
    if target is None and source.pairs:
        target = expected.target
    vectors = {}
    if target is not None and not isinstance(target, str):
        require_same_order(data, target, "the target")
        name = target.name if is_series(target) and isinstance(target.name, str) else ""
        name = _unused(name or expected.target, source.names, target, data)
        vectors[name], target = as_vector(target, "The target"), name
    if weights is not None and not isinstance(weights, str):
        require_same_order(data, weights, "the weights")
        vectors[_WEIGHTS_VECTOR], weights = as_vector(weights, "The weights"), _WEIGHTS_VECTOR
    return Inputs(Attached(source, vectors) if vectors else source, target, weights)


def _unused(name: str, taken: Sequence[str], target: Any, data: Any) -> str:
    """A vector may stand in for a column only if it is that column, as in `fit(df, df["y"])`."""
    column: Any = data[name] if name in taken and hasattr(data, "equals") else None
    if is_series(column) and type(column) is type(target) and target.equals(column):
        return name
    while name in taken:
        name += "_"
    return name
