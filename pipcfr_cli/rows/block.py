"""A block of encoded rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Rows:
    """The fields of `Encoded` as tensors, and each row's fold. A cluster is never split between folds."""

    x: Tensor
    s: Tensor
    arm: Tensor
    y: Tensor
    observed: Tensor
    weight: Tensor
    propensity: Tensor
    cluster: Tensor
    position: Tensor
    extra: Tensor
    groups: Tensor
    fold: Tensor

    def __len__(self) -> int:
        return len(self.arm)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        return self.apply(lambda field: field[index])

    def apply(self, change: Callable[[Tensor], Tensor]) -> "Rows":
        return Rows(**{name: change(field) for name, field in vars(self).items()})

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return Rows(**{name: torch.cat([getattr(part, name) for part in parts]) for name in vars(parts[0])})
