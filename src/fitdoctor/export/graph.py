"""Builds an ONNX graph from ordinary expressions."""

from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    """Python's floats become doubles and its ints int64. Arrays keep their type."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (name for number in count() if (name := f"_{number}") not in taken)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> "Value":
        return self.outputs(1, operator, *inputs, **attributes)[0]

    def outputs(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list["Value"]:
        names, given = list(islice(self._names, count)), list(map(self._name, inputs))
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return [Value(self, name) for name in names]

    def _name(self, value: Any) -> str:
        if isinstance(value, Value):
            return value.name
        array = np.array(value, dtype=object if isinstance(value, str) else None)
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name


@dataclass(frozen=True)
class Value:
    graph: Graph
    name: str

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.node(operator, self, *others, **attributes)

    def where(self, yes: Any, no: Any) -> "Value":
        return self.then("Where", yes, no)

    def to(self, dtype: type) -> "Value":
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def matches(self, pattern: str) -> "Value":
        return self.then("RegexFullMatch", pattern=pattern)

    def look_up(self, table: Any, **attributes: Any) -> "Value":
        return self.graph.node("Gather", table, self.to(np.int64), **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.then("Div", other)

    def __floordiv__(self, other: Any) -> "Value":
        return (self / other).then("Floor")

    def __lt__(self, other: Any) -> "Value":
        return self.then("Less", other)
