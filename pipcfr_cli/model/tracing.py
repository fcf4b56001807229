"""Tracing: a function written for torch tensors is called on a stand-in, which writes down what is done to it.

So a prediction is written once, and what is saved does not depend on the classes that computed it.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from pipcfr_cli.model.operations import ELEMENTWISE, ROWS, Dims, perform, shape_of
from pipcfr_cli.model.program import Program, Step

SYNONYMS = {"sub": "subtract", "mul": "multiply", "div": "divide", "clamp_min": "maximum", "clamp_max": "minimum"}


def trace(function: Callable[[Any], Mapping[str, Any]], width: int, kind: type[Tape] | None = None) -> Program:
    """`function` takes X [width, rows] and gives arrays [k, rows]. It must use the results of in-place methods."""
    tape = (kind or Tape)(width)
    found = {name: tape.for_each_row(value).number for name, value in function(in_half_precision(tape.x)).items()}
    steps = list(tape.steps)
    place = {number: place for place, number in enumerate(Program(width, steps, tape.constants, found).needed)}
    kept = [
        Step(op="constant")
        if number in tape.constants
        else steps[number].model_copy(update={"of": tuple(place[operand] for operand in steps[number].of)})
        for number in place
    ]
    constants = {place[number]: constant for number, constant in tape.constants.items() if number in place}
    return Program(width, kept, constants, {name: place[number] for name, number in found.items()})


def in_half_precision(x: Traced) -> Traced:
    """As training stores X, or a value at a split could change sides. Veltkamp's split is faster than NumPy's cast."""
    scaled = x * (2**13 + 1)
    return scaled - (scaled - x) + 0.75 - 0.75  # the sum rounds off what is too small for half precision


class Tape:
    """The steps so far. One that was done before is not written again."""

    def __init__(self, width: int) -> None:
        self.steps: dict[Step, Traced] = {}
        self.constants: dict[int, np.ndarray] = {}
        self._known: dict[tuple[Dims, bytes], int] = {}
        self.x = self._write(Step(op="input"), (width, ROWS))
        self.zero = self.x[:0].sum(0)  # for each row

    def apply(self, op: str, *operands: Any, numbers: Sequence[int] = ()) -> Traced:
        if op == "matmul" and not isinstance(operands[0], Traced) and len(operands[0].shape) > operands[1].dim() == 2:
            *stack, inner = operands[0].shape  # one tall product is faster than a stack of small ones
            return self.apply(op, operands[0].reshape(math.prod(stack), inner), operands[1]).unflatten(0, stack)
        values = [each if isinstance(each, Traced) else self._constant(each) for each in operands]
        step = Step.model_validate({"op": op, "of": [value.number for value in values], "numbers": numbers})
        return self._write(step, shape_of(op, [value.shape for value in values], numbers))

    def replay(self, program: Program, fixed: Mapping[int, np.ndarray] = {}) -> dict[str, Any]:
        """The outputs of a program, for further steps to build on. The steps that are `fixed` become constants."""
        values: dict[int, Any] = {**program.constants, **fixed}
        for number, step in enumerate(program.steps):
            operands = [values[each] for each in step.of]
            if number in values or step.op == "input":
                values.setdefault(number, self.x)
            elif not any(isinstance(each, Traced) for each in operands):
                values[number] = perform(np, step.op, operands, step.numbers)
            elif step.op == "concatenate":
                values[number] = concatenate(operands, *step.numbers)
            else:
                values[number] = self.apply(step.op, *operands, numbers=step.numbers)
        return {name: values[number] for name, number in program.outputs.items()}

    def for_each_row(self, value: Any) -> Traced:
        """A constant [..., 1] is repeated."""
        return value if isinstance(value, Traced) else self.zero + value

    def _constant(self, value: Any) -> Traced:
        array = np.array(_plain(value), np.float32, order="C")
        identity = self._known.setdefault((array.shape, array.tobytes()), len(self._known))
        traced = self._write(Step(op="constant", numbers=(identity,)), array.shape)
        self.constants[traced.number] = array
        return traced

    def _write(self, step: Step, shape: Dims) -> Traced:
        return self.steps.setdefault(step, Traced(self, len(self.steps), shape))


def _operator(op: str, reflected: bool = False) -> Callable[..., Traced]:
    return lambda self, other: self.tape.apply(op, *((other, self) if reflected else (self, other)))


class Traced:
    """A stand-in for a tensor, with those of torch's methods that predictions need."""

    device = "cpu"
    __array_ufunc__ = None  # so that NumPy leaves `array @ traced` to this class

    def __init__(self, tape: Tape, number: int, shape: Dims) -> None:
        self.tape, self.number, self.shape = tape, number, shape
        self.transposed: Traced | None = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)

    def __neg__(self) -> Traced:
        return -1 * self

    def __pow__(self, power: float) -> Traced:
        return (
            reduce(operator.mul, [self] * power) if isinstance(power, int) and power > 0 else (self.log() * power).exp()
        )

    def __gt__(self, other: Any) -> Traced:
        return (self - other).sign().maximum(0)

    def __lt__(self, other: Any) -> Traced:
        return (other - self).sign().maximum(0)

    def __getattr__(self, name: str) -> Any:
        return partial(self._function(name), self)

    @classmethod
    def __torch_function__(cls, function: Callable, types: Any, args: Any, options: Any = None) -> Traced:
        first = next(each for each in (args[0] if isinstance(args[0], list | tuple) else args) if isinstance(each, cls))
        options = {key: value for key, value in (options or {}).items() if key != "inplace"}
        return (vars(cls).get(function.__name__) or first._function(function.__name__))(*args, **options)

    def _function(self, name: str) -> Callable[..., Traced]:
        name = SYNONYMS.get(name.removesuffix("_"), name.removesuffix("_"))
        if name in (*ELEMENTWISE, "matmul"):
            return partial(self.tape.apply, name)
        if name not in COMPOSITES:
            _unsupported(f"`{name}`")
        return COMPOSITES[name]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        value, axis, parts = self, 0, index if isinstance(index, tuple) else (index,)
        for part in parts:
            if part is Ellipsis:
                axis += self.dim() - sum(each is not None for each in parts)
            elif part is None:
                value = value.reshaped(*value.shape[:axis], 1, *value.shape[axis:])
            elif isinstance(part, int):
                part, shape = part % value.shape[axis], value.shape[:axis] + value.shape[axis + 1 :]
                value, axis = self.tape.apply("slice", value, numbers=[axis, part, part + 1]).reshaped(*shape), axis - 1
            elif not isinstance(part, slice) or part.step:
                places = (
                    range(value.shape[axis])[part] if isinstance(part, slice) else np.array(_plain(part), int).tolist()
                )
                value = self.tape.apply("take", value, numbers=[axis, *(place % value.shape[axis] for place in places)])
            elif (run := range(value.shape[axis])[part]) != range(value.shape[axis]):
                value = self.tape.apply("slice", value, numbers=[axis, run.start, run.start + len(run)])
            axis += 1
        return value

    @property
    def mT(self) -> Traced:
        if self.transposed is None:
            self.transposed = self.tape.apply("transpose", self)
            self.transposed.transposed = self
        return self.transposed

    T = mT

    def reshaped(self, *shape: int) -> Traced:
        """A program reshapes only with the rows last, so they are turned there and back."""
        if shape == self.shape:
            return self
        if shape[-1] != ROWS:
            return (
                self.reshaped(*shape[:-2], shape[-1], shape[-2]).mT if shape[-2] == ROWS else _unsupported("this shape")
            )
        return (
            self.mT.reshaped(*shape)
            if self.shape[-2:-1] == (ROWS,)
            else self.tape.apply("reshape", self, numbers=[*shape[:-1], -1])
        )

    def flatten(self, first: int, last: int) -> Traced:
        return self.reshaped(*self.shape[:first], int(np.prod(self.shape[first : last + 1])), *self.shape[last + 1 :])

    def unflatten(self, axis: int, sizes: Sequence[int]) -> Traced:
        sizes = np.empty(self.shape[axis]).reshape(sizes).shape
        return self.reshaped(*self.shape[:axis], *sizes, *self.shape[axis + 1 :])

    def split(self, sizes: Sequence[int], axis: int = 0) -> list[Traced]:
        ends = zip(sizes, np.cumsum(sizes).tolist(), strict=True)
        return [self[(slice(None),) * axis + (slice(end - size, end),)] for size, end in ends]

    def sum(self, dim: int, keepdim: bool = False) -> Traced:
        total = self.tape.apply("sum", self, numbers=[dim % self.dim()])
        return total[(slice(None),) * (dim % self.dim()) + (None,)] if keepdim else total

    def new_tensor(self, values: Any) -> np.ndarray:
        return np.asarray(values, np.float32)


