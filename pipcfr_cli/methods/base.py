"""What every method gives back. Outcomes and effects here are in the standardised unit of Y."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import BaseModel
from torch import Tensor

from pipcfr_cli.rows import Rows
from pipcfr_cli.training.checkpoint import State


@dataclass
class Prediction:
    outcomes: Tensor  # [rows, arms], the control first; not yet held to Y's range
    errors: Tensor | None = None  # [rows, arms - 1], the standard error of each effect, if the method has one

    @property
    def effects(self) -> Tensor:
        return self.outcomes[:, 1:] - self.outcomes[:, :1]


class Estimator(Protocol):
    """The part of a method that is saved. It sees X alone."""

    def predict(self, x: Tensor) -> Prediction: ...

    def state(self) -> State: ...


class Response(BaseModel):
    """A direction of S that the treatment moves by an amount that depends on X."""

    columns: list[int]  # the encoded S columns most like it, strongest first
    weights: list[float]  # for each arm but the control, the effect on Y of a response of typical size


class Contribution(BaseModel):
    """What S did for the default estimator."""

    narrowing: float = 0.0  # the share by which the row intervals are narrower than without S
    noise_removed: float  # share of the variance that X and T leave unexplained
    responses: list[Response]
    put_back: list[float]  # for each arm but the control, the root mean square of the effect added back


@dataclass
class Fit:
    estimator: Estimator
    held_out: Callable[[Rows], Prediction]  # from members that left the row's fold out; NaN where none did
    curves: dict[str, list[float]] = field(default_factory=dict)  # held-out losses by epoch
    contribution: Contribution | None = None
    notes: list[str] = field(default_factory=list)  # plain sentences for the user
    averages: list[float] | None = None  # of each arm's effects, if the method centres them on its best estimate
