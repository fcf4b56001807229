"""Factors: the few directions along which many columns move together, and smooth functions of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

MOST_FACTORS = 24
JOINT_FACTORS = 10
import os, json
K = json.loads(os.environ.get("KNOBS", "{}"))
UNITS = K.get("units", 128)


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The leading variances and axes [axes, columns] of `centred` [columns, rows]; linear in both."""
    if len(centred) > max(400, most + 16):
        axes = torch.randn(most + 16, len(centred), generator=torch.Generator().manual_seed(0)).to(centred)
        for _ in range(4):
            axes = torch.linalg.qr(centred @ (axes @ centred).T).Q.T
    else:
        axes = torch.eye(len(centred)).to(centred)
    along = axes @ centred
    variances, turn = torch.linalg.eigh((along @ along.T).double() / centred.shape[1])
    return variances.flip(0)[:most].float(), turn.flip(1)[:, :most].T.float() @ axes


@dataclass(frozen=True)
class Factors:
    axes: Tensor  # [factors, x]
    centre: Tensor  # [factors, 1]
    mixes: Tensor  # [units, factors]
    shifts: Tensor  # [units, 1]

    @staticmethod
    def find(x: Tensor, seed: int) -> "Factors":
        """From a sample [columns, rows]. Factors are axes with far more variance than one column has."""
        width, rows = x.shape
        scale = x.std(1, keepdim=True, correction=0).clamp_min(0.3)
        variances, axes = principal_axes((x - x.mean(1, keepdim=True)) / scale, MOST_FACTORS)
        real = variances > 2 * (1 + (width / rows) ** 0.5) ** 2
        axes = axes[real] / scale.T / variances[real, None].sqrt()
        joint = min(len(axes), JOINT_FACTORS)
        units = min(UNITS, 4 * joint**2, rows // 50)
        generator = torch.Generator().manual_seed(seed)
        mixes = torch.randn(units, len(axes), generator=generator)
        mixes[:, joint:] = 0
        mixes *= K.get("norm", 1.0) / mixes.norm(dim=1, keepdim=True)
        return Factors(axes, axes @ x.mean(1, keepdim=True), mixes.to(x), torch.randn(units, 1, generator=generator).to(x))

    def __call__(self, x: Tensor) -> Tensor:
        factors = self.axes @ x - self.centre
        return torch.cat([factors, torch.addmm(self.shifts, self.mixes, factors).tanh_()])
