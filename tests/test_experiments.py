"""`benchmark` and `compare`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import InputError, methods
from pipcfr_cli.core.settings import CATALOGUE, Settings
from pipcfr_cli.research.compare import compare
from pipcfr_cli.research.plans import EXPERIMENTS, REGRESSIONS
from pipcfr_cli.research.simulate.example import THROUGH_S

SMALL = ["--rows", 100, "--epochs", 1, "--runs", 2]


def figures(result):
    return {(figure["row"], figure["measure"]): figure for figure in json.loads(result.stdout)["figures"]}


def test_example_1_gives_the_papers_three_results(pipcfr):
    found = figures(pipcfr("benchmark", "example", "--runs", 2, "--json"))
    luck = EXPERIMENTS["example"].cells[0].design["noise"]
    for row, bias, variance in zip(REGRESSIONS, (0, THROUGH_S, 0), (luck**2 + 1, 1, 1), strict=True):
        assert found[row, "bias"]["mean"] == pytest.approx(bias, abs=0.15)
        assert found[row, "variance"]["mean"] == pytest.approx(variance, rel=0.1)
    assert found["pipcfr", "pehe_out"]["mean"] < 0.3
    assert Path("benchmark/example.png").read_bytes().startswith(b"\x89PNG")


def test_every_experiment_is_well_formed_and_has_the_default():
    for experiment in EXPERIMENTS.values():
        for cell in experiment.cells:
            assert cell.method in REGRESSIONS or Settings(method=cell.method, **cell.settings)
        assert len({(cell.row, cell.column) for cell in experiment.cells}) == len(experiment.cells)
        assert "pipcfr" in {cell.method for cell in experiment.cells}
    assert {cell.method for cell in EXPERIMENTS["baselines"].cells} == set(CATALOGUE)


def test_a_lone_network_has_the_papers_split(pipcfr, monkeypatch):
    folds, fit = [], methods.fit

    def counting(job):
        folds.append(job.store.sample(1000).fold.bincount().tolist())
        return fit(job)

    monkeypatch.setattr(methods, "fit", counting)
    for members in (1, 5):
        pipcfr(
            "benchmark",
            "length",
            "--method",
            "dragonnet",
            "--rows",
            100,
            "--runs",
            1,
            "--epochs",
            1,
            "--members",
            members,
        )
    assert (folds[0], folds[-1]) == ([20] * 4, [16] * 5)


def test_a_benchmark_resumes_and_merges(pipcfr):
    command = ["benchmark", "example", "--method", "least squares on X, T", "--rows", 100, "--json"]
    whole = figures(pipcfr(*command, "--runs", 3))
    first, second, third = Path("benchmark/results.jsonl").read_text().splitlines(keepends=True)
    Path("benchmark/elsewhere.jsonl").write_text(first)
    Path("benchmark/results.jsonl").write_text(second + third[:30])

    assert figures(pipcfr(*command, "--runs", 3)) == whole
    seeds = [line[:30] == third[:30] for line in Path("benchmark/results.jsonl").read_text().splitlines()]
    assert seeds == [False, True, True]  # the cut run alone was made again
    errors = [json.loads(line)["measures"]["pehe_out"] for line in (first, second, third)]
    figure = whole["least squares on X, T", "pehe_out"]
    assert (figure["mean"], figure["error"]) == pytest.approx((np.mean(errors), np.std(errors, ddof=1) / np.sqrt(3)))


def test_a_sweep_in_several_processes(start, tmp_path):
    process = start("benchmark", "kl-weight", *SMALL, "--method", "pipcfr-paper", "--jobs", 2)
    printed, complaint = process.communicate()
    assert process.returncode == 0 and "Warning" not in complaint, complaint
    assert printed.count("±") == 6 + 1 and (tmp_path / "benchmark/kl-weight.png").exists()
    assert len((tmp_path / "benchmark/results.jsonl").read_text().splitlines()) == 12


def study(rows, varies):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, rows))
    t = rng.integers(2, size=rows)
    return pl.DataFrame({"a": a, "b": b, "t": t, "y": b + t * (1 + varies * a) + noise})


ROLES = {"X": ["a", "b"], "T": "t", "Y": "y"}


def test_compare_tells_a_good_method_from_an_untrained_one(pipcfr):
    study(2000, varies=2).write_csv("study.csv")
    Path("roles.yaml").write_text(json.dumps(ROLES))
    flags = ["--method", "tarnet", "--method", "pipcfr", "--epochs", 1, "--members", 1, "--matched", "knn"]
    best, worst = json.loads(pipcfr("compare", "study.csv", "--schema", "roles.yaml", *flags, "--json").stdout)[
        "methods"
    ]
    assert best["method"] == "pipcfr" and not worst["within_noise"]
    assert best["error_saved"]["low"] < 4 < best["error_saved"]["high"]  # the variance of the true effect
    assert best["pehe_out"] < worst["pehe_out"] and best["pehe_in"] < worst["pehe_in"]


def test_compare_holds_rows_out_and_says_when_a_lead_is_noise(monkeypatch):
    fit, seen = methods.fit, []
    monkeypatch.setattr(methods, "fit", lambda job: seen.append(len(job.store.sample(10**6))) or fit(job))
    result = compare(study(1000, varies=0), ROLES, ["pipcfr", "tarnet"], members=1)
    assert seen == [800, 800] and result.held_out_rows == 200
    assert "within noise" in " ".join(result.conclusions())


def test_compare_refuses_a_table_too_small_to_split():
    with pytest.raises(InputError, match="too small to compare"):
        compare(study(30, varies=0), ROLES, ["pipcfr"])
