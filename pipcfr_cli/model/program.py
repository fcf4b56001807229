"""A program: what a model computes from encoded X, as a list of array operations. It holds no code."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from pipcfr_cli.core.precision import full_precision
from pipcfr_cli.model.operations import ELEMENTWISE, ROWS, VIEWS, Dims, Operation, perform, shape_of

CHUNK_CELLS = {"cpu": 1 << 20, "gpu": 1 << 26}  # in the widest array: what stays in cache, or keeps a GPU busy
FEWEST_CHUNK_ROWS = 512  # with fewer, Python's own time would show


class Step(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    op: Operation | Literal["input", "constant"]
    of: tuple[int, ...] = ()  # earlier steps
    numbers: tuple[int, ...] = ()  # an axis, places or sizes


class Program:
    """From X [width, rows] to named arrays [k, rows]. Making one checks it, and raises a ValueError if it is wrong."""

    def __init__(
        self, width: int, steps: list[Step], constants: Mapping[int, np.ndarray], outputs: Mapping[str, int]
    ) -> None:
        self.width, self.steps, self.constants, self.outputs = width, steps, constants, outputs
        self.shapes: list[Dims] = []
        try:
            for number, step in enumerate(steps):
                self.shapes.append(self._shape(number, step))
            if any(min(number, 0) or self.shapes[number][1:] != (ROWS,) for number in outputs.values()):
                raise ValueError("an output is not a table of rows")
        except LookupError as error:
            raise ValueError(f"step {len(self.shapes)} lacks an operand") from error

    def _shape(self, number: int, step: Step) -> Dims:
        if step.op == "input":
            return self.width, ROWS
        if step.op == "constant":
            if self.constants[number].dtype != np.float32 or np.isnan(self.constants[number]).any():
                raise ValueError(f"constant {number} is not all numbers")
            return self.constants[number].shape
        shape = shape_of(step.op, [self.shapes[operand] for operand in step.of], step.numbers)
        if min(step.of) < 0 or shape.count(ROWS) != 1:
            raise ValueError(f"step {number} does not give one result for each row")
        return shape

    def size(self, output: str) -> int:
        """Its number of values for each row, or 0 if there is no such output."""
        return self.shapes[self.outputs[output]][0] if output in self.outputs else 0

    def only(self, outputs: Collection[str]) -> Program:
        return Program(self.width, self.steps, self.constants, {name: self.outputs[name] for name in outputs})

    def __call__(self, x: np.ndarray, device: Any = None) -> dict[str, np.ndarray]:
        """With NumPy, or with torch on a `device`."""
        xp: Any = np
        constants: Mapping[int, Any] = self.constants
        if device is not None:
            import torch as xp

            constants = {number: xp.tensor(constant, device=device) for number, constant in constants.items()}
        size = max(CHUNK_CELLS["gpu" if device else "cpu"] // self._widest, FEWEST_CHUNK_ROWS)
        found = {name: np.empty((self.size(name), x.shape[1]), np.float32) for name in self.outputs}
        for rows in (slice(start, start + size) for start in range(0, x.shape[1], size)):
            with full_precision() if device else nullcontext():
                values = self._run(xp, xp.asarray(x[:, rows], device=device), constants)
            for name, number in self.outputs.items():
                found[name][:, rows] = values[number].cpu() if device else values[number]
        return found

    @np.errstate(all="ignore")  # a logistic curve may pass through infinity
    def _run(self, xp: Any, x: Any, constants: Mapping[int, Any]) -> dict[int, Any]:
        values = dict(constants)
        for number, (op, of, numbers), spare, last_used in self._schedule:
            operands = [values[operand] for operand in of]
            if spare is not None:
                values[number] = getattr(xp, op)(*operands, out=values[spare])
            else:
                values[number] = x if op == "input" else perform(xp, op, operands, numbers)
            for operand in last_used:
                del values[operand]
        return values

    @cached_property
    def needed(self) -> list[int]:
        """The steps that the outputs depend on."""
        needed = set(self.outputs.values())
        for number in reversed(range(len(self.steps))):
            needed.update(self.steps[number].of if number in needed else ())
        return sorted(needed)

    @cached_property
    def _schedule(self) -> list[tuple[int, tuple, int | None, set[int]]]:
        """Each step, an operand whose memory it may take over, and the operands that it is the last to use."""
        steps = {number: self.steps[number] for number in self.needed if self.steps[number].op != "constant"}
        uses = Counter([*self.outputs.values(), *(operand for step in steps.values() for operand in step.of)])
        viewed = {step.of[0] for step in steps.values() if step.op in VIEWS}
        owned = {number for number, step in steps.items() if step.op not in ("input", *VIEWS)} - viewed
        schedule = []
        for number, step in steps.items():
            uses.subtract(step.of)
            last_used = {operand for operand in step.of if not uses[operand]}
            spares = (each for each in last_used & owned if self.shapes[each] == self.shapes[number])
            spare = next(spares, None) if step.op in ELEMENTWISE else None
            schedule.append((number, (step.op, step.of, step.numbers), spare, last_used))
        return schedule

    @cached_property
    def _widest(self) -> int:
        made = (self.shapes[number] for number in self.needed if self.steps[number].op not in ("input", *VIEWS))
        return max([1, *(int(np.prod(shape)) // ROWS for shape in made)])
