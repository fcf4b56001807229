"""Several processes share the survey, and stop together when one finds a problem."""

import json
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from pipcfr_cli import InputError, Policy, train
from pipcfr_cli.api.common import stored
from pipcfr_cli.core import silent
from pipcfr_cli.core.processes import Processes
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.encoding import profile, survey, surveying
from pipcfr_cli.engine import Team
from pipcfr_cli.model.file import load
from pipcfr_cli.tables import open_table
from pipcfr_cli.tables import table as tables

ROWS = 900
ROLES = {"X": ["age", "spend", "town"], "S": ["visits"], "T": "t", "Y": "y"}
LAUNCH = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def customers():
    """Sorted by arm, so that no share is like the whole."""
    random = np.random.default_rng(0)
    t = np.sort(random.integers(2, size=ROWS))
    return pl.DataFrame(
        {
            "person": np.arange(ROWS) % (ROWS // 2),
            "age": random.integers(18, 80, ROWS),
            "spend": pl.Series(np.where(np.arange(ROWS) > 800, np.nan, random.lognormal(size=ROWS))).fill_nan(None),
            "town": [f"town {k // 40}" for k in range(ROWS)],
            "visits": random.poisson(3, ROWS),
            "t": pl.Series(t).scatter([5, 700], None),
            "y": random.exponential(1 + t),
            "arm_itself": t * (1 + np.arange(ROWS) // 600),  # two values in a share, and three in all
            "left": (random.random(ROWS) < 0.8).astype(int),
            "dose": t * random.uniform(1, 2, ROWS),
            "weight": random.uniform(1, 2, ROWS),
            "chance": random.uniform(0.4, 0.6, ROWS),
            "times": random.integers(3, size=ROWS),
        }
    )


class Threads(Processes):
    """Threads that stand for processes, and pass copies as those do."""

    def __init__(self, rank, posts, barrier):
        self.rank, self.size, self.posts, self.barrier = rank, len(posts), posts, barrier

    def _exchange(self, value):
        self.posts[self.rank] = pickle.dumps(value)
        self.barrier.wait()
        values = list(map(pickle.loads, self.posts))
        self.barrier.wait()
        return values


def shared_survey(source, roles, size=3):
    """Each process's study, or its message."""
    posts, barrier = [None] * size, threading.Barrier(size, timeout=60)

    def run(rank):
        processes = Threads(rank, posts, barrier)
        try:
            with processes.together():
                study = surveying.checked(open_table(source), load_roles(roles), None, silent, processes).accepted()
        except InputError as error:
            return str(error)
        return study

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.fixture(params=["parquet", "csv"])
def as_file(request, tmp_path, monkeypatch):
    """In many batches, and with more rows than the sample holds."""
    monkeypatch.setattr(tables, "BATCH_ROWS", 70)
    monkeypatch.setattr(profile, "SAMPLE_ROWS", (200, 200))

    def write(frame):
        getattr(frame, f"write_{request.param}")(path := tmp_path / f"table.{request.param}")
        return path

    return write


@pytest.mark.parametrize(
    "more",
    [
        {"weight": "weight", "propensity": "chance", "cluster": "town"},
        {"id": "person"},
        {"Y": "arm_itself"},
        {"count": "times"},
        {"event": "left", "horizon": 2},
        {"T": "dose", "dose": True},
    ],
    ids=str,
)
def test_each_process_surveys_its_share_and_all_end_with_the_study_of_one(as_file, monkeypatch, more):
    path, added, add = as_file(customers()), [], profile.Profile.add
    monkeypatch.setattr(profile.Profile, "add", lambda *given: (added.append(len(given[1].hashes)), add(*given)))
    alone = survey(open_table(path), load_roles(ROLES | more))
    work = sum(added)
    first, *others = shared_survey(path, ROLES | more)
    assert sum(added) == 2 * work
    assert others == [first, first]
    rounded = {"outcome": {"mean", "scale"}, "mean_weight": True}
    assert first.model_dump(exclude=rounded) == alone.model_dump(exclude=rounded)
    sums = [(study.outcome.mean, study.outcome.scale, study.mean_weight) for study in (first, alone)]
    assert sums[0] == pytest.approx(sums[1], rel=1e-12)


@pytest.mark.parametrize(
    ("change", "more"),
    [
        ({"weight": pl.when(pl.int_range(ROWS) == 850).then(-1).otherwise(1)}, {"weight": "weight"}),
        ({"left": pl.when(pl.int_range(ROWS) == 500).then(7).otherwise(1)}, {"event": "left", "horizon": 2}),
        ({}, {"event": "left", "horizon": 7}),
        ({"t": pl.when(pl.int_range(ROWS) == 880).then(2).otherwise("t")}, {}),
    ],
    ids=["a collected cell", "a cell that stops the reading", "short follow-up", "a stray arm"],
)
def test_a_problem_in_one_share_is_raised_by_all_as_one_process_raises_it(as_file, change, more):
    path = as_file(customers().with_columns(**change))
    with pytest.raises(InputError) as alone:
        survey(open_table(path), load_roles(ROLES | more))
    assert shared_survey(path, ROLES | more) == [str(alone.value)] * 3


def test_two_processes_tell_a_problem_once_and_answer_a_question_as_one_does(start, tmp_path):
    roles = ROLES | {"X": ["age"], "event": "left", "horizon": 2}
    (tmp_path / "roles.yaml").write_text(json.dumps(roles))

    def run(frame):
        frame.write_parquet(tmp_path / "table.parquet")
        command = ["-m", "pipcfr_cli", "train", "table.parquet", "--schema", "roles.yaml", "--device", "cpu"]
        policy = ["--value", "10", "--cost", "weight", "--spend", "50"]
        process = start(*LAUNCH, *command, *policy, program="torchrun", env=LOOPBACK)
        return process.communicate(timeout=300)[1], process.returncode

    complaint, status = run(customers().with_columns(customers()["left"].scatter(850, 7)))
    assert status != 0 and complaint.count("Error: table.parquet, row 851: column 'left'") == 1
    assert "Interrupted" not in complaint and "Lost touch" not in complaint
    complaint, status = run(customers())
    assert status == 0, complaint
    two, one = (
        load(tmp_path / "model.pipcfr").card,
        train(customers(), roles, policy=Policy(10, "weight", spend=50)).card,
    )
    assert 45 < two.summary.policy.spent <= 50
    assert two.summary.decision.action == one.summary.decision.action
    assert (two.study.x, two.study.arm_rows) == (one.study.x, one.study.arm_rows)
    assert two.summary.arms["1"].ate.estimate == pytest.approx(one.summary.arms["1"].ate.estimate, abs=0.02)


@pytest.mark.parametrize(
    ("environment", "complaint"),
    [
        ({"WORLD_SIZE": "2"}, "lacks RANK, MASTER_ADDR, MASTER_PORT"),
        ({"WORLD_SIZE": "two"}, "no whole number"),
        ({"WORLD_SIZE": "2", "RANK": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "none"}, "must be below"),
        ({"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "none"}, "cannot meet"),
    ],
)
def test_a_bad_launch_is_explained(pipcfr, sample_data, monkeypatch, environment, complaint):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    told = pipcfr("train", sample_data / "train.csv", "--schema", sample_data / "roles.yaml", status=2).stderr
    assert complaint in told and "torchrun" in told


def test_the_disk_must_hold_the_shares_of_all_the_processes_on_a_machine(monkeypatch):
    table = open_table(customers())
    study = survey(table, load_roles(ROLES))
    monkeypatch.setattr(Team, "_exchange", lambda team, value: [value])
    with stored(table, study, Team(torch.device("cpu"))) as store:
        room = SimpleNamespace(free=0.75 * store.rows * store.shape.row_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: room)
    with stored(table, study, Team(torch.device("cpu"), size=2, local_size=1)) as store:
        assert sum(store.block_rows) == ROWS // 2 - 1
    with pytest.raises(InputError, match="MB free"), stored(table, study, Team(torch.device("cpu"), 0, 2, 2)):
        pass
