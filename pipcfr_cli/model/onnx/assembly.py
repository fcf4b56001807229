"""The whole graph: the encoder, the program's steps, and the columns of `predict`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from pipcfr_cli import __version__
from pipcfr_cli.core.names import distinct
from pipcfr_cli.model.file import Model
from pipcfr_cli.model.onnx.encoding import encode
from pipcfr_cli.model.onnx.graph import Array, Graph, concatenate
from pipcfr_cli.model.operations import ROWS
from pipcfr_cli.model.program import Program
from pipcfr_cli.model.scoring import Predictor

OPSETS = {"": 20, "ai.onnx.ml": 2}  # the first with patterns for strings


def assemble(model: Model) -> tuple[ModelProto, dict[str, str]]:
    """The graph, and its name for each of `predict`'s columns, which differs only if an input has that name."""
    encoder, graph = model.card.study.x, Graph(model.card.study.x.sources)
    inputs = {c.name: Array(graph, c.name, np.dtype(object if c.kind == "label" else float)) for c in encoder.columns}
    # With no X there is no input to count the rows by, and one row stands for all.
    rows = graph.node("Shape", np.int64, next(iter(inputs.values()), np.zeros(1)))
    features = list(encode(encoder, inputs))
    x = concatenate(features) if features else _zeros((0, ROWS), rows)
    columns: dict[str, Any] = Predictor(model).in_unit(_run(model.program, x, rows))
    names = dict(zip(columns, distinct([*inputs, *columns])[len(inputs) :], strict=True))
    graph.nodes += [helper.make_node("Identity", [columns[old].name], [new]) for old, new in names.items()]

    def declared(name: str, is_text: bool = False) -> Any:
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        return helper.make_tensor_value_info(name, kind, ["rows" if inputs else 1])

    roles, opsets = model.card.study.roles, [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    used = {name for node in graph.nodes for name in node.input}
    whole = helper.make_graph(
        graph.nodes,
        "pipcfr",
        [declared(column.name, column.kind == "label") for column in encoder.columns],
        [declared(name) for name in names.values()],
        [constant for constant in graph.constants.values() if constant.name in used],
        doc_string=f"The effect of {roles.T} on {roles.Y}",
    )
    about: dict[str, Any] = {"producer_name": "pipcfr", "producer_version": __version__}
    return helper.make_model_gen_version(whole, opset_imports=opsets, **about), names


def _run(program: Program, x: Array, rows: Array) -> dict[str, Any]:
    values: dict[int, Array] = {}
    for number in program.needed:
        step, shape = program.steps[number], program.shapes[number]
        if step.op in ("input", "constant"):
            values[number] = x if step.op == "input" else x.graph.constant(program.constants[number])
        elif 0 in shape or (step.op in ("sum", "matmul") and 0 in program.shapes[step.of[0]]):
            values[number] = _zeros(shape, rows)  # runtimes differ in what they make of empty arrays
        else:
            values[number] = _step(step.op, [values[operand] for operand in step.of], step.numbers, len(shape))
        values[number].length = shape[0] if shape else 0
    return {name: values[number] for name, number in program.outputs.items()}


def _step(op: str, operands: Sequence[Array], numbers: Sequence[int], axes: int) -> Array:
    first = operands[0]
    match op:
        case "sum":
            return first.then("ReduceSum", numbers, keepdims=0)
        case "concatenate":
            return concatenate(operands, numbers[0])
        case "take":
            return first.then("Gather", numbers[1:], axis=numbers[0])
        case "slice":
            axis, start, stop = numbers
            return first.then("Slice", [start], [stop], [axis])
        case "reshape":
            return first.then("Reshape", numbers)
        case "transpose":
            return first.then("Transpose", perm=[*range(axes - 2), axes - 1, axes - 2])
    return getattr(np, op)(*operands)


def _zeros(shape: Sequence[int], rows: Array) -> Array:
    sizes = [rows if size == ROWS else rows.graph.constant(np.array([size])) for size in shape]
    return rows.graph.node("ConstantOfShape", np.float32, concatenate(sizes))
