"""The regressions that the default method and the nuisance models are made of. Tensors have rows last."""

from pipcfr_cli.regression.comparison import compare
from pipcfr_cli.regression.factors import principal_axes
from pipcfr_cli.regression.inputs import EPS, Chunk, ChunkStream, Inputs, indicators, pick, sum_by, weighted_mean
from pipcfr_cli.regression.logs import standardised
from pipcfr_cli.regression.noise import Noise, fit_noise
from pipcfr_cli.regression.ridge import fit_ridge
from pipcfr_cli.regression.sparse.learn import learn
from pipcfr_cli.regression.sparse.surface import Surface
from pipcfr_cli.regression.sparse.terms import Family
from pipcfr_cli.regression.task import Hint, Target, Task

__all__ = [
    "EPS", "Chunk", "ChunkStream", "Family", "Hint", "Inputs", "Noise", "Surface", "Target", "Task", "compare",
    "fit_noise", "fit_ridge", "indicators", "learn", "pick", "principal_axes", "standardised", "sum_by",
    "weighted_mean",
]  # fmt: skip
