"""A trained model and its file, which docs/model-file.md describes. It holds nothing of S and no rows."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from pipcfr_cli import __version__
from pipcfr_cli.core import without_details
from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.files import Opener, write_whole
from pipcfr_cli.core.settings import Settings
from pipcfr_cli.core.tensorfile import Contents, Format
from pipcfr_cli.encoding import Outline
from pipcfr_cli.model.footprint import Footprint
from pipcfr_cli.model.program import Program, Step
from pipcfr_cli.stats.curves import DoseCurve
from pipcfr_cli.stats.results import Evaluation

FORMAT = Format("model", version=2, remedy="Check the path, or make the model again with `pipcfr train`.")

Location = str | os.PathLike[str]


class Card(BaseModel):
    """Everything in a model but its program."""

    model_config = ConfigDict(extra="forbid")

    version: str = __version__  # of the package that trained it
    settings: Settings
    study: Outline
    summary: Evaluation
    curve: DoseCurve | None = None
    footprint: Footprint | None = None
    content: str | None = None  # a hash of the training table, which format 1 had in place of a footprint
    showing_missing: list[str] | None = None  # the columns of S that showed who lacked an outcome, if that is known


class Listing(BaseModel):
    """A program as the file holds it. Each constant is the tensor that is named after its step."""

    model_config = ConfigDict(extra="forbid")

    steps: list[Step]
    outputs: dict[str, int]


@dataclass(repr=False)
class Model:
    card: Card
    program: Program
    format: int = FORMAT.version  # of the file that it was read from

    @property
    def summary(self) -> Evaluation:
        """What training found, from rows that each fold did not see."""
        return self.card.summary

    def save(self, path: Location, opener: Opener = write_whole) -> None:
        header, program = self.card.model_dump(mode="json"), self.program
        header["summary"]["warnings"] = without_details(self.summary.warnings)
        listing = Listing(steps=program.steps, outputs=dict(program.outputs)).model_dump(exclude_defaults=True)
        constants = {str(number): constant for number, constant in program.constants.items()}
        FORMAT.write(Path(path), header | {"program": listing}, constants, opener)

    def __repr__(self) -> str:
        roles = self.card.study.roles
        return f"<{self.card.settings.method} model of the effect of {roles.T!r} on {roles.Y!r}>"

    def _repr_html_(self) -> str | None:
        roles = self.card.study.roles
        return self.summary._repr_html_(f"The effect of {roles.T} on {roles.Y}")


def load(model: Model | Location) -> Model:
    """The model in a file, whatever device trained it."""
    if isinstance(model, Model):
        return model
    if not Path(model).is_file():
        raise InputError(f"There is no model file {model}. {FORMAT.remedy}")
    contents = FORMAT.read(Path(model))
    try:
        return _checked(_migrated(contents) if contents.version == 1 else _parsed(contents))
    except ValidationError as error:
        problem = f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
    except (ValueError, LookupError, TypeError) as error:
        problem = str(error)
    raise InputError(f"{model} does not fit model format {contents.version} ({problem}). {FORMAT.remedy}")


def _parsed(contents: Contents) -> Model:
    header = dict(contents.header)
    listing, card = Listing.model_validate(header.pop("program", {})), Card.model_validate(header)
    constants = {int(name): tensor for name, tensor in contents.tensors.items()}
    return Model(card, Program(card.study.x.width, listing.steps, constants, listing.outputs))


def _migrated(contents: Contents) -> Model:
    from pipcfr_cli.model.format1 import migrate_card, migrate_program

    card = Card.model_validate(migrate_card(contents.header))
    return Model(card, migrate_program(contents.tensors, card.study.x.width, len(card.study.arms)), format=1)


def _checked(model: Model) -> Model:
    program, arms = model.program, len(model.card.study.arms)
    sizes = {"outcomes": arms, "propensities": arms, "errors": arms - 1, "uptake": 1}
    for name in {"outcomes", "propensities", *program.outputs}:
        if program.size(name) != sizes.get(name):
            raise ValueError(f"the output {name!r} does not match the arms")
    if not all(np.isfinite(found).all() for found in program(np.zeros((program.width, 1), np.float32)).values()):
        raise ValueError("its program gives no number for a typical row")
    return model
