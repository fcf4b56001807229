"""The array operations that a saved model is made of, and the shapes that they give. docs/model-file.md lists them."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np

Dims = tuple[int, ...]

ROWS = 2**31 - 1  # stands for the number of rows in a shape; no real axis is this long

Elementwise = Literal[
    "add", "subtract", "multiply", "divide", "minimum", "maximum",
    "abs", "sign", "square", "sqrt", "exp", "expm1", "log", "log1p", "cos", "tanh",
]  # fmt: skip
Operation = Elementwise | Literal["matmul", "sum", "concatenate", "take", "slice", "reshape", "transpose"]
ELEMENTWISE = get_args(Elementwise)
VIEWS = ("slice", "reshape", "transpose")  # their results share memory with their operands


def perform(xp: ModuleType, op: str, operands: Sequence[Any], numbers: Sequence[int]) -> Any:
    """`xp` is NumPy or torch, which agree on these names."""
    match op, operands:
        case "sum", [array]:
            return array.sum(numbers[0])
        case "concatenate", _:
            return xp.concatenate(operands, numbers[0])
        case (("take" | "slice"), [array]):
            axis, *places = numbers
            return array[(slice(None),) * axis + (places if op == "take" else slice(*places),)]
        case "reshape", [array]:
            return array.reshape(numbers)
        case "transpose", [array]:
            return array.mT
    return getattr(xp, op)(*operands)


def shape_of(op: str, shapes: Sequence[Dims], numbers: Sequence[int]) -> Dims:
    """The shape of a result. A ValueError or an IndexError means that the operands do not fit, or would mix rows."""
    first, axis = shapes[0], numbers[0] if numbers else 0

    def resized(*sizes: int) -> Dims:
        return (*first[:axis], *sizes, *first[axis + 1 :])

    match op, len(shapes):
        case _, count if op in ELEMENTWISE and count == getattr(np, op).nin:
            return np.broadcast_shapes(*shapes)
        case "matmul", 2 if first[-1] == shapes[1][-2] != ROWS:
            return (*np.broadcast_shapes(first[:-2], shapes[1][:-2]), first[-2], shapes[1][-1])
        case "transpose", 1:
            return (*first[:-2], first[-1], first[-2])
        case "reshape", 1 if first[-1] == ROWS and numbers[-1] == -1 and np.prod(numbers[:-1]) == np.prod(first[:-1]):
            return (*numbers[:-1], ROWS)
        case _ if axis < 0 or first[axis] == ROWS:
            pass
        case "sum", 1:
            return resized()
        case "concatenate", _ if all(shape == resized(shape[axis]) for shape in shapes):
            return resized(sum(shape[axis] for shape in shapes))
        case "take", 1 if all(0 <= place < first[axis] for place in numbers[1:]):
            return resized(len(numbers) - 1)
        case "slice", 1 if len(numbers) == 3 and 0 <= numbers[1] <= numbers[2] <= first[axis]:
            return resized(numbers[2] - numbers[1])
    raise ValueError(f"{op} does not apply to arrays of shapes {shapes}".replace(str(ROWS), "rows"))
