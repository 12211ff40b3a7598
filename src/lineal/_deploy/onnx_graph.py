"""Writing an ONNX graph of vectors, with Python's operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lineal._version import __version__

# The first sets whose LabelEncoder takes float64, and the format that came with them.
_OPERATORS, _FORMAT = {"": 20, "ai.onnx.ml": 4}, 9


class Graph:
    def __init__(self, taken: Sequence[str]) -> None:
        """Inner values get no name that is `taken`."""
        self._prefix = "_" * (
            1 + max((len(name) - len(name.lstrip("_")) for name in taken), default=0)
        )
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def _new(self) -> Value:
        return Value(self, f"{self._prefix}{len(self._nodes) + len(self._constants)}")

    def input(self, name: str, is_text: bool) -> Value:
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        return Value(self, name)

    def constant(self, values: Any) -> Value:
        """A Python number is a float64."""
        found = self._new()
        self._constants.append(numpy_helper.from_array(_array(values), found.name))
        return found

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        names = [(own if isinstance(own, Value) else self.constant(own)).name for own in operands]
        found = self._new()
        self._nodes.append(helper.make_node(operator, names, [found.name], **attributes))
        return found

    def finished(self, value: Value, name: str, description: str) -> Any:
        last = helper.make_node("Identity", [value.name], [name])
        output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"])
        graph = helper.make_graph(
            [*self._nodes, last], "lineal", self._inputs, [output], self._constants
        )
        return helper.make_model(
            graph,
            ir_version=_FORMAT,
            opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATORS.items()],
            producer_name="lineal",
            producer_version=__version__,
            doc_string=description,
        )


def _array(values: Any) -> Any:
    if isinstance(values, np.ndarray | np.generic):
        return np.asarray(values)
    return np.array(values, object if np.array(values).dtype.kind == "U" else np.float64)


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    name: str

    def then(self, operator: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> Value:
        return self.then("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.then("Mul", other)

    # NumPy's scalars then leave a product to this class.
    __array_ufunc__, __rmul__ = None, __mul__

    def __truediv__(self, other: Any) -> Value:
        return self.then("Div", other)

    def __floordiv__(self, other: Any) -> Value:
        return self.then("Div", other).then("Floor")

    def __mod__(self, other: Any) -> Value:
        return self.then("Sub", self.__floordiv__(other).then("Mul", other))

    def __or__(self, other: Value) -> Value:
        return self.then("Or", other)

    def equals(self, other: Any) -> Value:
        return self.then("Equal", other)

    @property
    def is_nan(self) -> Value:
        return self.then("IsNaN")

    @property
    def as_number(self) -> Value:
        return self.then("Cast", to=TensorProto.DOUBLE)

    def either(self, yes: Any, no: Any) -> Value:
        return self.then("Where", yes, no)

    def picks(self, table: Any) -> Value:
        """It holds positions in the table."""
        return self.graph.apply("Gather", table, self.then("Cast", to=TensorProto.INT64))

    def looked_up(self, positions: Mapping[Any, int], default: int) -> Value:
        found = self.then(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(_array(list(positions))),
            values_tensor=numpy_helper.from_array(np.array(list(positions.values()), np.int64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )
        return found.as_number
