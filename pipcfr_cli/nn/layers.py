"""Layers. Inputs are [rows, width] when all members share them, else [members, rows, width]."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-gain, gain) / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """[members, rows, outputs]. When `frozen`, gradients pass through to `x` and leave the layer alone."""
        weight, bias = (self.weight.detach(), self.bias.detach()) if frozen else (self.weight, self.bias)
        x = x.to(weight.dtype)
        if x.dim() == 3:
            return torch.baddbmm(bias, x, weight.mT)
        side_by_side = functional.linear(x, weight.flatten(0, 1), bias.flatten())
        return side_by_side.unflatten(1, weight.shape[:2]).transpose(0, 1)


class Mlp(nn.Module):
    """Linear layers of the given widths, input first, with ELU between them.

    Each member has `towers` such networks on the same input; their outputs come side by side.
    `gains` scale the starting weights of the first layer and of the rest.
    """

    def __init__(
        self, members: int, widths: Sequence[int], towers: int = 1, gains: tuple[float, float] = (1, 1)
    ) -> None:
        super().__init__()
        self.towers = towers
        self.first = Linear(members, widths[0], towers * widths[1], gains[0])
        self.rest = nn.ModuleList(Linear(members * towers, *pair, gains[1]) for pair in pairwise(widths[1:]))

    def forward(self, x: Tensor) -> Tensor:
        """[members, rows, towers * last width]"""
        return self.after_first(self.first(x))

    def after_first(self, hidden: Tensor, frozen: bool = False) -> Tensor:
        if self.towers > 1:
            hidden = hidden.unflatten(2, (self.towers, -1)).transpose(1, 2).flatten(0, 1)
        for layer in self.rest:
            hidden = layer(functional.elu(hidden), frozen)
        if self.towers > 1:
            hidden = hidden.unflatten(0, (-1, self.towers)).transpose(1, 2).flatten(2)
        return hidden
