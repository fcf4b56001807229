"""Programs, their tracing, and the file that holds them."""

import copy
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args

import lightgbm
import numpy as np
import polars as pl
import pytest
import torch
from torch.nn import functional

from pipcfr_cli import InputError, load, predict
from pipcfr_cli.model.file import FORMAT, Card
from pipcfr_cli.model.operations import ROWS, Operation
from pipcfr_cli.model.pruning import pruned
from pipcfr_cli.model.shortcuts import Shortcuts
from pipcfr_cli.model.tracing import trace
from pipcfr_cli.model.trees import BoostedTrees

ROOT = Path(__file__).parent.parent
X = torch.randn(4, 1500, generator=torch.Generator().manual_seed(0)).half().float()
W = torch.linspace(-1, 1, 24).view(2, 3, 4)

FUNCTIONS = {
    "arithmetic": lambda x: 1 - (x[0] * x[1:] + 2) / (3 + x[-1].abs()),
    "reused in place": lambda x: torch.cat([(y := x + 1)[:2], y * 2, (x * 3).cos_().mul_(y), y.tanh()]),
    "network": lambda x: torch.baddbmm(W[..., :1], W[..., :3], functional.silu(W @ x, inplace=True)).mean(0),
    "rows first": lambda x: functional.elu(x.T @ W[0].T + W[1, :, 0])[:, 1:].T,
    "links": lambda x: torch.stack([x.sigmoid().clamp(0.1, 0.9).logit(), x.abs().log1p().copysign(x)]).flatten(0, 1),
    "picked": lambda x: x[torch.tensor([3, 3, 0])].prod(0)[None] + x[:0].prod(0) + x.split([1, 3])[1].square(),
    "strided": lambda x: (
        torch.cat([x.T[:, ::2], -(x.T[..., [1, -1]] ** 2), (x.T > 0).float().sum(-1)[:, None]], dim=1).T
    ),
    "as people write": lambda x: functional.linear(x.T, W[0], W[1, :, 0]).clamp(min=0).mean(dim=1, keepdim=True).T,
    "constant": lambda x: torch.ones_like(x[:1]) + x[:0].sum(0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_a_program_computes_what_the_traced_function_does(name, device):
    x = X.numpy().copy()
    found = trace(lambda x: {"out": FUNCTIONS[name](x)}, 4)(x, device)["out"]
    assert found == pytest.approx(FUNCTIONS[name](X).numpy(), abs=1e-5) and (x == X.numpy()).all()


def test_a_program_sees_x_in_half_precision_as_training_did():
    x = np.float32([[0, 1e-17, 3e-6, 0.1, 1 / 3, -2.0001, 7777.7]])
    assert (trace(lambda x: {"x": x}, 1)(x)["x"] == x.astype(np.float16)).all()


def test_work_is_saved_once_and_only_if_it_is_used():
    program = trace(lambda x: {"unused": x.cos()} and {"out": (W[0] @ x).exp() + (W[0].clone() @ x).exp()}, 4)
    assert [step.op for step in program.steps if step.op in ("matmul", "exp", "cos")] == ["matmul", "exp"]


def test_shortcuts_give_the_same_numbers_from_fewer_wide_steps():
    x, weights, centre = torch.randn(40, 50).half().float(), torch.randn(3, 46), torch.randn(40, 1)

    def predict(x):
        scaled = (x.abs() - centre) / (1 + centre.abs())
        joined = torch.cat([x[:0].sum(0)[None] + 1, scaled, scaled[[3, 7]] * x[[5, 5]], 2 * x[:3]])
        return {"outcomes": weights @ joined + 1.5, "propensities": weights[:, :40] @ x}

    def wide_steps(program):
        return [program.steps[n].op for n in program.needed if program.shapes[n] in ((40, ROWS), (46, ROWS))]

    plain = trace(predict, 40)
    short = trace(lambda x: x.tape.replay(plain), 40, Shortcuts)
    for name, values in predict(x).items():
        assert short(x.numpy())[name] == pytest.approx(values.numpy(), abs=1e-4)
    assert wide_steps(short) == wide_steps(plain)[:-3] and wide_steps(plain)[-1] == "concatenate"
    assert wide_steps(short.only(["propensities"])) == ["input"]


@pytest.mark.parametrize(("slope", "size", "waves"), [(1, 1e-4, 0), (1, 1e-2, 1), (0, 1e-4, 1)])
def test_pruning_drops_only_what_moves_no_prediction_and_no_ranking(slope, size, waves):
    def predict(x):
        effect = slope * x[:1] + size * (torch.linspace(-2, 2, 80).view(20, 4) @ x).cos().sum(0)
        return {"outcomes": torch.cat([x[1:2], x[1:2] + effect]), "errors": 0.1 + 0 * x[:1]}

    program = pruned(trace(predict, 4), X.numpy())
    assert sum(step.op == "cos" for step in program.steps) == waves
    assert program(X.numpy())["outcomes"] == pytest.approx(predict(X)["outcomes"].numpy(), abs=0.003)


def test_what_cannot_be_saved_is_named():
    with pytest.raises(AttributeError, match="`cumsum` cannot be saved"):
        trace(lambda x: {"out": x.cumsum(0)}, 4)
    with pytest.raises(ValueError, match="sum does not apply"):
        trace(lambda x: {"out": x - x.sum(1)}, 4)


@pytest.mark.parametrize(("objective", "least"), [("regression", 5), ("binary", 5), ("regression", 5000)])
def test_trees_as_matrices_predict_as_lightgbm_does(objective, least):
    x = X.numpy().round(1).astype(np.float16).astype(np.float32)
    settings = {"objective": objective, "num_leaves": 9, "min_data_in_leaf": least, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(x.T, x[0] * x[1] > x[2] / 2), 40)
    trees = BoostedTrees(booster.model_to_string())
    assert trace(lambda x: {"out": trees(x)}, 4)(x)["out"][0] == pytest.approx(booster.predict(x.T), abs=1e-5)


def rename(where, old, new):
    where[new] = where.pop(old)


def last(header, op):
    return next(step for step in reversed(header["program"]["steps"]) if step["op"] == op)


FAULTS = {
    "renamed key": lambda header, tensors: rename(header["study"]["x"]["columns"][0], "centre", "center"),
    "missing key": lambda header, tensors: header["study"].pop("outcome"),
    "no scale": lambda header, tensors: header["study"]["outcome"].update(scale=float("nan")),
    "negative scale": lambda header, tensors: header["study"]["outcome"].update(scale=-1),
    "lost column": lambda header, tensors: header["study"]["x"]["columns"].pop(),
    "more arms": lambda header, tensors: header["study"]["arms"].append("other"),
    "unknown step": lambda header, tensors: last(header, "add").update(op="eval"),
    "later operand": lambda header, tensors: last(header, "add").update(of=[10_000, 0]),
    "place beyond": lambda header, tensors: last(header, "take").update(numbers=[0, 10_000]),
    "across rows": lambda header, tensors: header["program"]["steps"].append({"op": "sum", "of": [0], "numbers": [1]}),
    "missing output": lambda header, tensors: header["program"]["outputs"].pop("outcomes"),
    "missing tensor": lambda header, tensors: tensors.popitem(),
    "NaN": lambda header, tensors: tensors.update({max(tensors): tensors[max(tensors)] * np.nan}),
    "zeros": lambda header, tensors: tensors.update({name: 0 * np.sign(each) for name, each in tensors.items()}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_file_that_does_not_fit_the_format_is_refused(sample_model, tmp_path, fault):
    _, header, tensors = copy.deepcopy(FORMAT.read(sample_model))
    FAULTS[fault](header, tensors)
    FORMAT.write(tmp_path / "model", header, {name: np.asarray(each) for name, each in tensors.items()})
    with pytest.raises(InputError, match="does not fit model format 2"):
        load(tmp_path / "model")


def test_an_old_model_is_saved_again_in_the_new_format(tmp_path):
    old = ROOT / "tests/released/format-1/pipcfr.pipcfr"
    load(old).save(tmp_path / "new")
    assert (load(old).format, load(tmp_path / "new").format) == (1, 2)
    assert predict(old.with_name("table.csv"), old).equals(predict(old.with_name("table.csv"), tmp_path / "new"))


def test_the_page_names_every_key_and_operation():
    quoted = set(re.findall(r"`(\w+)", (ROOT / "docs/model-file.md").read_text("utf-8")))
    assert quoted >= {*Card.model_fields, *(name for part in get_args(Operation) for name in get_args(part))}


WITHOUT = """
import sys
sys.modules.update(dict.fromkeys({absent}))
from pipcfr_cli.cli import app
for words in {commands}:
    print(app(words, standalone_mode=False))
"""


def test_scoring_needs_only_its_own_requirements(sample_model, sample_data, tmp_path):
    needs = set(tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"])
    scoring = set((ROOT / "requirements-scoring.txt").read_text("utf-8").splitlines()[1:])
    absent = [*(re.match(r"\w+", need)[0] for need in needs - scoring), "lightgbm", "pandas"]
    assert scoring < needs and "torch" in absent
    models = [(sample_model, sample_data / "new.csv")]
    models += [(model, model.with_name("table.csv")) for model in (ROOT / "tests/released").glob("*/*.pipcfr")]
    commands = [["predict", str(table), "--model", str(model), "--budget", "0.5"] for model, table in models]
    commands += [["explain", str(sample_data / "new.csv"), "--model", str(sample_model)]]
    commands += [["inspect", str(sample_model)], ["train", "any.csv", "--schema", "roles.yaml"]]
    script = WITHOUT.format(absent=absent, commands=commands)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("Wrote predictions") == len(models) and "format 2" in done.stdout, done.stderr
    assert "Wrote explanations" in done.stdout, done.stderr
    assert "Training needs torch" in done.stderr and len(pl.read_csv(tmp_path / "predictions.csv"))
