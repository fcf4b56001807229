import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

# Set before torch or polars load, and passed on to the processes that tests start.
os.environ["OMP_NUM_THREADS"] = "1"

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets that may lie beside the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public data sets in ../shared")
    return folder


@pytest.fixture(scope="session")
def sample_data():
    return ROOT / "sample_data"


@pytest.fixture
def pipcfr(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder, and checks its exit status."""
    from typer.testing import CliRunner

    from pipcfr_cli.cli import app

    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def sample_model(sample_data, tmp_path_factory):
    """The file of the default model of the sample campaign."""
    from pipcfr_cli import train

    path = tmp_path_factory.mktemp("sample") / "model.pipcfr"
    train(sample_data / "train.csv", sample_data / "roles.yaml", path)
    return path


@pytest.fixture
def start(tmp_path):
    """Starts the installed command, or another of this environment, as a process of its own."""
    started = []

    def run(*words, program="pipcfr", **options):
        folder = sysconfig.get_path("scripts")
        environment = os.environ | {"PATH": folder + os.pathsep + os.environ["PATH"]} | options.pop("env", {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path} | options
        started.append(subprocess.Popen([Path(folder, program), *map(str, words)], env=environment, **options))
        return started[-1]

    yield run
    for process in started:
        process.terminate()
        process.wait()
