"""What a method predicts of rows, in the standardised unit of Y."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.engine.store import as_array
from pipcfr_cli.model.program import Program


@dataclass
class Prediction:
    outcomes: Tensor  # [rows, arms], the control first; not yet held to Y's range
    errors: Tensor | None = None  # [rows, arms - 1], the standard error of each effect, if the method has one
    uptake: Tensor | None = None  # [rows, 1] how much an offer raises uptake, where that is the question

    @property
    def effects(self) -> Tensor:
        return self.outcomes[:, 1:] - self.outcomes[:, :1]

    def outputs(self) -> dict[str, Tensor]:
        """As a program gives them."""
        return {name: values.T for name, values in vars(self).items() if values is not None}


def predictor_of(program: Program) -> Callable[[Tensor], Prediction]:
    """A saved model as a method's `predict`."""
    program = program.only(program.outputs.keys() - {"propensities", "errors"})

    def predict(x: Tensor) -> Prediction:
        outputs = program(as_array(x).T, x.device if x.is_cuda else None)
        return Prediction(**{name: torch.from_numpy(values.T) for name, values in outputs.items()})

    return predict
