"""Everything that a method is given to learn from."""

from dataclasses import dataclass, field

from pipcfr_cli.encoding.encoded import Outcome
from pipcfr_cli.progress import Progress, silent
from pipcfr_cli.rows import Store
from pipcfr_cli.settings import Settings
from pipcfr_cli.training.checkpoint import Checkpoint


@dataclass
class Job:
    store: Store
    outcome: Outcome
    settings: Settings = field(default_factory=Settings)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = silent
