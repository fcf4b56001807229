"""Everything that a method is given to learn from."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.core.progress import Progress, silent
from pipcfr_cli.core.settings import Settings
from pipcfr_cli.encoding.rows import Outcome
from pipcfr_cli.engine.checkpoint import Checkpoint
from pipcfr_cli.engine.store import Store


@dataclass
class Job:
    store: Store
    outcome: Outcome
    settings: Settings = field(default_factory=Settings)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = silent
    scope: str = ""  # goes before the key of each of its stages in the checkpoint
    history: Store | None = None  # earlier rows that have outcomes
    loadings: Tensor | None = None  # [arms - 1] how the treatments' effects go together, if not all alike

    @property
    def shared_loadings(self) -> Tensor:
        """Of each treatment on the effect that they share; their mean square is 1."""
        alike = torch.ones(self.store.shape.arms - 1, device=self.store.team.device)
        return alike if self.loadings is None else self.loadings

    def within(self, scope: str) -> Job:
        return replace(self, scope=f"{self.scope}{scope}/")

    def announce(self, work: str) -> None:
        self.progress(work, 0, None)
