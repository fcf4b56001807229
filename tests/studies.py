"""Small simulated studies with a known effect, already encoded, for the tests of training."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pipcfr_cli.core.settings import Settings
from pipcfr_cli.encoding.rows import CLUSTERS, Encoded, Outcome
from pipcfr_cli.engine import Job, Store, Team
from pipcfr_cli.engine.store import Widths
from pipcfr_cli.model.tracing import trace

CPU = Team(torch.device("cpu"))


def study(rows=1000, arms=2, seed=0):
    """A confounded study. S shows the outcome's noise in its first column, and the treatment in its second."""
    random = np.random.default_rng(seed)
    x, luck = random.standard_normal((rows, 3), np.float32), random.normal(size=rows)
    arm = (0.6 * x[:, :1] * np.arange(arms) + random.gumbel(size=(rows, arms))).argmax(1)
    s = np.column_stack([luck, arm + 0.5 * random.normal(size=rows)]).astype(np.float32)
    y = (0.5 * x[:, 0] + arm * effect(x) + 0.3 * luck).astype(np.float32)
    ones, position = np.ones(rows, np.float32), np.arange(rows)
    nothing = x[:, :0]
    unused = {"subgroups": nothing, "groups": nothing.astype(int), "auxiliary": nothing, "fold": 0 * arm}
    return Encoded(x, s, arm, y, ones > 0, ones, nothing, position % CLUSTERS, position, **unused)


def effect(x):
    """Of arm 1; arm k has k times as much."""
    return 0.5 + 0.5 * x[:, 1]


def part(data, chosen):
    return replace(data, **{name: field[chosen] for name, field in vars(data).items()})


def make_job(folder, data, team=CPU, rows=None, arms=2, **settings):
    shape = Widths(data.x.shape[1], data.s.shape[1], arms)
    store = Store([data], rows or len(data.y), shape, Path(tempfile.mkdtemp(dir=folder)), team)
    return Job(store, Outcome(kind="continuous", mean=0, scale=1), Settings(**settings))


def saved(fit, width=3):
    """The program that a model file would hold."""
    return trace(lambda x: fit.predict(x.T).outputs(), width)


NEW_X = torch.from_numpy(study(500, seed=1).x)


def pehe(fit, device="cpu"):
    effects = fit.predict(NEW_X.to(device)).effects.cpu()
    truth = effect(NEW_X)[:, None] * torch.arange(1, effects.shape[1] + 1)
    return (effects - truth).square().mean().sqrt().item()
