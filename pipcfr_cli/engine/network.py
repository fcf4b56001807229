"""What the training loop asks of a network."""

import torch
from torch import Tensor, nn

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.engine.store import Rows


class Network(nn.Module):
    """`members` independent networks. The first axis of every trained parameter runs over them.

    Losses take `weight` [members, rows], which is 0 on the rows that a member must not use, and return weighted
    sums, [members]. On a GPU `loss` is recorded once and replayed, so it must not read a tensor's value in Python.
    """

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        """The training loss. Over all processes, a member's weights sum to about 1."""
        raise NotImplementedError

    def parts(self) -> dict[str, nn.Module]:
        """The pieces that each keep the weights of their own best epoch. Together they hold every trained parameter."""
        return {"loss": self}

    def paces(self) -> dict[nn.Module, float]:
        """Factors on the learning rate, for the pieces that need one."""
        return {}

    def orthogonalised(self) -> list[nn.Parameter]:
        """The weights [members, outputs, inputs] that Muon trains. Adam trains the rest."""
        return []

    def held_out_losses(self, rows: Rows, weight: Tensor) -> list[Tensor]:
        """What each of the parts is judged by."""
        return [self.loss(rows, weight)]


def left_out(members: int, fold: Tensor) -> Tensor:
    """[members, rows]: whether a member never trains on a row. Member k leaves out fold k % FOLDS."""
    return torch.arange(members, device=fold.device)[:, None] % FOLDS == fold


def held_out_mean(values: Tensor, fold: Tensor) -> Tensor:
    """From [members, rows, width], the mean over the members that left each row out; NaN where none did."""
    chosen = left_out(len(values), fold).unsqueeze(2)
    return (values * chosen).sum(0) / chosen.sum(0)
