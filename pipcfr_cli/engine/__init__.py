"""What every method trains with: the row store, processes and devices, checkpoints, and the one training loop."""

from pipcfr_cli.engine.job import Job
from pipcfr_cli.engine.loop import train
from pipcfr_cli.engine.network import Network
from pipcfr_cli.engine.plan import Plan
from pipcfr_cli.engine.prediction import Prediction
from pipcfr_cli.engine.stages import stage
from pipcfr_cli.engine.store import Rows, Store, Widths
from pipcfr_cli.engine.team import Team

__all__ = ["Job", "Network", "Plan", "Prediction", "Rows", "Store", "Team", "Widths", "stage", "train"]
