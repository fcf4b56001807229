"""An ONNX graph under construction, and arrays in it that NumPy's arithmetic works on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "matmul": "MatMul",
    "minimum": "Min", "maximum": "Max", "absolute": "Abs", "sign": "Sign", "floor": "Floor", "remainder": "Mod",
    "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos", "tanh": "Tanh",
    "bitwise_xor": "BitwiseXor", "floor_divide": "Div",  # of integers that are not negative
}  # fmt: skip
TESTS = {"isnan": "IsNaN", "equal": "Equal", "greater": "Greater", "logical_and": "And", "logical_not": "Not"}


class Graph:
    def __init__(self, taken: Sequence[str]) -> None:
        """No name that it makes up is among those `taken`."""
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple, TensorProto] = {}
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"

    def node(self, op: str, dtype: DTypeLike, *operands: Array | np.ndarray, **attributes: Any) -> Array:
        inputs = [each.name if isinstance(each, Array) else self.constant(each).name for each in operands]
        result = Array(self, f"{self._prefix}{len(self.nodes)}", np.dtype(dtype))
        self.nodes.append(helper.make_node(op, inputs, [result.name], **attributes))
        return result

    def constant(self, array: np.ndarray) -> Array:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"{self._prefix}c{len(self.constants)}")
        return Array(self, self.constants[key].name, array.dtype)


@dataclass(eq=False)
class Array(NDArrayOperatorsMixin):
    """A constant that it meets takes its type."""

    graph: Graph
    name: str
    dtype: np.dtype
    length: int = 0  # of the first axis, where the array is a table [k, rows] that may be taken apart

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Array:
        name = ufunc.__name__
        if name == "square":
            return self * self
        if name in ("expm1", "log1p"):  # ONNX lacks them, and single precision would lose a small argument
            wide = self.astype(np.float64)
            return (np.exp(wide) - 1 if name == "expm1" else np.log(wide + 1)).astype(self.dtype)
        typed = map(self._like, operands)
        result = self.graph.node((OPERATORS | TESTS)[name], bool if name in TESTS else self.dtype, *typed)
        result.length = max(each.length for each in operands if isinstance(each, Array))
        return result

    def _like(self, other: Any) -> Array | np.ndarray:
        return other if isinstance(other, Array) else np.asarray(other, self.dtype)

    def then(self, op: str, *integers: Any, length: int = 0, **attributes: Any) -> Array:
        """An operator that keeps the type, and whose further operands are axes, places or sizes."""
        operands = (each if isinstance(each, Array) else np.array(each, np.int64) for each in integers)
        result = self.graph.node(op, self.dtype, self, *operands, **attributes)
        result.length = length
        return result

    def __getitem__(self, index: int | slice) -> Array:
        places = range(self.length)[index]
        return self.then("Gather", places, length=len(places) if isinstance(places, range) else 0)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Array]:
        return (self[place] for place in range(self.length))

    def astype(self, dtype: DTypeLike) -> Array:
        result = self.graph.node("Cast", dtype, self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        result.length = self.length
        return result

    def clip(self: Any, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def unless(self, condition: Any, instead: Any) -> Array:
        return self.graph.node("Where", self.dtype, condition, self._like(instead), self)

    def look_up(self, table: np.ndarray) -> Array:
        """`table[..., self]`"""
        return self.graph.constant(table).then("Gather", self, axis=table.ndim - 1)

    def matches(self, pattern: str) -> Any:
        return self.graph.node("RegexFullMatch", bool, self, pattern=pattern)


def concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    return parts[0].then("Concat", *parts[1:], axis=axis)


def stack(parts: Sequence[Array]) -> Array:
    return concatenate([part.then("Unsqueeze", [0]) for part in parts])
