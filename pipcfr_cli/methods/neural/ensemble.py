"""What the network methods share: the regressor of Appendix C, and an estimator that averages its members."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipcfr_cli.engine import Prediction, Store
from pipcfr_cli.engine.layers import Mlp, side_by_side
from pipcfr_cli.engine.network import held_out_mean
from pipcfr_cli.engine.store import Widths
from pipcfr_cli.methods.result import Fit

WIDTH = 64
SHARE_ROWS = 50_000
INNER = (3**0.5, 3**0.5)  # starting weights that keep a signal's variance from layer to layer
READING = (0.3, 3**0.5)  # and small ones on the table's columns, most of which may be noise


class Regressor(nn.Module):
    """A representation of X that the arms share (ψ_α), and a head for each arm (h), which may also see φ."""

    def __init__(self, members: int, shape: Widths, phi_width: int = 0, towers: int = 1) -> None:
        super().__init__()
        self.trunk = Mlp(members, [shape.x, WIDTH, WIDTH, WIDTH], towers, READING)
        self.heads = Mlp(members, [towers * WIDTH + phi_width, WIDTH, WIDTH, WIDTH, 1], shape.arms, INNER)

    def represent(self, x: Tensor) -> Tensor:
        """[members, rows, towers * WIDTH]"""
        return functional.elu(self.trunk(x))

    def outcomes(self, representation: Tensor, phi: Tensor | None = None) -> Tensor:
        """[members, rows, arms]"""
        return self.heads(representation if phi is None else side_by_side(representation, phi)).float()

    def forward(self, x: Tensor) -> Tensor:
        return self.outcomes(self.represent(x))


def averaged(network: nn.Module, curves: dict[str, list[float]]) -> Fit:
    """The mean of the members of a network from X to [members, rows, arms]."""
    return Fit(
        lambda x: Prediction(network(x).mean(0)),
        lambda rows: Prediction(held_out_mean(network(rows.x), rows.fold)),
        curves,
    )


def arm_shares(store: Store) -> Tensor:
    """Each arm's share of the rows that have an outcome (u); never 0."""
    totals = torch.zeros(store.shape.arms, device=store.team.device)
    for rows in store.chunks(limit=SHARE_ROWS, with_s=False):
        totals += (rows.weight * rows.observed) @ functional.one_hot(rows.arm, store.shape.arms).float()
    totals = store.team.sum(totals) + 1
    return totals / totals.sum()
