"""A surface's posterior, cut down to what the intervals of its effects need."""

from dataclasses import replace

import torch
from torch import Tensor

from pipcfr_cli.engine.transfers import uploaded_like
from pipcfr_cli.regression.inputs import ChunkStream
from pipcfr_cli.regression.sparse.likelihood import Sums
from pipcfr_cli.regression.sparse.surface import PERTURBATION, Surface

AXES = 8  # each costs one more evaluation in scoring


def with_uncertainty(surface: Surface, covariance: Tensor, sums: Sums, stream: ChunkStream) -> Surface:
    if surface.arms == 1:
        return surface
    products = surface.basis.evaluate(stream.head_inputs())
    values, ones = surface.values(products), products[0]
    arms = (ones.long() * arm for arm in range(surface.arms))
    control, *others = (surface.jacobian(products, values.in_arm(arm), arm, ones) for arm in arms)
    unit = covariance.diagonal().sqrt().clamp_min(1e-30)
    variances, turn = torch.linalg.eigh(covariance / unit.outer(unit))
    root = (unit * sums.inflation.sqrt())[:, None] * turn * variances.clamp_min(0).sqrt()
    moves = torch.stack([uploaded_like(root.T, products) @ (other - control) for other in others])
    energy = (moves @ moves.mT).cpu().double() / len(ones)
    axes = torch.linalg.eigh(energy.sum(0))[1][:, -AXES:]
    rest = energy.diagonal(dim1=1, dim2=2).sum(1) - ((energy @ axes) * axes).sum((1, 2))
    perturbations = uploaded_like((PERTURBATION * root @ axes).T, products)
    return replace(surface, perturbations=perturbations, extra_variance=uploaded_like(rest.clamp_min(0), products))
