"""TARNet and the networks that add a penalty to it. Alone each is a baseline; given φ it is a teacher."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipcfr_cli.core.settings import FOLDS, Ipm
from pipcfr_cli.engine import Job, Network, Plan, Rows
from pipcfr_cli.engine.layers import Linear, Mlp, side_by_side
from pipcfr_cli.engine.loop import Trained, train
from pipcfr_cli.engine.store import Widths
from pipcfr_cli.methods.neural import distances
from pipcfr_cli.methods.neural.ensemble import READING, WIDTH, Regressor, arm_shares, averaged
from pipcfr_cli.methods.neural.losses import cross_entropy, log_probabilities, of_arm
from pipcfr_cli.methods.result import Fit

IPMS = {"mmd": (distances.mmd, 1.0), "wasserstein": (distances.wasserstein, 0.1)}  # and the weight of each
LEAST_PROPENSITY = 0.05  # of an arm, relative to its share, where a loss divides by it


@dataclass(frozen=True)
class Design:
    members: int
    shape: Widths
    shares: Tensor  # of the arms
    ipm: Ipm = "mmd"
    phi_width: int = 0

    @classmethod
    def of(cls, job: Job, members: int = FOLDS) -> Design:
        return cls(job.settings.members or members, job.store.shape, arm_shares(job.store), job.settings.ipm or "mmd")


class Tarnet(Network):
    """Shalit, Johansson and Sontag (2017): the factual loss, with every arm weighing the same (β in Eq. 10)."""

    towers = 1

    def __init__(self, design: Design) -> None:
        super().__init__(design.members)
        self.design, self.arms = design, design.shape.arms
        self.regressor = Regressor(design.members, design.shape, design.phi_width, self.towers)

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        representation = self.regressor.represent(rows.x)
        return self.objective(rows, weight, representation, self.regressor.outcomes(representation))

    def held_out_losses(self, rows: Rows, weight: Tensor) -> list[Tensor]:
        return [self.factual(rows, weight, self.regressor(rows.x))]

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        return self.factual(rows, weight, outcomes)

    def factual(self, rows: Rows, weight: Tensor, outcomes: Tensor) -> Tensor:
        balance = rows.observed / (self.arms * self.design.shares[rows.arm])
        return (weight * balance * (of_arm(outcomes, rows.arm) - rows.y).square()).sum(1)

    def imbalance(self, rows: Rows, weight: Tensor, representation: Tensor) -> Tensor:
        distance, strength = IPMS[self.design.ipm]
        return strength * weight.sum(1) * distance(directions(representation), rows.arm, weight, self.arms)

    def inverse_propensities(self, logits: Tensor) -> Tensor:
        return 1 / log_probabilities(logits).exp().clamp_min(LEAST_PROPENSITY * self.design.shares)


class Cfrnet(Tarnet):
    """Shalit, Johansson and Sontag (2017), and Eq. 10: the arms' representations are drawn together."""

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        return self.factual(rows, weight, outcomes) + self.imbalance(rows, weight, representation)


class Drcfr(Tarnet):
    """Hassanpour and Greiner (2020): X splits into instruments, confounders and adjustments.

    Only the adjustments are balanced; the confounders reweigh the rows.
    """

    towers = 2

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.instruments = Mlp(design.members, [design.shape.x, WIDTH, WIDTH, WIDTH], gains=READING)
        self.treatment = Linear(design.members, 2 * WIDTH, self.arms)
        self.confounding = Linear(design.members, WIDTH, self.arms)

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        confounders, adjustments = representation.chunk(2, 2)
        treatment = self.treatment(side_by_side(self.instruments(rows.x), confounders))
        confounding = self.confounding(confounders.detach())
        assignment = cross_entropy(treatment, rows.arm) + cross_entropy(confounding, rows.arm)
        reweighted = self.factual(rows, weight * self.importance(confounding.detach(), rows.arm), outcomes)
        return reweighted + self.imbalance(rows, weight, adjustments) + 0.1 * (weight * assignment).sum(1)

    def importance(self, logits: Tensor, arm: Tensor) -> Tensor:
        """The mean over arms of how much likelier a row is there than in its own (their ω, over the arms)."""
        shares = self.design.shares
        return (
            (log_probabilities(logits).exp() / shares).mean(2)
            * shares[arm]
            * of_arm(self.inverse_propensities(logits), arm)
        )


class Escfr(Tarnet):
    """Wang and others (2023): unbalanced transport between the arms, in which outcomes count as well."""

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        known = (rows.arm[:, None] == torch.arange(self.arms, device=rows.arm.device)) & rows.observed[:, None]
        completed = rows.y[:, None].where(known, outcomes)[:, : distances.ROWS]
        points = torch.cat([directions(representation), 0.1 * completed], 2)
        discrepancy = weight.sum(1) * distances.unbalanced(points, rows.arm, weight, self.arms)
        return self.factual(rows, weight, outcomes) + 0.1 * discrepancy


class Dragonnet(Tarnet):
    """Shi, Blei and Veitch (2019): a head for the propensity, and targeted regularisation."""

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.treatment = Linear(design.members, WIDTH, self.arms)
        self.epsilon = nn.Parameter(torch.zeros(design.members, 1, self.arms))

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        logits = self.treatment(representation)
        targeted = outcomes + self.epsilon * self.inverse_propensities(logits)
        assignment = (weight * cross_entropy(logits, rows.arm)).sum(1)
        return self.factual(rows, weight, outcomes) + self.factual(rows, weight, targeted) + assignment


BACKBONES = {"tarnet": Tarnet, "cfrnet": Cfrnet, "drcfr": Drcfr, "escfr": Escfr, "dragonnet": Dragonnet}


def directions(representation: Tensor) -> Tensor:
    """At unit length, or a network could shrink its representation to hide any imbalance."""
    return normalize(representation[:, : distances.ROWS].float(), dim=2)


def baseline_plan(job: Job, with_s: bool = False) -> Plan:
    """Small tables get small batches and more epochs, so that they too get enough steps."""
    plan = Plan(
        epochs=300, patience=20, tolerance=1e-3, batch_size=100, decay=0.99, weight_decay=0.1, mixed_precision=True
    )
    if job.store.rows > 10_000:
        large = min(job.store.rows // 100, 2048)
        plan = replace(plan, epochs=100, patience=5, batch_size=large, decay=0.95)
    return replace(plan, with_s=with_s).under(job.settings)


def as_fit(trained: Trained) -> Fit:
    return averaged(trained.network.regressor, trained.curves)


def fit(job: Job) -> Fit:
    design, backbone = Design.of(job), BACKBONES[job.settings.method]
    return as_fit(train(job, f"Training {job.settings.method}", lambda: backbone(design), baseline_plan(job)))
