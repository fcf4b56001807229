"""What every method gives back. Outcomes and effects here are in the standardised unit of Y."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel
from torch import Tensor

from pipcfr_cli.engine import Prediction, Rows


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
    predict: Callable[[Tensor], Prediction]  # from X [rows, width] alone; it is traced, and that is what is saved
    held_out: Callable[[Rows], Prediction]  # from members that left the row's fold out; NaN where none did
    curves: dict[str, list[float]] = field(default_factory=dict)  # held-out losses by epoch
    contribution: Contribution | None = None
    notes: list[str] = field(default_factory=list)  # plain sentences for the user
    impute: Callable[[Rows], Tensor] | None = None  # [rows, arms] from X and S, if the method has a teacher
    averages: list[float] | None = None  # of each arm's effects, if the method centres them on its best estimate
