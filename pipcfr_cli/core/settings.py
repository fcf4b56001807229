"""The catalogue of methods, and the settings that decide what a run learns."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.extras import require_extra

FOLDS = 5  # of cross-fitting: each fit sees four fifths of the rows

Backbone = Literal["cfrnet", "drcfr", "dragonnet", "escfr"]
Ipm = Literal["mmd", "wasserstein"]

LOOP = ("epochs", "patience", "batch_size")
NETWORK = (*LOOP, "members")


@dataclass(frozen=True)
class Entry:
    module: str  # in methods/
    takes: tuple[str, ...] = ()  # its settings, besides the seed
    uses_s: bool = False
    uses_propensity: bool = False  # where it is known; if not, rows are weighed by it
    on_nuisance: bool = False  # whether its `fit` takes the nuisance models, and not the job
    extra: str | None = None
    saves: bool = True


CATALOGUE: dict[str, Entry] = {
    "pipcfr": Entry("default.fitting", LOOP, uses_s=True, on_nuisance=True),
    "pipcfr-paper": Entry("neural.paper", (*NETWORK, "teacher", "ipm", "kl_weight"), uses_s=True),
    "tarnet": Entry("neural.backbones", NETWORK),
    "cfrnet": Entry("neural.backbones", (*NETWORK, "ipm")),
    "drcfr": Entry("neural.backbones", (*NETWORK, "ipm")),
    "escfr": Entry("neural.backbones", NETWORK),
    "dragonnet": Entry("neural.backbones", NETWORK),
    "pairnet": Entry("neural.matching", NETWORK),
    "pairnet-s": Entry("neural.matching", NETWORK, uses_s=True),
    "perfect-match": Entry("neural.matching", NETWORK),
    "perfect-match-s": Entry("neural.matching", NETWORK, uses_s=True),
    "x-learner": Entry("trees.learners", extra="trees"),
    "r-learner": Entry("trees.learners", uses_propensity=True, extra="trees"),
    "dr-learner": Entry("trees.learners", uses_propensity=True, extra="trees"),
    "causal-forest": Entry("trees.forest", uses_propensity=True, extra="forest", saves=False),
}


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def check_installed(method: str) -> None:
    if method not in CATALOGUE:
        raise InputError(f"--method cannot be {method!r}. Choose one of: {', '.join(CATALOGUE)}.")
    if extra := CATALOGUE[method].extra:
        require_extra(extra, f"The method {method}")


class Settings(BaseModel):
    """A setting left as None takes the method's own value. One that the method does not take is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str = "pipcfr"
    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: int | None = Field(default=None, ge=1)
    patience: int | None = Field(default=None, ge=0)
    members: int | None = Field(default=None, ge=1, le=100)
    batch_size: int | None = Field(default=None, ge=2)
    teacher: Backbone | None = None
    ipm: Ipm | None = None
    kl_weight: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _refuse_what_does_not_apply(self) -> Self:
        if self.method not in CATALOGUE:  # a model scores whatever method made it
            return self
        for name in self.model_dump(exclude={"method", "seed"}, exclude_none=True):
            if name not in CATALOGUE[self.method].takes:
                takers = ", ".join(method for method, entry in CATALOGUE.items() if name in entry.takes)
                raise InputError(
                    f"{flag_of(name)} does not apply to the method {self.method}. "
                    f"Leave it out, or choose one of: {takers}."
                )
        if self.ipm and self.teacher and "ipm" not in CATALOGUE[self.teacher].takes:
            raise InputError(
                f"--ipm does not apply to the teacher {self.teacher}. Leave it out, or use cfrnet or drcfr."
            )
        return self
