"""The examples of docs/architecture.md."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr

from pipcfr_cli import predict, questions, train
from pipcfr_cli.core.settings import CATALOGUE, Entry

PAGE = (Path(__file__).parent.parent / "docs/architecture.md").read_text("utf-8")
METHOD, QUESTION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
ROLES = {"X": ["x"], "T": "t", "Y": "y"}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=900), rng.integers(2, size=900)
    return pl.DataFrame({"x": x, "t": t, "y": t * (1 + x) + 0.3 * rng.normal(size=900)})


def test_a_method_is_one_short_file(table, tmp_path, monkeypatch):
    module = ModuleType("pipcfr_cli.methods.lines")
    exec(METHOD, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(CATALOGUE, "lines", Entry("lines"))
    assert train(table, ROLES, tmp_path / "model", method="lines").summary.arms["1"].verdict == "varies"
    assert predict(table, tmp_path / "model")["ite"].to_numpy() == pytest.approx(1 + table["x"].to_numpy(), abs=0.2)


def test_a_question_is_one_short_class(table, monkeypatch):
    names = {"Question": questions.Question, "replace": replace}
    exec(QUESTION, names)
    monkeypatch.setattr(questions, "QUESTIONS", [names["AboveAverage"]])
    ate, mean = train(table, ROLES).summary.arms["1"].ate, table["y"].mean()
    assert ate.low < ndtr((1 - mean) / np.hypot(1, 0.3)) - ndtr(-mean / 0.3) < ate.high < 0.8
