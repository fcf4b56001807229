"""Shortcuts: the same predictions from fewer passes over wide arrays, which are most of the time of scoring."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from pipcfr_cli.model.operations import ELEMENTWISE
from pipcfr_cli.model.tracing import Tape, Traced, concatenate

FEW = 0.25  # of an array's values: so few are worked out by themselves, in the hope that the rest need not be

Addend = tuple[np.ndarray, Traced | None]
"""Weights and what they multiply; with None, a constant."""


class Shortcuts(Tape):
    """A tape that folds scales, shifts and joins into the matrix product that follows them."""

    def apply(self, op: str, *operands: Any, numbers: Sequence[int] = ()) -> Traced:
        match op, operands:
            case "matmul", [np.ndarray(ndim=2) as weights, Traced(shape=[_, _]) as values]:
                return self._product(weights, values)
            case "add", [np.ndarray() as shift, Traced() as values] | [Traced() as values, np.ndarray() as shift]:
                match self._origin(values):
                    case "add", [Traced() as inner, np.ndarray() as earlier]:
                        return super().apply(op, inner, earlier + shift)
            case "slice", [Traced(shape=[_, _])] if numbers[1] == numbers[2]:
                return super().apply(op, self.x, numbers=[0, 0, 0])
            case "take", [Traced(shape=[width, _]) as values] if len(numbers) - 1 <= FEW * width:
                if (taken := self._taken(values, list(numbers[1:]))) is not None:
                    return taken
        return super().apply(op, *operands, numbers=numbers)

    def _product(self, weights: np.ndarray, values: Traced) -> Traced:
        addends = list(self._addends(weights.astype(float), values))
        constant = sum((each for each, part in addends if part is None), np.zeros((len(weights), 1)))
        varying = [(each, part) for each, part in addends if part is not None]
        # A part that is narrower than the result costs less to join to others than to multiply by itself.
        narrow = [(each, part) for each, part in varying if len(part) < len(weights)]
        varying = [(each, part) for each, part in varying if len(part) >= len(weights)]
        if narrow:
            varying.append((np.hstack([each for each, _ in narrow]), concatenate([part for _, part in narrow])))
        products = [Tape.apply(self, "matmul", each, part) for each, part in varying]
        return self.for_each_row(reduce(add, [*products, constant] if constant.any() or not products else products))

    def _addends(self, weights: np.ndarray, values: Traced) -> Iterator[Addend]:
        """`weights @ values` as a sum."""
        match self._origin(values):
            case "concatenate", parts:
                for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
                    yield from self._addends(weights[:, end - len(part) : end], part)
            case (("add" | "subtract") as op, [Traced() as inner, np.ndarray() as shift]) if (
                inner is self.zero or inner.shape == values.shape
            ):
                yield weights @ np.broadcast_to(shift if op == "add" else -shift, (len(values), 1)), None
                yield from () if inner is self.zero else self._addends(weights, inner)
            case (("multiply" | "divide") as op, [Traced(shape=values.shape) as inner, np.ndarray() as scale]):
                yield from self._addends(getattr(np, op)(weights, scale.T), inner)
            case "subtract", [Traced() as scaled, Traced() as rest] if self._rounds_x(scaled, rest):
                yield weights, self.x  # in a sum over many columns, no value is at a split
            case _:
                yield weights, values

    def _rounds_x(self, scaled: Traced, rest: Traced) -> bool:
        """Whether `scaled - rest` is X itself, but for rounding."""
        op, operands = self._origin(rest)
        return op == "subtract" and operands[0] is scaled and operands[1] is self.x

    def _taken(self, values: Traced, places: list[int]) -> Traced | None:
        """`values[places]`, from just what they are made of."""
        op, operands = self._origin(values)
        if op in ELEMENTWISE:
            has_them = [len(each.shape) == 2 and len(each) == len(values) for each in operands]
            return self.apply(
                op, *(each[places] if has else each for each, has in zip(operands, has_them, strict=True))
            )
        for part, end in zip(operands, accumulate(map(len, operands)), strict=True) if op == "concatenate" else ():
            if all(end - len(part) <= place < end for place in places):
                return part[[place - end + len(part) for place in places]]
        return None

    def _origin(self, values: Traced) -> tuple[str, list[Any]]:
        """The operation that made them, and its operands."""
        steps = list(self.steps.items())
        step = steps[values.number][0]
        return step.op, [self.constants.get(operand, steps[operand][1]) for operand in step.of]
