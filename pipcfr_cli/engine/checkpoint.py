"""Checkpoints: the tensors of each stage of a run, kept so that a broken run can carry on."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pipcfr_cli.core import with_detail
from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.processes import ALONE, Processes
from pipcfr_cli.core.tensorfile import Contents, Format

State = dict[str, Tensor]

FORMAT = Format("checkpoint", version=2, remedy="Run without --resume to start afresh.")
SECONDS_APART = 2.0  # the least time between two writes
TIME_SHARE = 0.02  # of a run, at most, goes to writing


class Checkpoint:
    """Holds each stage's last state, and writes them to one file now and then. Without a path it keeps nothing.

    As a context manager it writes what it holds if the run is interrupted or crashes, and removes the file on success.
    """

    def __init__(
        self,
        path: Path | None = None,
        run: dict[str, Any] | None = None,
        team: Processes = ALONE,
        resume: bool = False,
    ) -> None:
        """`run` says what data and settings it has. A checkpoint of the same run is always carried on from.

        With `resume`, any other is refused; without, it is set aside for its own run to find.
        """
        self.path, self._leads = path, team.leads
        self._header = (run or {}) | {"processes": team.size}
        self._stages: dict[str, State] = {}
        self._due = time.monotonic() + SECONDS_APART
        self.warnings: list[str] = []
        if path:
            with team.together():
                found = self._find(path, resume) if self._leads else {}
                self._stages = team.gather(found)[0]  # other machines may not see the file

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.remove()
        elif self._stages and not issubclass(kind, (InputError, OSError)):
            self.write()

    def load(self, stage: str) -> State | None:
        """What was last saved for this stage, on the CPU."""
        state = self._stages.get(stage)
        return state and {name: tensor.cpu() for name, tensor in state.items()}

    def save(self, stage: str, state: State) -> None:
        """Every process calls this at the same points with the same state; the leader writes."""
        if self.path:
            self._stages[stage] = {name: tensor.detach().clone() for name, tensor in state.items()}
            if time.monotonic() >= self._due:
                self.write()

    def write(self) -> None:
        start = time.monotonic()
        if self.path and self._leads:
            flat = {
                f"{stage}|{name}": state[name].cpu().numpy() for stage, state in self._stages.items() for name in state
            }
            FORMAT.write(self.path, self._header, flat)
        self._due = start + max(SECONDS_APART, (time.monotonic() - start) / TIME_SHARE)

    def remove(self) -> None:
        if self.path and self._leads:
            self.path.unlink(missing_ok=True)

    def _find(self, path: Path, resume: bool) -> dict[str, State]:
        """This run's stages."""
        own = _aside(path, self._header)
        try:
            if path.exists() and (header := _header(FORMAT.read(path))) != self._header:
                if resume and not own.exists():
                    raise InputError(
                        f"{path} is from a run with other data, roles or settings, or another number of processes. "
                        f"Repeat that run's command with --resume, or run without --resume to start afresh."
                    )
                kept = path.replace(_aside(path, header))
                warning = "The checkpoint of another run was set aside. That run's own command will carry on from it."
                self.warnings.append(with_detail(warning, f"If it is not needed, delete {kept}."))
            if own.exists():
                own.replace(path)
            flat = FORMAT.read(path).tensors if path.exists() else {}
        except InputError:
            if resume:
                raise
            return {}  # it is damaged, and so holds no work
        stages: dict[str, State] = {}
        for key in flat:
            stage, _, name = key.rpartition("|")
            stages.setdefault(stage, {})[name] = torch.from_numpy(flat[key])
        return stages


def _header(contents: Contents) -> dict[str, Any]:
    """Format 1 had the data and every setting, given or not, in one string."""
    if contents.version > 1:
        return contents.header
    data, settings = contents.header["fingerprint"].split(" ", 1)
    given = {name: value for name, value in json.loads(settings).items() if value is not None}
    return {"data": data, "settings": given, "processes": contents.header["processes"]}


def _aside(path: Path, header: dict) -> Path:
    tag = hashlib.sha256(json.dumps(header, sort_keys=True).encode()).hexdigest()[:8]
    return path.with_suffix(f".{tag}{path.suffix}")
