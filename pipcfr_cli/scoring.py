"""From batches of a table to frames of predictions, in the user's unit."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from pipcfr_cli import methods
from pipcfr_cli.evaluation.overlap import poor_overlap
from pipcfr_cli.methods.base import Prediction
from pipcfr_cli.model import Model, from_another_version
from pipcfr_cli.nuisance import Propensity
from pipcfr_cli.predictions import POOR_OVERLAP, Layout
from pipcfr_cli.rows import Shape
from pipcfr_cli.tables import Batch, in_threads

CHUNK_ROWS = 16_384  # bounds the memory that an estimator works in
NORMAL_975 = 1.959964

Revise = Callable[[Batch, Prediction], Prediction]


class Predictor:
    """A model ready to score on one device. It counts the rows that it scores, and its cautions."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.study, self.device = model.card.study, device
        self.layout = Layout(self.study.arms)
        shape = Shape(self.study.x.width, 0, len(self.study.arms))
        try:
            self.estimator = methods.load(model.card.settings, shape, model.part("estimator", device))
            self.propensity = Propensity.load(model.part("propensity", device))
        except KeyError as error:
            raise from_another_version(model.path) from error
        self.shares = torch.tensor(self.study.arm_rows, device=device) / self.study.rows
        doubts = self.study.x.doubts
        both = ["; ".join(filter(None, (doubt, POOR_OVERLAP))) for doubt in doubts]
        self._reasons = pl.Series("caution", [None, *doubts[1:], *both], pl.String)
        self._counts = np.zeros(len(doubts) + 1, np.int64)
        self.rows = 0

    @property
    def cautions(self) -> dict[str, int]:
        """The rows so far with each reason for caution."""
        reasons = [*self.study.x.doubts, POOR_OVERLAP]
        return {reason: int(count) for reason, count in zip(reasons, self._counts, strict=True) if reason and count}

    def frames(
        self, batches: Iterable[Batch], carried: Sequence[str] = (), revise: Revise | None = None
    ) -> Iterator[pl.DataFrame]:
        """One frame for each batch, in order, with the `carried` columns first. `revise` may replace predictions."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # whole batches run side by side instead
        try:
            for frame, counts in in_threads(lambda batch: self._score(batch, carried, revise), batches):
                self.rows += len(frame)
                self._counts += counts
                yield frame
        finally:
            torch.set_num_threads(threads)

    @torch.inference_mode()
    def _score(self, batch: Batch, carried: Sequence[str], revise: Revise | None) -> tuple[pl.DataFrame, np.ndarray]:
        matrix = self.study.x.encode(batch)
        parts, thin = [], []
        for chunk in torch.from_numpy(matrix.values).split(CHUNK_ROWS):
            x = chunk.to(self.device)
            x.copy_(x.half())  # as training saw it, or a value at a split could change sides
            parts.append(self.estimator.predict(x))
            thin.append(poor_overlap(self.propensity.predict(x), self.shares).any(1))
        errors = [part.errors for part in parts if part.errors is not None]
        prediction = Prediction(torch.cat([part.outcomes for part in parts]), torch.cat(errors) if errors else None)
        columns = self._in_unit(revise(batch, prediction) if revise else prediction)
        poor = torch.cat(thin).cpu().numpy()
        caution = self._reasons.gather(matrix.doubt + poor * len(matrix.counts))
        return pl.DataFrame([*batch.frame(carried), *columns, caution]), np.append(matrix.counts, poor.sum())

    def _in_unit(self, prediction: Prediction) -> list[pl.Series]:
        """Outcomes are held to Y's range, and so effects and their intervals to its width."""
        unit, names = self.study.outcome, self.layout
        low, high = -np.inf if unit.low is None else unit.low, np.inf if unit.high is None else unit.high
        outcomes = (unit.mean + unit.scale * _by_column(prediction.outcomes)).clip(low, high)
        effects = outcomes[1:] - outcomes[0]
        found = dict(zip(names.effects, effects, strict=True)) | dict(zip(names.outcomes, outcomes, strict=True))
        if prediction.errors is not None:
            margins = NORMAL_975 * unit.scale * _by_column(prediction.errors)
            found.update(zip(names.lows, np.maximum(effects - margins, low - high), strict=True))
            found.update(zip(names.highs, np.minimum(effects + margins, high - low), strict=True))
        return [pl.Series(name, found[name]) for name in names.columns if name in found]


def _by_column(values: Tensor) -> np.ndarray:
    return np.ascontiguousarray(values.cpu().numpy().T, np.float64)
