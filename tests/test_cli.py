"""The commands as a user meets them: what they refuse, and how they fail."""

import errno
import json
import os
import re
import resource
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import polars as pl
import pytest
import torch

from pipcfr_cli import __version__, load, train
from pipcfr_cli.cli import run
from pipcfr_cli.tables import open_table


@pytest.fixture(autouse=True)
def folder(tmp_path, sample_data, sample_model):
    shutil.copytree(sample_data, tmp_path, dirs_exist_ok=True)
    shutil.copy(sample_model, tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_main_job(pipcfr):
    trained = pipcfr("train", "train.csv", "--schema", "roles.yaml", "--out", "m", "--json", "--report", "r.html")
    summary = json.loads(trained.stdout)
    assert summary["rows"] == 4000 and summary["arms"]["coupon"]["verdict"] == "varies"
    assert "<html" in Path("r.html").read_text() and not Path("m.checkpoint").exists()
    assert "Wrote predictions for 1,000 rows" in pipcfr("predict", "new.csv", "--model", "m").stdout
    judged = pipcfr("evaluate", "test.csv", "--model", "m", "--by", "region", "--matched", "psm", "--cost", "coupon=5")
    assert "North" in judged.stdout and "policy" in judged.stdout
    card = json.loads(pipcfr("inspect", "m", "--json").stdout)
    assert (card["version"], card["format"], card["summary"]) == (__version__, 2, summary)
    assert card["roles"]["T"] == "offer" and card["settings"] == {"method": "pipcfr", "seed": 0}


def test_by_may_be_repeated(pipcfr):
    def subgroups(*columns):
        words = [word for column in columns for word in ("--by", column)]
        return json.loads(pipcfr("evaluate", "test.csv", "--json", *words).stdout)["arms"]["coupon"]["subgroups"]

    apart = [group | {"label": f"{name}: {group['label']}"} for name in ("region", "age") for group in subgroups(name)]
    assert subgroups("region", "age") == apart and len(apart) > 5


def test_twenty_five_arms_are_trained(pipcfr):
    table = pl.read_csv("train.csv").with_columns(offer=pl.int_range(4000) % 25)
    table.select("offer", "age", y=pl.col("offer") + pl.col("age") % 3).write_csv("many.csv")
    Path("many.yaml").write_text("X: [age]\nT: offer\nY: y")
    arms = json.loads(pipcfr("train", "many.csv", "--schema", "many.yaml", "--json").stdout)["arms"]
    assert [arm["ate"]["estimate"] for arm in arms.values()] == pytest.approx(range(1, 25), abs=0.5)


def test_the_model_file_holds_nothing_of_s_and_no_rows(sample_model):
    model = load(sample_model)
    assert not hasattr(model.card.study, "s") and b"C0000" not in sample_model.read_bytes()
    assert not any(4000 in tensor.shape for tensor in model.program.constants.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("region", "regoin"), "no column 'regoin'. Did you mean 'region'"),
        (("S: [", "S: [age, "), "'age' is in both X and S. Give it one role"),
        (("X: [", "X: [spend_60d, "), "'spend_60d' is in both X and Y"),
    ],
)
def test_wrong_roles_are_refused(pipcfr, change, message):
    Path("roles.yaml").write_text(Path("roles.yaml").read_text().replace(*change))
    assert message in pipcfr("train", "train.csv", "--schema", "roles.yaml", status=2).stderr


