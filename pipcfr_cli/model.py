"""A trained model and its file. It holds what scoring needs, and nothing of S and no rows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from pipcfr_cli import __version__
from pipcfr_cli.encoding import Study
from pipcfr_cli.errors import InputError
from pipcfr_cli.evaluation.footprint import Footprint
from pipcfr_cli.evaluation.result import Evaluation
from pipcfr_cli.files import Opener, write_whole
from pipcfr_cli.remarks import without_details
from pipcfr_cli.settings import Settings
from pipcfr_cli.tensorfile import Format

if TYPE_CHECKING:
    import torch

    from pipcfr_cli.training.checkpoint import State

FORMAT = Format("model", version=2, remedy="Check the path, or make the model again with `pipcfr train`.")

Location = str | os.PathLike[str]


class Card(BaseModel):
    """Everything in a model file but its tensors."""

    version: str = __version__  # of the package that trained it
    format: int = 1  # of the file; that one did not state it here
    settings: Settings
    study: Study  # the roles, the arms, Y's unit and the encoder of X
    summary: Evaluation
    footprint: Footprint | None = None
    showing_missing: list[str] | None = None  # the columns of S that showed who lacked an outcome, if that is known


@dataclass(repr=False)
class Model:
    card: Card
    tensors: Mapping[str, torch.Tensor]  # on the CPU, each named "part/name"
    path: Path | None = None  # the file that it was read from

    @classmethod
    def of(cls, card: Card, **parts: State) -> Model:
        return cls(card, {f"{part}/{name}": state[name].cpu() for part, state in parts.items() for name in state})

    @property
    def summary(self) -> Evaluation:
        """What training found, from rows that each fold did not see."""
        return self.card.summary

    def part(self, part: str, device: torch.device) -> State:
        named = ((key.split("/", 1), tensor) for key, tensor in self.tensors.items())
        return {name: tensor.to(device) for (owner, name), tensor in named if owner == part}

    def save(self, path: Location, opener: Opener = write_whole) -> None:
        header = self.card.model_dump(mode="json")
        for part in ("study", "summary"):
            header[part]["warnings"] = without_details(header[part]["warnings"])
        FORMAT.write(Path(path), header, self.tensors, opener)

    def __repr__(self) -> str:
        roles = self.card.study.roles
        return f"<{self.card.settings.method} model of the effect of {roles.T!r} on {roles.Y!r}>"


def load(model: Model | Location) -> Model:
    """The model in a file, whatever device trained it."""
    if isinstance(model, Model):
        return model
    path = Path(model)
    if not path.is_file():
        raise InputError(f"There is no model file {model}. {FORMAT.remedy}")
    header, tensors = FORMAT.read(path)
    try:
        return Model(Card.model_validate(header), tensors, path)
    except ValidationError as error:
        raise from_another_version(path) from error


def from_another_version(path: Path | None) -> InputError:
    return InputError(f"{path} was written by another version of pipcfr. {FORMAT.remedy}")
