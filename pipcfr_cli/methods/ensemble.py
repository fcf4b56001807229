"""What the network methods share: the regressor of Appendix C, and an estimator that averages its members."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipcfr_cli.methods.base import Prediction
from pipcfr_cli.nn.layers import Mlp, side_by_side
from pipcfr_cli.rows import Rows, Shape, Store
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.network import held_out_mean

WIDTH = 64
SHARE_ROWS = 50_000
INNER = (3**0.5, 3**0.5)  # starting weights that keep a signal's variance from layer to layer
READING = (0.3, 3**0.5)  # and small ones on the table's columns, most of which may be noise


class Regressor(nn.Module):
    """A representation of X that the arms share (ψ_α), and a head for each arm (h), which may also see φ."""

    def __init__(self, members: int, shape: Shape, phi_width: int = 0, towers: int = 1) -> None:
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


@dataclass
class Ensemble:
    network: nn.Module  # from X to [members, rows, arms]

    @classmethod
    def restored(cls, network: nn.Module, state: State) -> "Ensemble":
        network.load_state_dict(state, assign=True)
        return cls(network.requires_grad_(False))

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(self.network(x).mean(0))

    def held_out(self, rows: Rows) -> Prediction:
        return Prediction(held_out_mean(self.network(rows.x), rows.fold))

    def state(self) -> State:
        return dict(self.network.state_dict())


def arm_shares(store: Store) -> Tensor:
    """Each arm's share of the rows that have an outcome (u); never 0."""
    totals = torch.zeros(store.shape.arms, device=store.team.device)
    for rows in store.chunks(limit=SHARE_ROWS, with_s=False):
        totals += (rows.weight * rows.observed) @ functional.one_hot(rows.arm, store.shape.arms).float()
    totals = store.team.sum(totals) + 1
    return totals / totals.sum()
