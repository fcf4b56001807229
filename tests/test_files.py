import errno
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.files import check_outputs, scratch, write_whole

FULL = OSError(errno.ENOSPC, "No space left on device")


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    with pytest.raises(InputError, match="No space left"), write_whole(path) as file:
        file.write(b"half")
        raise FULL
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_a_written_file_has_normal_permissions_or_keeps_its_own(tmp_path):
    path, plain = tmp_path / "out", tmp_path / "plain"
    plain.touch()
    with write_whole(path) as file:
        file.write(b"one")
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    with write_whole(path) as file:
        file.write(b"two")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("two", 0o600)


def test_writing_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with write_whole(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["data.csv"], "is an input"),
        (["soft.csv"], "is an input"),
        (["hard.csv"], "is an input"),
        (["parts/../data.csv"], "is an input"),
        (["parts/predictions.parquet"], "input folder"),
        (["same", "./same"], "Two outputs"),
        (["absent/out.csv"], "existing, writable folder"),
        (["data.csv/out"], "existing, writable folder"),
        (["other"], "is a folder"),
        (["x" * 300], "Cannot write"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").touch()
    Path("parts").mkdir()
    Path("other").mkdir()
    Path("soft.csv").symlink_to("data.csv")
    Path("hard.csv").hardlink_to("data.csv")
    inputs = [Path("data.csv"), Path("parts")]
    check_outputs([Path("model.pipcfr"), None], inputs)
    with pytest.raises(InputError, match=message):
        check_outputs(map(Path, outputs), inputs)


def test_scratch_checks_its_room_and_cleans_up(tmp_path):
    with pytest.raises(InputError, match="--scratch"), scratch(tmp_path, 10**18):
        pass
    with pytest.raises(InputError, match="--scratch"), scratch(tmp_path / "absent", 1):
        pass
    with pytest.raises(InputError, match="No space left"), scratch(tmp_path, 1) as folder:
        (folder / "block").write_text("rows")
        raise FULL
    assert not list(tmp_path.iterdir())


def test_another_machine_s_scratch_is_left_alone(tmp_path, monkeypatch):
    with scratch(tmp_path, 1) as live:
        (live / "lock").unlink()  # as on a disk whose locks do not reach other machines
        monkeypatch.setattr("platform.node", lambda: "another")
        with scratch(tmp_path, 1):
            assert live.exists()


def test_a_disk_without_locks_can_be_used_and_nothing_on_it_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    with scratch(tmp_path, 1) as live, scratch(tmp_path, 1), write_whole(tmp_path / "out") as file:
        file.write(b"whole")
        assert live.exists()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_what_a_killed_run_left_is_cleared_and_what_a_live_one_uses_is_not(tmp_path):
    killed = """
import os, pathlib, signal, sys
from pipcfr_cli.core.files import scratch, write_whole
here = pathlib.Path(sys.argv[1])
with scratch(here, 1), write_whole(here / "out") as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    with scratch(tmp_path, 1) as live:
        assert subprocess.run([sys.executable, "-c", killed, tmp_path]).returncode == -signal.SIGKILL
        assert len(list(tmp_path.iterdir())) == 4
        with scratch(tmp_path, 1), write_whole(tmp_path / "out") as file:
            file.write(b"whole")
        assert set(tmp_path.iterdir()) == {live, tmp_path / "out"}
