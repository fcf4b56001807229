"""Distances between each arm's points and the control's, summed over arms, as [members].

Points are [members, rows, width] and weights [members, rows]. Arms are told apart by masks, so no shape
depends on the data, and an arm with no weight adds nothing.
"""

import torch
from torch import Tensor

ROWS = 128  # the cost is quadratic, so only a batch's first rows are compared; batches are in random order
TINY = 1e-12


def squared_distances(points: Tensor) -> Tensor:
    """[members, rows, rows]"""
    norms = points.square().sum(2, keepdim=True)
    return torch.baddbmm(norms + norms.mT, points, points.mT, alpha=-2)


def masses(arm: Tensor, weight: Tensor, arms: int) -> tuple[Tensor, Tensor]:
    """The control's and each other arm's distribution over rows, both [members, arms - 1, rows]."""
    mass = weight[:, None, :ROWS] * (arm[:ROWS] == torch.arange(arms, device=arm.device)[:, None])
    total = mass.sum(2, keepdim=True)
    mass, both = mass / total.clamp_min(TINY), (total[:, :1] > 0) & (total[:, 1:] > 0)
    return mass[:, :1] * both, mass[:, 1:] * both


def mmd(points: Tensor, arm: Tensor, weight: Tensor, arms: int) -> Tensor:
    """The squared maximum mean discrepancy under a Gaussian kernel as wide as the unit ball."""
    control, treated = masses(arm, weight, arms)
    gap, kernel = treated - control, (squared_distances(points[:, :ROWS]) / -8).exp()
    return (gap @ kernel * gap).sum((1, 2))


def wasserstein(points: Tensor, arm: Tensor, weight: Tensor, arms: int) -> Tensor:
    """The entropic Wasserstein-1 distance, for points within the unit ball."""
    cost = squared_distances(points[:, :ROWS]).clamp_min(1e-6).sqrt()
    return transport(cost, *masses(arm, weight, arms), blur=0.1)


def unbalanced(points: Tensor, arm: Tensor, weight: Tensor, arms: int) -> Tensor:
    """The squared distance moved by a transport that may leave outlying rows unmatched."""
    return transport(squared_distances(points[:, :ROWS]), *masses(arm, weight, arms), blur=0.2, strictness=1.0)


def transport(
    cost: Tensor, source: Tensor, target: Tensor, blur: float, strictness: float | None = None, steps: int = 10
) -> Tensor:
    """The cost, which is symmetric, of Sinkhorn's plan. The plan is held fixed for the gradient.

    `blur` weighs the plan's entropy; `strictness` weighs the KL penalty on its marginals, which are exact without it.
    """
    power = -1 if strictness is None else -strictness / (strictness + blur)
    with torch.no_grad():
        kernel, arriving = (cost / -blur).clamp_min(-40).exp(), target
        for _ in range(steps):
            leaving = source * (arriving @ kernel).clamp_min(TINY).pow(power)
            arriving = target * (leaving @ kernel).clamp_min(TINY).pow(power)
    return (leaving @ (kernel * cost) * arriving).sum((1, 2))
