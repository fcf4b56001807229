"""Checkpoints: the tensors of each stage of a run, kept so that a broken run can carry on."""

from torch import Tensor

State = dict[str, Tensor]


class Checkpoint:
    """Without a path it keeps nothing."""

    def load(self, stage: str) -> State | None:
        """What was last saved for this stage, on the CPU."""
        return None

    def save(self, stage: str, state: State) -> None:
        """Every process calls this at the same points with the same state; the leader writes."""