TRAIN = "train train.csv --schema roles.yaml"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv --schema roles.yaml", "absent.csv does not exist. Check the path"),
        ("train train.csv --schema absent.yaml", "absent.yaml"),
        (f"{TRAIN} --out train.csv", "is an input"),
        (f"{TRAIN} --report roles.yaml", "is an input"),
        (f"{TRAIN} --out absent/model", "Cannot write absent/model"),
        (f"{TRAIN} --out train.csv/model", "Cannot write train.csv/model"),
        (f"{TRAIN} --scores scores.xlsx", "End its name with"),
        (f"{TRAIN} --scratch absent", "--scratch"),
        (f"{TRAIN} --method magic", "--method cannot be 'magic'"),
        (f"{TRAIN} --method pipcfr-paper --kl-weight nan", "--kl-weight cannot be nan"),
        (f"{TRAIN} --epochs 0", "--epochs cannot be 0"),
        (f"{TRAIN} --teacher escfr", "--teacher does not apply"),
        (f"{TRAIN} --method causal-forest", "causal-forest"),
        (f"{TRAIN} --device tpu", "Unknown device"),
        ("predict new.csv --out new.csv", "is an input"),
        ("predict new.csv --model absent", "no model file absent"),
        ("predict new.csv --model new.csv", "not a pipcfr model"),
        ("predict new.csv --keep regoin", "Did you mean 'region'"),
        ("predict new.csv --value nan", "--value is nan"),
        ("predict new.csv --budget nan", "--budget is nan"),
        ("predict new.csv --cost nan", "--cost is nan"),
        ("predict new.csv --cost dear", "--cost must be a number"),
        ("predict new.csv --cost 1 --cost 2", "given twice"),
        ("predict new.csv --cost letter=2", "coupon"),
        ("predict new.csv --out - --json", "both use standard output"),
        ("evaluate test.csv --report model.pipcfr", "is an input"),
        ("evaluate test.csv --truth truth.csv --report truth.csv", "is an input"),
        ("evaluate test.csv --truth truth.csv --matched knn", "not both"),
        ("evaluate test.csv --by Searches", "was not known before treatment"),
        (f"{TRAIN} --seed {2**32}", "--seed cannot be"),
        ("simulate ihdp --noise nan", "--noise cannot be nan"),
        ("simulate ihdp --source new.csv", "--source needs a header"),
        ("benchmark example --method tarnet", "not in the example benchmark"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(pipcfr, tmp_path, command, message):
    before = contents(tmp_path)
    result = pipcfr(*command.split(), status=2)
    assert message in result.stderr and not result.stdout
    assert contents(tmp_path) == before


def test_a_size_of_training_that_the_method_lacks_is_passed_over_with_a_warning(pipcfr):
    pl.read_csv("train.csv")[:300].write_csv("train.csv")
    assert "--members does not apply to pipcfr" in pipcfr(*TRAIN.split(), "--members", 2).stderr
    assert "members" not in pipcfr("inspect", "--json").stdout.split('"roles"')[0]


def test_a_treatment_with_one_value_is_refused(pipcfr):
    pl.read_csv("train.csv").filter(offer="no offer").write_csv("train.csv")
    assert re.search("'offer'.*'no offer'", pipcfr(*TRAIN.split(), status=2).stderr)


@pytest.mark.parametrize("command", ["predict new.csv", "inspect"])
@pytest.mark.parametrize("spoil", [lambda whole: whole[:-1], lambda whole: whole[:-5] + b"\1\2\3\4\5"])
def test_a_cut_or_altered_model_is_refused(pipcfr, command, spoil):
    Path("model.pipcfr").write_bytes(spoil(Path("model.pipcfr").read_bytes()))
    assert "is damaged" in pipcfr(*command.split(), status=2).stderr


def test_a_model_that_is_replaced_meanwhile_scores_as_it_was_when_opened(pipcfr, monkeypatch):
    expected = pipcfr("predict", "new.csv", "--out", "-").stdout

    def replace_the_model(*arguments):
        Path("model.pipcfr").write_text("half of another")
        return open_table(*arguments)

    monkeypatch.setattr("pipcfr_cli.api.row_by_row.open_table", replace_the_model)
    assert pipcfr("predict", "new.csv", "--out", "-").stdout == expected


def test_a_second_run_with_the_same_output_is_refused(pipcfr):
    refusals = []

    def start_another(stage, done, total):
        if not refusals:
            refusals.append(pipcfr(*TRAIN.split(), "--seed", 1, status=2).stderr)

    train(pl.read_csv("train.csv")[:300], "roles.yaml", "model.pipcfr", progress=start_another)
    assert "Another run is writing model.pipcfr" in refusals[0] and load("model.pipcfr").summary.rows == 300


@pytest.mark.parametrize("failing", ["pipcfr_cli.tables.writer._as_cells", "pipcfr_cli.report.render"])
def test_training_writes_all_its_outputs_or_none(pipcfr, tmp_path, monkeypatch, failing):
    pl.read_csv("train.csv")[:300].write_csv("train.csv")
    before = contents(tmp_path)
    monkeypatch.setattr(failing, Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert "No space" in pipcfr(*TRAIN.split(), "--scores", "truth.csv", "--report", "r.html", status=2).stderr
    Path("model.pipcfr.checkpoint").unlink(missing_ok=True)
    assert contents(tmp_path) == before


def test_quoted_patterns_are_not_expanded_on_windows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("age of the file").touch()
    words = ["init", "train.csv", "--treatment", "offer", "--outcome", "spend_60d", "--pre", "age*", "--out", "r"]
    monkeypatch.setattr("sys.argv", ["pipcfr", *words])
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    with pytest.raises(SystemExit, match="0"):
        run()
    assert "X:\n  numbers: 'age'" in capsys.readouterr().out


def test_running_out_of_device_memory_gives_advice(pipcfr, monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("pipcfr_cli.methods.fit", fail)
    assert "--batch-size" in pipcfr(*TRAIN.split(), status=2).stderr


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("--help", {"torch", "numpy", "polars", "pyarrow"}),  # --threads counts on none of these being loaded yet
        ("inspect", {"torch"}),
        (f"{TRAIN} --out absent/model", {"torch"}),
        ("predict roles.yaml", {"torch"}),
    ],
)
def test_slow_imports_wait_until_they_are_needed(start, command, absent):
    log = start(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()[1]
    imported = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
    assert "typer" in imported and not absent & imported


@pytest.mark.parametrize("command", [TRAIN, "predict new.csv --out truth.csv"])
def test_a_full_disk_leaves_earlier_files_whole_and_no_scratch(start, tmp_path, command):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    before = contents(tmp_path)
    process = start(*command.split(), "--scratch", ".", preexec_fn=fill_disk, env={"PYTHONDONTWRITEBYTECODE": "1"})
    complaint = process.communicate()[1]
    assert process.returncode == 2 and complaint.startswith("Error: Cannot") and "Traceback" not in complaint
    assert contents(tmp_path) == before and not any(path.is_dir() for path in tmp_path.iterdir())


@pytest.mark.parametrize("command", ["predict new.csv --out -", "inspect", "inspect --json"])
def test_a_closed_pipe_gives_one_line(start, command):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*command.split(), stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == "Error: Standard output was closed before everything was written.\n"
    assert process.returncode == 2


def test_progress_in_a_log_shows_the_time_left_ever_less_often(monkeypatch, capsys):
    from pipcfr_cli.cli import console

    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(console, "time", clock)
    with console.showing_progress() as progress:
        for second in range(1, 3601):
            clock.monotonic = partial(int, second)
            progress(*(("Learning", 0, None) if second < 20 else ("Training [red]", second, 3600)))
    shown = capsys.readouterr()
    first, *others = shown.err.splitlines()
    assert first == "Learning" and 5 < len(others) < 15 and not shown.out
    assert re.fullmatch(r"Training \[red\]: \d+%, at most \d+ s left", others[-1])
