"""The gap in surrogacy: the effect on what the index leaves of Y, measured on rows with a treatment and an outcome."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding.rows import Outcome
from pipcfr_cli.engine import Job, Rows
from pipcfr_cli.nuisance import Nuisance, fit_nuisance
from pipcfr_cli.questions.base import tally_of
from pipcfr_cli.regression import EPS
from pipcfr_cli.stats.results import Interval
from pipcfr_cli.stats.tally import Allowance

ENOUGH_OUTCOMES = 10  # in an arm and in the control; with fewer, a gap counts only if it is clear
FEWEST_OUTCOMES = 3
UNSEEN = 0.75  # of the effect on the index: how far the gap may differ in a kind of row that has no outcome yet
VARYING_ODDS = 0.05  # that a gap differs between rows, before the outcomes are seen: a choice, not derived


@dataclass(frozen=True)
class Bypass:
    """Tensors are [arms - 1] and standardised, and 0 for an arm whose gap is not known."""

    nuisance: Nuisance  # of Y less the index
    effects: list[Interval | None]
    modelled: Tensor  # the mean effects of its outcome model
    varying: Tensor  # the probability that the gap differs between rows as that model says

    @staticmethod
    def measure(job: Job, index: Callable[[Rows], Tensor], outcomes: np.ndarray) -> Bypass | None:
        """`outcomes` are counted by arm."""
        if (pairs := np.minimum(outcomes[1:], outcomes[0])).max() < FEWEST_OUTCOMES:
            return None
        store = job.store.rewritten(lambda rows: {"y": (rows.y - index(rows)) * rows.observed})
        nuisance = fit_nuisance(replace(job, store=store, outcome=Outcome(kind="continuous", mean=0, scale=1)))

        def quantities(rows: Rows) -> dict[str, Tensor]:
            scores = nuisance.held_out(rows)
            score, model = (each[:, 1:] - each[:, :1] for each in (scores.robust, scores.outcomes))
            found = {"score": score, "model": model, "fit": model * (score - model / 2)}
            return {f"{name}{k}": each[:, k] for name, each in found.items() for k in range(len(pairs))}

        tally, effects = tally_of(store, quantities), []
        for k, (count, allowance) in enumerate(zip(pairs, nuisance.gaps.allowance.tolist(), strict=True)):
            found = tally.mean(f"score{k}", allowance=Allowance(allowance**2)) if count >= FEWEST_OUTCOMES else None
            effects.append(found if found and (count >= ENOUGH_OUTCOMES or found.excludes_zero) else None)
        if not any(effects):
            return None
        score, model, fit = (
            nuisance.extremes.new_tensor([tally.total(f"{name}{k}") / tally.total("weight") for k in range(len(pairs))])
            for name in ("score", "model", "fit")
        )
        # The log likelihood ratio of the model's variation to none. Held-out scores count half: they chose its terms.
        variances = score.new_tensor([effect.variance if effect else math.inf for effect in effects])
        evidence = (fit - model * (score - model / 2)) / variances.clamp_min(EPS)
        return Bypass(nuisance, effects, model, (math.log(VARYING_ODDS) + evidence / 2).sigmoid())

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
