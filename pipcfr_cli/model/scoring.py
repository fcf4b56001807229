"""From batches of a table to frames of predictions, in the user's unit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product, starmap
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.model.columns import POOR_OVERLAP, PredictionColumns
from pipcfr_cli.model.drift import Sums
from pipcfr_cli.model.file import FORMAT, Model
from pipcfr_cli.stats.overlap import poor_overlap
from pipcfr_cli.stats.results import NORMAL_975
from pipcfr_cli.tables import Batch, in_threads

Revise = Callable[[Batch, dict[str, np.ndarray]], None]


class Predictor:
    """A model ready to score, with NumPy or on a torch `device`. It counts its rows and their cautions."""

    def __init__(self, model: Model, device: Any = None) -> None:
        self.study, self.program, self.device = model.card.study, model.program, device
        self.columns = PredictionColumns(self.study)
        never_got = [f"{POOR_OVERLAP}: like rows almost never got a dose near {dose}" for dose in self.study.arms]
        self._overlaps = never_got if self.study.bands else [POOR_OVERLAP]
        pairs = product(["", *self._overlaps], self.study.x.cautions)
        self._reasons = pl.Series("caution", ["; ".join(filter(None, pair[::-1])) or None for pair in pairs], pl.String)
        self._counts = np.zeros(len(self.study.x.cautions) + len(self._overlaps), np.int64)
        self.rows = 0
        self.sums = Sums()

    @property
    def cautions(self) -> dict[str, int]:
        """The rows so far with each reason for caution."""
        reasons = [*self.study.x.cautions, *self._overlaps]
        return {reason: int(count) for reason, count in zip(reasons, self._counts, strict=True) if reason and count}

    def frames(
        self, batches: Iterable[Batch], carried: Sequence[str] = (), revise: Revise | None = None
    ) -> Iterator[pl.DataFrame]:
        """One frame for each batch, in order, with the `carried` columns first. `revise` may replace predictions."""
        with threadpool_limits(1, "blas"):  # whole batches run side by side instead
            for frame, counts, sums in in_threads(lambda batch: self._score(batch, carried, revise), batches):
                self.rows += len(frame)
                self._counts += counts
                self.sums += sums
                yield frame

    def _score(
        self, batch: Batch, carried: Sequence[str], revise: Revise | None
    ) -> tuple[pl.DataFrame, np.ndarray, Sums]:
        matrix = self.study.x.encode(batch)
        outputs = self.program(matrix.values.T, self.device)
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise InputError(f"The model gives no number for some rows. {FORMAT.remedy}")
        if revise:
            revise(batch, outputs)
        poor = poor_overlap(outputs["propensities"].T, self.study.shares).T
        poor = poor if self.study.bands else poor.any(0, keepdims=True)
        first = poor.any(0) * (1 + poor.argmax(0)) if len(poor) > 1 else poor[0]
        caution = self._reasons.gather(matrix.caution + first * len(matrix.counts))
        frame = pl.DataFrame([*batch.frame(carried), *starmap(pl.Series, self.in_unit(outputs).items()), caution])
        return frame, np.append(matrix.counts, poor.sum(1)), Sums.of(matrix)

    def in_unit(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Outcomes are held to Y's range, and so effects and their intervals to its width. `export` traces this."""
        unit, names = self.study.outcome, self.columns
        outcomes, (low, high) = unit.predicted(outputs["outcomes"]), unit.range
        effects = outcomes[1:] - outcomes[0]
        found = dict(zip(names.effects, effects, strict=True)) | dict(zip(names.outcomes, outcomes, strict=True))
        if "uptake" in outputs:
            found["uptake"] = outputs["uptake"][0].astype(np.float64).clip(-1, 1)
        if "errors" in outputs:
            margins = NORMAL_975 * unit.scale * outputs["errors"].astype(np.float64)
            found.update(zip(names.lows, np.maximum(effects - margins, low - high), strict=True))
            found.update(zip(names.highs, np.minimum(effects + margins, high - low), strict=True))
        return {name: found[name] for name in names.numbers if name in found}
