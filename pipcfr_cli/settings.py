"""The catalogue of methods, and the settings that decide what a run learns."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

FOLDS = 5

Method = Literal[
    "pipcfr",
    "pipcfr-paper",
    "tarnet",
    "cfrnet",
    "drcfr",
    "escfr",
    "dragonnet",
    "pairnet",
    "pairnet-s",
    "perfect-match",
    "perfect-match-s",
    "x-learner",
    "r-learner",
    "dr-learner",
    "causal-forest",
]
Teacher = Literal["cfrnet", "drcfr", "dragonnet", "escfr"]
Ipm = Literal["mmd", "wasserstein"]


class Settings(BaseModel):
    """A setting left as None takes the method's own value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: Method = "pipcfr"
    seed: int = Field(0, ge=0, lt=2**32)
    epochs: int | None = Field(None, ge=1)
    patience: int | None = Field(None, ge=0)
    members: int | None = Field(None, ge=1, le=100)
    batch_size: int | None = Field(None, ge=2)
    teacher: Teacher | None = None
    ipm: Ipm | None = None
    kl_weight: float | None = Field(None, ge=0)
