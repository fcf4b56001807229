"""The migration from model format 1, which held the tensors of each method's own objects, to a program."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from pipcfr_cli.model.program import Program
from pipcfr_cli.model.tracing import Traced, concatenate, trace
from pipcfr_cli.model.trees import BoostedTrees, learner_outcomes

KEPT = ("roles", "x", "outcome", "arms", "arm_rows", "arm_missing")  # of the study
# Format 1 left these to the code.
LARGEST_EXPONENT, LEAST_BOX_COX, PERTURBATION = 7.0, 2.0**-20, 0.02


class Saved:
    """The tensors whose names start alike."""

    def __init__(self, tensors: Mapping[str, np.ndarray], start: str) -> None:
        self.tensors = {name.removeprefix(start): each for name, each in tensors.items() if name.startswith(start)}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.tensors[name]

    def numbered(self, pattern: str) -> Iterator[Saved]:
        return takewhile(lambda part: part.tensors, (Saved(self.tensors, pattern.format(k)) for k in count()))


def migrate_card(header: dict[str, Any]) -> dict[str, Any]:
    study = header["study"]
    return header | {"study": {key: study[key] for key in KEPT}, "content": study["content"]}


def migrate_program(tensors: Mapping[str, np.ndarray], width: int, arms: int) -> Program:
    def predict(x: Traced) -> dict[str, Traced]:
        inputs, propensities = _propensities(Saved(tensors, "propensity//"), x)
        if (default := Saved(tensors, "estimator//")).tensors:
            return _default(default, inputs, propensities) | {"propensities": propensities}
        return {"outcomes": _baseline(Saved(tensors, "estimator/"), arms, x), "propensities": propensities}

    return trace(predict, width)


def _propensities(saved: Saved, x: Traced) -> tuple[Traced, Traced]:
    """X with its factors, and the propensities."""
    inputs = concatenate([x, saved["factors/axes"] @ x - saved["factors/centre"]])
    found = concatenate([_surface(part, part["parameters"][:1], inputs)[0] for part in saved.numbered("surfaces/{}/")])
    return inputs, concatenate([1 - found, found]) if len(found) == 1 else found / found.sum(0).maximum(1e-30)


def _default(saved: Saved, inputs: Traced, propensities: Traced) -> dict[str, Traced]:
    inputs = concatenate([inputs, propensities[1:], np.zeros((len(propensities) - 1, 1))])
    for signal in saved.numbered("signals/{}/"):
        inputs = concatenate([inputs, _signal(signal, inputs)])
    outcomes: Any = 0
    variance: Any = saved["doubt"][:, None]
    for k, part in enumerate(saved.numbered("blend/parts/{}/")):
        fitted, weight = part["parameters"][:1], saved[f"blend/weights/{k}"]
        means = _surface(part, np.concatenate([fitted, fitted + part["wobbles"]]), inputs)
        effects = means[:, 1:] - means[:, :1]
        own = (effects[1:] - effects[:1]).square().sum(0) / PERTURBATION**2 + part["span"] ** 2 * part["doubt"][:, None]
        outcomes, variance = outcomes + weight * means[0], variance + weight * own
    return {"outcomes": outcomes, "errors": variance.sqrt()}


def _signal(saved: Saved, inputs: Traced) -> Traced:
    if "columns" in saved.tensors:
        layers = [(saved[f"weights/{k}"], saved[f"biases/{k}"]) for k in range(3)]
        return _perceptron(layers, inputs[saved["columns"]], lambda hidden: hidden.silu()).mean(0)
    parameters, terms, others = saved["parameters"][[0, 0]], len(saved["row"]), -saved["codes"][0, 1:]
    parameters[1, terms : terms + len(others) + 2] = 0  # once with the link, and once without
    means = _surface(saved, parameters, inputs)
    average = np.append(1 - others.sum(), others)[None] @ means
    return concatenate([average, means[:, 1:] - means[:, :1]], 1).flatten(0, 1)


def _surface(saved: Saved, parameters: np.ndarray, inputs: Traced) -> Traced:
    """[sets of parameters, arms, rows]"""
    low, high, pivot, mean, spread = saved["basis/shapes"]
    splines = ((inputs[saved["basis/columns"]].clamp(low, high) - pivot).abs() - mean) / spread
    basis = concatenate([np.ones((1, 1)), splines])
    (a, b), (c, d, e) = ([basis[rows] for rows in saved[f"basis/{order}"]] for order in ("pairs", "triples"))
    basis = concatenate([basis, a * b, c * d * e])
    codes, terms = saved["codes"], len(saved["row"])
    weights = np.zeros((len(parameters), 2 * len(codes), len(basis)), np.float32)
    weights[:, saved["channel"], saved["row"]] = parameters[:, :terms]
    inside, outside = (codes @ half @ basis for half in np.split(weights, 2, 1))
    shared = basis.tape.apply("matmul", weights[:, :1], basis)
    common, own, proportions = np.split(parameters[:, terms:, None], [1, 1 + len(codes)], 1)
    box_cox, proportion = (
        np.where(abs(common + own) < LEAST_BOX_COX, LEAST_BOX_COX, common + own),
        codes[:, 1:] @ proportions,
    )
    if saved["logistic"]:
        level = saved["level"].clip(1e-6, 1 - 1e-6)
        linked = (inside + proportion * (shared - np.log(level / (1 - level)))).sigmoid()
    elif (box_cox == LEAST_BOX_COX).all():
        linked = inside + proportion * shared
    else:
        held = ((sums.clamp(*saved["limits"]) * box_cox).minimum(LARGEST_EXPONENT) for sums in (inside, shared))
        linked = (next(held).expm1() + proportion * next(held).expm1()) / box_cox
    return (linked + outside) * saved["span"] + saved["low"]


def _baseline(saved: Saved, arms: int, x: Traced) -> Traced:
    if "control" in saved.tensors:
        trees = {name: BoostedTrees(text.tobytes().decode()) for name, text in saved.tensors.items()}
        return learner_outcomes(trees, arms, x)

    def network(name: str, inputs: Traced) -> Traced:
        parts = [Saved(saved.tensors, f"{name}.first."), *saved.numbered(name + ".rest.{}.")]
        found = _perceptron([(part["weight"], part["bias"]) for part in parts], inputs, lambda hidden: hidden.elu())
        return found.flatten(0, 1).unflatten(0, (len(parts[0]["bias"]), -1))

    owner = "regressor." * ("level.first.weight" in saved.tensors)  # the paper's student
    outcomes = network(f"{owner}heads", network(f"{owner}trunk", x).elu())
    return (network("level", x) + outcomes - outcomes[:, :1] if owner else outcomes).mean(0)


def _perceptron(layers: list[tuple[np.ndarray, np.ndarray]], x: Traced, activation: Callable[..., Traced]) -> Traced:
    """After the first layer, a member may part into several towers."""
    (weight, bias), *rest = layers
    x = (weight @ x + bias).flatten(0, 1).unflatten(0, (len(rest[0][0]), -1))
    for weight, bias in rest:
        x = weight @ activation(x) + bias
    return x
