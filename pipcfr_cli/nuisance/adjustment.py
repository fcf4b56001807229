"""What training knows of a row beyond the saved model: its groups' levels, and how noisy its outcome is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.engine.transfers import downloaded
from pipcfr_cli.nuisance.pilot import DEGREE, Pilot
from pipcfr_cli.nuisance.propensity import PILOT, PROPENSITIES
from pipcfr_cli.regression import Chunk, ChunkStream, Noise, fit_noise, indicators
from pipcfr_cli.regression.levels import EVIDENT, RandomEffects, Residuals, fit_levels, intraclass_correlation

ASSIGNED = 0.9  # the share of the treatment's variance between groups, from which whole groups were assigned
KEPT_ROWS = 4_000_000  # up to here, the residuals of all rows are made once


@dataclass(frozen=True)
class Adjustment:
    treatment: RandomEffects  # of each arm but the control
    outcome: RandomEffects
    correction: Tensor  # [arms - 1] what comparing rows within groups adds to the pilot's effects
    noise: Noise
    confounded: int  # the grouping that decides the treatment, though it is not the cluster; or -1

    def propensities(self, chunk: Chunk) -> Tensor:
        """[arms - 1, rows] what the levels add to the propensities."""
        return self.treatment(chunk.rows.groups, len(self.correction)).T

    def __call__(self, pilot: Pilot, chunk: Chunk) -> Tensor:
        """[arms + 1, rows]: what known propensities and levels add to estimated ones; Y's level; its log variance."""
        level = self.outcome.without_own(outcome_residuals(pilot, chunk, self.correction)).T
        added = propensities_of(chunk) + self.propensities(chunk) - chunk.inputs.blocks[PROPENSITIES]
        regressors = torch.cat(noise_features(pilot, chunk, chunk.rows.arm))
        return torch.cat([added, level, self.noise(regressors, chunk.rows.fold)[None]])


def noise_features(pilot: Pilot, chunk: Chunk, arm: Tensor) -> list[Tensor]:
    """The groups of regressors that the noise may depend on, were the rows in `arm`."""
    prognosis = chunk.inputs.blocks[PILOT][: 1 + DEGREE]
    arms = indicators(arm, len(pilot.arm_levels))
    return [arms, prognosis, (0.5 - arms[0]) * prognosis[1:3], pilot.outcome.leading(chunk.inputs)]


def propensities_of(chunk: Chunk) -> Tensor:
    """[arms - 1, rows] known, or else estimated."""
    return chunk.rows.propensity.T[1:] if chunk.rows.propensity.shape[1] else chunk.inputs.blocks[PROPENSITIES]


def treatment_residuals(chunk: Chunk) -> Residuals:
    """Only rows with an outcome count: groups that lose more of one arm confound even a trial."""
    rows, estimated = chunk.rows, propensities_of(chunk)
    given = indicators(rows.arm, len(estimated) + 1)[1:].T
    return Residuals(rows.groups, given - estimated.T, rows.weight * rows.observed)


def outcome_residuals(pilot: Pilot, chunk: Chunk, correction: Tensor) -> Residuals:
    rows = chunk.rows
    values = pilot.residual(rows, chunk.inputs.blocks[PILOT][0]) - treatment_residuals(chunk).values @ correction
    return Residuals(rows.groups, values[:, None], rows.weight * rows.observed)


def on_cpu(rows: Residuals) -> Residuals:
    return Residuals(*downloaded(*rows))


def fit_adjustment(stream: ChunkStream, pilot: Pilot) -> Adjustment:
    sample = stream.common(with_s=False)
    store, rows, arms = stream.store, sample.rows, len(pilot.arm_levels)

    def levels(residuals: Callable[[Chunk], Residuals], among: list[int], y: Tensor | None = None) -> RandomEffects:
        kept: list[Residuals] = []

        def everything() -> Iterable[Residuals]:
            made = kept or stream.everything(lambda chunk: on_cpu(residuals(chunk)))
            if not kept and store.rows <= KEPT_ROWS:
                kept.extend(made)
            return kept or made

        return fit_levels(on_cpu(residuals(sample)), everything, among, store.team, y)

    given, labels, weight = downloaded(indicators(rows.arm, arms).T, rows.groups, rows.weight)
    groupings = list(range(rows.groups.shape[1]))
    alike = [intraclass_correlation(groups, given, weight) for groups in labels.T]
    assigned = [k for k in groupings if alike[k].share > ASSIGNED and alike[k].evidence > EVIDENT]
    # In a cluster trial the arms differ only between clusters, which the intervals allow for and levels would absorb.
    cluster_trial = store.clustered and 0 in assigned
    groupings = [] if cluster_trial else [k for k in groupings if k not in assigned]
    correction = torch.zeros(arms - 1, device=rows.y.device)
    moved, left = on_cpu(treatment_residuals(sample)), on_cpu(outcome_residuals(pilot, sample, correction))
    balanced = rows.propensity.shape[1] and not store.missing_outcomes
    treatment = levels(treatment_residuals, [] if balanced else groupings, left.values[:, 0])
    if treatment.parts:
        within = ((moved.values - treatment(moved.groups, arms - 1)) * left.weight[:, None]).T
        correction = (torch.linalg.pinv(within @ moved.values) @ within @ left.values)[:, 0].to(correction)
    outcome = levels(lambda chunk: outcome_residuals(pilot, chunk, correction), groupings)

    residual = pilot.raw_residual(rows, sample.inputs.blocks[PILOT][0])
    noise = fit_noise(noise_features(pilot, sample, rows.arm), residual, rows.weight * rows.observed, rows.fold)
    confounded = assigned[0] if assigned and not cluster_trial else -1
    return Adjustment(treatment, outcome, correction, noise, confounded)
