"""Whether a change to a prediction explains its errors, on rows that neither has seen."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.regression.inputs import Chunk, ChunkStream

LEAST_SLOPE, LEAST_PROOF = 0.25, 4.0  # a whole change needs two standard errors


@dataclass(frozen=True)
class Stacking:
    """A regression of held-out errors on the change (Breiman, 1996), with a sandwich variance."""

    slope: float  # the best share of the change to make
    precision: float  # of the slope

    @property
    def worthwhile(self) -> bool:
        """The larger the share, the less proof it needs."""
        return self.slope > LEAST_SLOPE and self.slope**3 * self.precision > LEAST_PROOF

    @property
    def log_odds(self) -> float:
        """For making all of the change rather than none."""
        return (self.slope - 0.5) * self.precision


def compare(stream: ChunkStream, contrast: Callable[[Chunk], tuple[Tensor, Tensor, Tensor]]) -> Stacking:
    """`contrast` gives each row's error, the change, and its weight."""

    def sums(chunk: Chunk) -> list[Tensor]:
        error, change, weight = contrast(chunk)
        score = weight * error * change
        return [torch.stack([score, weight * change.square(), score.square()]).sum(1).double()]

    score, size, variance = stream.store.team.totals(stream.sampled(sums))[0].tolist()
    return Stacking(score / size, size**2 / variance) if size > 0 and variance > 0 else Stacking(0.0, 0.0)
