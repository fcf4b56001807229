"""Pruning: a wide array that hardly moves any prediction is replaced by its mean, and what led to it is dropped."""

import math
from typing import Any

import numpy as np

from pipcfr_cli.model.operations import ROWS, perform
from pipcfr_cli.model.program import Program
from pipcfr_cli.model.shortcuts import Shortcuts
from pipcfr_cli.model.tracing import trace

WIDE = 16  # values a row; narrower arrays cost too little to matter
ROWS_TRIED = 2048
# All pruning together may move each of these by this root mean square, and no row by over FURTHEST times that.
EFFECTS, OUTCOMES = 0.03, 0.1  # in standard errors of the row's effect
ERRORS, PROPENSITIES = 0.02, 0.03  # as shares of themselves
RANKING = 0.2  # of the spread of effects: however slight that is, it orders the rows
FURTHEST = 8


def pruned(program: Program, x: np.ndarray) -> Program:
    """`x` [width, rows] is a sample. A program without errors has no measure of what is small, and stays as it is."""
    if "errors" not in program.outputs:
        return program
    exact = values = _values(program, {0: x}, program.needed)
    means: dict[int, np.ndarray] = {}
    for number in reversed([number for number in program.needed if _is_costly(program, number)]):
        mean = values[number].mean(-1, keepdims=True)
        later = [each for each in program.needed if each > number and each not in means]
        trial = _values(program, values, later, {number: np.broadcast_to(mean, values[number].shape)})
        if _is_close(*({name: each[step] for name, step in program.outputs.items()} for each in (exact, trial))):
            values, means[number] = trial, mean
    return trace(lambda x: x.tape.replay(program, means), program.width, Shortcuts)


def _is_costly(program: Program, number: int) -> bool:
    """Waves, and whatever sums up a wide array."""
    step = program.steps[number]
    widths = (math.prod(program.shapes[each]) // ROWS for each in step.of)
    return step.op in ("cos", "matmul", "sum") and max(widths) >= WIDE


def _values(
    program: Program, known: dict[int, Any], numbers: list[int], changed: dict[int, Any] | None = None
) -> dict[int, Any]:
    """Those `known`, with the steps of `numbers` worked out; given `changed`, only those that depend on it."""
    values, stale = {**program.constants, **known, **(changed or {})}, set(changed or known)
    with np.errstate(all="ignore"):
        for number in numbers:
            if stale.intersection((step := program.steps[number]).of):
                values[number] = perform(np, step.op, [values[each] for each in step.of], step.numbers)
                stale.add(number)
    return values


def _is_close(exact: dict[str, np.ndarray], trial: dict[str, np.ndarray]) -> bool:
    moved, errors = {name: trial[name] - exact[name] for name in exact}, exact["errors"].clip(1e-12)
    outcomes = moved.pop("outcomes")
    shares = [(outcomes[1:] - outcomes[0]) / errors / EFFECTS, outcomes / errors.min(0) / OUTCOMES]
    spread = (exact["outcomes"][1:] - exact["outcomes"][0]).std(1, keepdims=True).clip(1e-6)
    shares += [(outcomes[1:] - outcomes[0]) / spread / RANKING]
    shares += [moved.pop("errors") / errors / ERRORS]
    shares += [change / abs(exact[name]).clip(1e-3) / PROPENSITIES for name, change in moved.items()]
    return all(np.square(share).mean() < 1 and abs(share).max() < FURTHEST for share in shares)
