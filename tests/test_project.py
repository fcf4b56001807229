"""The project's own rules: imports point one way, and the docs follow the commands."""

import ast
import re
import shlex
from pathlib import Path

import duckdb
import pytest
import typer

from pipcfr_cli.cli import app

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "pipcfr_cli"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands

LAYERS = (
    "core tables encoding stats model engine regression nuisance questions methods evaluation report api research cli"
)
HEIGHTS = {name: height for height, name in enumerate([*LAYERS.split(), "__main__"])}


def imported_parts(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pipcfr_cli."):
            yield node.module.split(".")[1]
        elif isinstance(node, ast.ImportFrom) and node.module == "pipcfr_cli":
            yield from (alias.name for alias in node.names if alias.name in HEIGHTS)


def test_imports_point_one_way_and_only_the_command_line_prints():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part, tree = path.relative_to(PACKAGE).parts[0].removesuffix(".py"), ast.parse(path.read_text("utf-8"))
        assert not [other for other in imported_parts(tree) if HEIGHTS[other] > HEIGHTS[part]], path
        assert part == "cli" or "print" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}, path


def flags_of(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}


def test_every_command_and_flag_is_documented():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    assert set(re.findall(r"^## (\w+)$", page, re.MULTILINE)) >= set(COMMANDS)
    flags = set().union(*map(flags_of, COMMANDS.values()))
    assert set(re.findall(r"`(--[a-z-]+)", page)) - {"--help", "--version"} == flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_in_the_docs_exist(page):
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for line in re.findall(r"^(?:\$ )?pipcfr ([a-z].*)$", "".join(text.split("```")[1::2]).replace("\\\n", ""), re.M):
        name, *words = shlex.split(line, comments=True)
        assert {word for word in words if word.startswith("--")} <= flags_of(COMMANDS[name]), line


def test_the_python_examples_run(tmp_path, monkeypatch, sample_data):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(sample_data)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)), names)
    assert len(names["predictions"]) == 1000


@pytest.mark.parametrize("page", ["history", "dose", "uptake", "event"])
def test_a_questions_worked_example_runs(pipcfr, page):
    (example,) = re.findall(r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.DOTALL)
    said = "".join(pipcfr(*shlex.split(line)[1:]).stdout for line in example.splitlines())
    assert "Recommended: " in said
    assert all(int(share) >= 85 for share in re.findall(r"hold the truth for (\d+)", said))
    if page == "history":
        assert "Until the outcomes have arrived" in pipcfr("rules", "waiting/train.csv", status=2).stderr
        first = Path("waiting/new.csv").read_text("utf-8").splitlines()[1].partition(",")[0]
        assert "passes through S" in pipcfr("explain", "waiting/new.csv", "--id", first).stdout


def test_the_guide_runs_from_the_export_to_a_rule(pipcfr, tmp_path, sample_data):
    (tmp_path / "sample_data").symlink_to(sample_data)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guide.md").read_text("utf-8"), re.DOTALL)
    shown = {}
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        _, name, *words = shlex.split(line.partition(" > ")[0])
        shown[name] = pipcfr(name, *words).stdout
    assert shown["train"].startswith("Target") and "spends 300" in shown["predict"]
    arms = duckdb.sql(f"SELECT DISTINCT {shown['rules']} FROM 'sample_data/new.csv'").fetchall()
    assert sorted(arms) == [("coupon",), ("no offer",)]
    (scoring,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)
    exec(scoring, names := {})
    assert names["ite"].shape == (2,)
