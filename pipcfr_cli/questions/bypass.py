"""The gap in surrogacy: the effect on what the index leaves of Y, measured on rows with a treatment and an outcome."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding.rows import Outcome
from pipcfr_cli.engine import Job, Rows
from pipcfr_cli.nuisance import Nuisance, fit_nuisance
from pipcfr_cli.questions.base import tally_of
from pipcfr_cli.stats.results import Interval
from pipcfr_cli.stats.tally import Allowance

ENOUGH_OUTCOMES = 10  # in an arm and in the control; with fewer, a gap counts only if it is clear
FEWEST_OUTCOMES = 3
UNSEEN = 0.75  # of the effect on the index: how far the gap may differ in a kind of row that has no outcome yet


@dataclass(frozen=True)
class Bypass:
    """Tensors are [arms - 1] and standardised, and 0 for an arm whose gap is not known."""

    nuisance: Nuisance  # of Y less the index
    effects: list[Interval | None]
    modelled: Tensor  # the mean effects of its outcome model

    @staticmethod
    def measure(job: Job, index: Callable[[Rows], Tensor], outcomes: np.ndarray) -> "Bypass | None":
        """`outcomes` are counted by arm."""
        if (pairs := np.minimum(outcomes[1:], outcomes[0])).max() < FEWEST_OUTCOMES:
            return None
        store = job.store.rewritten(lambda rows: {"y": (rows.y - index(rows)) * rows.observed})
        nuisance = fit_nuisance(replace(job, store=store, outcome=Outcome(kind="continuous", mean=0, scale=1)))

        def quantities(rows: Rows) -> dict[str, Tensor]:
            scores = nuisance.held_out(rows)
            found = {"score": scores.robust, "model": scores.outcomes}
            return {
                f"{name}{k}": each[:, k + 1] - each[:, 0] for name, each in found.items() for k in range(len(pairs))
            }

        tally, effects = tally_of(store, quantities), []
        for k, (count, allowance) in enumerate(zip(pairs, nuisance.gaps.allowance.tolist(), strict=True)):
            found = tally.mean(f"score{k}", allowance=Allowance(allowance**2)) if count >= FEWEST_OUTCOMES else None
            effects.append(found if found and (count >= ENOUGH_OUTCOMES or found.excludes_zero) else None)
        modelled = [tally.total(f"model{k}") / tally.total("weight") for k in range(len(pairs))]
        return Bypass(nuisance, effects, nuisance.extremes.new_tensor(modelled)) if any(effects) else None

    def _each(self, measure: Callable[[Interval], float]) -> Tensor:
        return self.modelled.new_tensor([measure(effect) if effect else 0 for effect in self.effects])

    @property
    def known(self) -> Tensor:
        return self._each(lambda effect: 1)

    @property
    def estimates(self) -> Tensor:
        return self._each(lambda effect: effect.estimate)

    @property
    def variances(self) -> Tensor:
        return self._each(lambda effect: effect.variance)

    @property
    def unseen(self) -> Tensor:
        """The share of rows of a kind that has no outcome."""
        return self.known * self.nuisance.gaps.no_outcome

    def where_known(self, outcomes: Tensor) -> Tensor:
        """[rows, arms], with the control's values for an arm whose gap is not known."""
        return outcomes[:, :1] + (outcomes - outcomes[:, :1]) * functional.pad(self.known, (1, 0))