def _unsupported(what: str) -> NoReturn:
    raise AttributeError(f"{what} cannot be saved in a model. Do without it, or add it to model/tracing.py.")


def _plain(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def concatenate(parts: Sequence[Any], dim: int = 0) -> Traced:
    axis = dim % len(parts[0].shape)
    tape = next(part.tape for part in parts if isinstance(part, Traced))
    parts = [tape.for_each_row(part) for part in parts if part.shape[axis]] or parts[:1]
    return tape.apply("concatenate", *parts, numbers=[axis]) if len(parts) > 1 else parts[0]


COMPOSITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("float", "contiguous", "to"), lambda x, *_: x),
    "dim": lambda x: len(x.shape),
    "cat": concatenate,
    "stack": lambda parts: concatenate([part[None] for part in parts]),
    "index_select": lambda x, axis, places: x[(slice(None),) * axis + (places,)],
    "zeros_like": lambda x: x.tape.for_each_row(np.zeros([1 if size == ROWS else size for size in x.shape])),
    "ones_like": lambda x: x.zeros_like() + 1,
    "mean": lambda x, dim, keepdim=False: x.sum(dim, keepdim) / x.shape[dim],
    "prod": lambda x, axis: reduce(operator.mul, x.split([1] * x.shape[axis], axis) or [x.sum(0)[None] + 1]).sum(axis),
    "clamp": lambda x, min=-np.inf, max=np.inf: x.maximum(min).minimum(max),
    "pow": operator.pow,
    "linear": lambda x, weight, bias=None: x @ weight.T + (0 if bias is None else bias),
    "copysign": lambda x, like: x.abs() * like.sign(),
    "addcmul": lambda start, a, b: start + a * b,
    **dict.fromkeys(("addmm", "baddbmm"), lambda start, a, b: start + a @ b),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "logit": lambda x: (x / (1 - x)).log(),
    "silu": lambda x: x / (1 + (-x).exp()),
    "elu": lambda x, alpha=1: x.maximum(0) + alpha * x.minimum(0).expm1(),
    "relu": lambda x: x.maximum(0),
}
