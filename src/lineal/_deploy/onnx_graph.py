"""Writing an ONNX graph of vectors, with Python's operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from lineal._errors import InputError
from lineal._version import __version__

# The first sets whose LabelEncoder takes float64, and the format that came with them.
_OPERATORS, _FORMAT = {"": 20, "ai.onnx.ml": 4}, 9
# Protocol Buffers cannot write a longer message.
_LARGEST = 2**31 - 1
_Key = TypeVar("_Key", str, float)
_Operand: TypeAlias = "Value | ArrayLike"


class Graph:
    def __init__(self, taken: Sequence[str]) -> None:
        # Inner values begin with more underscores than any name that is taken.
        underscores = max((len(name) - len(name.lstrip("_")) for name in taken), default=0)
        self._prefix = "_" * (underscores + 1)
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._size = 0

    def require_room(self, size: int) -> None:
        """Refuse so many more bytes, if the graph could not then be saved."""
        if self._size + size > _LARGEST:
            raise InputError(
                "The model's levels and effects would make the graph larger than the 2 GB that "
                "an ONNX file holds. Score the rows with predict."
            )

    def _count(self, part: NodeProto | TensorProto | ValueInfoProto) -> None:
        # Each part is written after its tag and its length.
        self.require_room(size := part.ByteSize() + 6)
        self._size += size

    def _new(self) -> Value:
        return Value(self, f"{self._prefix}{len(self._nodes) + len(self._constants)}")

    def input(self, name: str, is_text: bool, width: int | None = None) -> Value:
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        self._inputs.append(
            helper.make_tensor_value_info(name, kind, ["rows", *filter(None, [width])])
        )
        self._count(self._inputs[-1])
        return Value(self, name)

    def constant(self, values: ArrayLike) -> Value:
        """Add a constant to the graph. A Python number becomes a float64."""
        value = self._new()
        self._constants.append(numpy_helper.from_array(_array(values), value.name))
        self._count(self._constants[-1])
        return value

    def apply(self, operator: str, *operands: _Operand, **attributes: object) -> Value:
        names = [(one if isinstance(one, Value) else self.constant(one)).name for one in operands]
        value = self._new()
        self._nodes.append(helper.make_node(operator, names, [value.name], **attributes))
        self._count(self._nodes[-1])
        return value

    def finished(self, values: Mapping[str, Value], description: str) -> ModelProto:
        self.require_room(len(description.encode()) + 1000)
        last = (helper.make_node("Identity", [one.name], [name]) for name, one in values.items())
        outputs = [helper.make_tensor_value_info(n, TensorProto.DOUBLE, ["rows"]) for n in values]
        nodes = [*self._nodes, *last]
        graph = helper.make_graph(nodes, "lineal", self._inputs, outputs, self._constants)
        return helper.make_model(
            graph,
            ir_version=_FORMAT,
            opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATORS.items()],
            producer_name="lineal",
            producer_version=__version__,
            doc_string=description,
        )


def _array(values: ArrayLike) -> np.ndarray:
    if isinstance(values, np.ndarray | np.generic):
        return np.asarray(values)
    # An array of NumPy's strings would give each the length of the longest.
    objects = np.array(values, object)
    return objects if any(isinstance(one, str) for one in objects.flat) else objects.astype(float)


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    name: str

    def then(self, operator: str, *others: _Operand, **attributes: object) -> Value:
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: _Operand) -> Value:
        return self.then("Add", other)

    def __sub__(self, other: _Operand) -> Value:
        return self.then("Sub", other)

    def __mul__(self, other: _Operand) -> Value:
        return self.then("Mul", other)

    # NumPy's scalars then leave a product to this class.
    __array_ufunc__, __rmul__ = None, __mul__

    def __truediv__(self, other: _Operand) -> Value:
        return self.then("Div", other)

    def __floordiv__(self, other: _Operand) -> Value:
        return self.then("Div", other).then("Floor")

    def __mod__(self, other: _Operand) -> Value:
        return self.then("Sub", self.__floordiv__(other).then("Mul", other))

    def __or__(self, other: Value) -> Value:
        return self.then("Or", other)

    def equals(self, other: _Operand) -> Value:
        return self.then("Equal", other)

    @property
    def is_nan(self) -> Value:
        return self.then("IsNaN")

    @property
    def as_number(self) -> Value:
        return self.then("Cast", to=TensorProto.DOUBLE)

    def either(self, yes: _Operand, no: _Operand) -> Value:
        return self.then("Where", yes, no)

    def picks(self, table: ArrayLike) -> Value:
        """Return the entries of `table` at the positions that this value holds."""
        return self.graph.apply("Gather", table, self.then("Cast", to=TensorProto.INT64))

    def looked_up(self, positions: Mapping[_Key, int], default: int) -> Value:
        codes = self.then(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(_array(list(positions))),
            values_tensor=numpy_helper.from_array(np.array(list(positions.values()), np.int64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )
        return codes.as_number
