"""Layers. Inputs are [rows, width] when all members share them, else [members, rows, width].

Inside, and in the memory of what they return, rows are the last axis. Neither towers nor a weight's gradient
then need a transposing copy.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-gain, gain) / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(members, outputs, 1))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """[members, rows, outputs]. When `frozen`, gradients pass through to `x` and leave the layer alone."""
        return self.rows_last(x.to(self.weight.dtype).mT, frozen).mT

    def rows_last(self, x: Tensor, frozen: bool) -> Tensor:
        weight, bias = (self.weight.detach(), self.bias.detach()) if frozen else (self.weight, self.bias)
        if x.dim() == 3:
            return torch.baddbmm(bias, weight, x)
        return torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), x).unflatten(0, weight.shape[:2])


class Mlp(nn.Module):
    """Linear layers of the given widths, input first, with an activation between them.

    Each member has `towers` such networks on the same input; their outputs come side by side.
    `gains` scale the starting weights of the first layer and of the rest.
    """

    def __init__(
        self,
        members: int,
        widths: Sequence[int],
        towers: int = 1,
        gains: tuple[float, float] = (1, 1),
        activation: Callable[..., Tensor] = functional.elu,
    ) -> None:
        super().__init__()
        self.towers, self.activation = towers, activation
        self.first = Linear(members, widths[0], towers * widths[1], gains[0])
        self.rest = nn.ModuleList(Linear(members * towers, *pair, gains[1]) for pair in pairwise(widths[1:]))

    def forward(self, x: Tensor) -> Tensor:
        """[members, rows, towers * last width]"""
        return self.after_first(self.first(x))

    def after_first(self, first: Tensor, frozen: bool = False) -> Tensor:
        hidden = first.mT
        if self.towers > 1:
            hidden = hidden.unflatten(1, (self.towers, -1)).flatten(0, 1)
        for depth, layer in enumerate(self.rest):
            hidden = cast(Linear, layer).rows_last(self.activation(hidden, inplace=depth > 0), frozen)
        if self.towers > 1:
            hidden = hidden.unflatten(0, (-1, self.towers)).flatten(1, 2)
        return hidden.mT


def side_by_side(first: Tensor, second: Tensor) -> Tensor:
    """Two layers' outputs as one input."""
    return torch.cat([first.mT, second.mT], 1).mT
