"""`pipcfr-paper`: Algorithm 1, with the networks and settings of Appendix C."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from pipcfr_cli.engine import Job, Network, Plan, Rows, train
from pipcfr_cli.engine.layers import Linear, Mlp
from pipcfr_cli.engine.store import Widths
from pipcfr_cli.methods.neural.backbones import BACKBONES, Design, Tarnet
from pipcfr_cli.methods.neural.ensemble import READING, WIDTH, Regressor, averaged
from pipcfr_cli.methods.neural.losses import cross_entropy, kl_divergence, log_probabilities, of_arm, pip_loss
from pipcfr_cli.methods.result import Fit

PHI_WIDTH = 128
# ψ_η and g̃ are adversaries. At equal rates, or with Adam's usual momentum, φ outruns g̃ and keeps the treatment.
PHI_PACE = 0.1
PLAN = Plan(
    epochs=100,
    patience=10,
    tolerance=1e-3,
    batch_size=250,
    learning_rate=1e-3,
    momentum=0.5,
    decay=0.95,
    mixed_precision=True,
)
NO_GUARDS = (
    "pipcfr-paper is Algorithm 1 as published, with no guards: where the treatment moves S it can adjust part of "
    "the effect away, or report an effect where there is none. For decisions, use the default method."
)


class PaperStudent(nn.Module):
    """f. Eq. 11 settles only the differences between its outcomes, so another network gives their level."""

    def __init__(self, members: int, shape: Widths) -> None:
        super().__init__()
        self.regressor = Regressor(members, shape)
        self.level = Mlp(members, [shape.x, WIDTH, 1], gains=READING)

    def forward(self, x: Tensor) -> Tensor:
        return self.levelled(x, self.regressor(x))

    def levelled(self, x: Tensor, outcomes: Tensor) -> Tensor:
        return self.level(x) + outcomes - outcomes[:, :, :1]


class InformedPropensity(nn.Module):
    """g̃. Its first layer is in two halves, for X and for φ, so that the wide one runs only once."""

    def __init__(self, members: int, shape: Widths) -> None:
        super().__init__()
        self.layers = Mlp(members, [shape.x, WIDTH, WIDTH, WIDTH, shape.arms], gains=READING)
        self.from_phi = Linear(members, PHI_WIDTH, WIDTH, READING[0])

    def forward(self, x: Tensor, phi: Tensor) -> tuple[Tensor, Tensor]:
        """The same logits twice: with a gradient to g̃ alone, and with one to φ alone."""
        from_x = self.layers.first(x)
        learning = self.layers.after_first(from_x + self.from_phi(phi.detach()))
        return learning, self.layers.after_first(from_x.detach() + self.from_phi(phi, frozen=True), frozen=True)


class Pipcfr(Network):
    """One backward pass makes all of Algorithm 1's updates, since each loss is cut off from what it must not move."""

    def __init__(self, design: Design, teacher: type[Tarnet], kl_weight: float) -> None:
        super().__init__(design.members)
        members, shape = design.members, design.shape
        self.kl_weight = kl_weight  # γ
        self.phi = Mlp(members, [shape.s, PHI_WIDTH, PHI_WIDTH, PHI_WIDTH], gains=READING)  # ψ_η
        self.propensity = Mlp(members, [shape.x, WIDTH, WIDTH, WIDTH, shape.arms], gains=READING)  # g
        self.informed_propensity = InformedPropensity(members, shape)  # g̃
        self.teacher = teacher(replace(design, phi_width=PHI_WIDTH))  # q
        self.student = PaperStudent(members, shape)

    def losses(self, rows: Rows, weight: Tensor) -> dict[str, Tensor]:
        phi = self.phi(rows.s)
        plain = self.propensity(rows.x)
        informed, probed = self.informed_propensity(rows.x, phi)
        representation = self.teacher.regressor.represent(rows.x)
        imputed = self.teacher.regressor.outcomes(representation, phi)
        # Eq. 9 as printed has the sign reversed; the text asks for the divergence to be minimised.
        divergence = kl_divergence(log_probabilities(plain.detach()), log_probabilities(probed))
        assignment = cross_entropy(plain, rows.arm) + cross_entropy(informed, rows.arm)
        return {
            "propensity": (weight * assignment).sum(1),  # Eq. 8
            "kl": self.kl_weight * (weight * divergence).sum(1),  # Eq. 9
            "teacher": self.teacher.objective(rows, weight, representation, imputed),  # Eq. 10
            **self.student_losses(rows, weight, imputed.detach()),
        }

    def student_losses(self, rows: Rows, weight: Tensor, imputed: Tensor) -> dict[str, Tensor]:
        outcomes, weight = self.student.regressor(rows.x), weight * rows.observed
        factual = of_arm(self.student.levelled(rows.x, outcomes.detach()), rows.arm)
        return {
            "student": (weight * pip_loss(outcomes, imputed, rows.arm, rows.y)).sum(1),  # Eq. 11
            "level": (weight * (factual - rows.y).square()).sum(1),
        }

    def impute(self, rows: Rows) -> Tensor:
        """q: [members, rows, arms]"""
        return self.teacher.regressor.outcomes(self.teacher.regressor.represent(rows.x), self.phi(rows.s))

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        return torch.stack(list(self.losses(rows, weight).values())).sum(0)

    def parts(self) -> dict[str, nn.Module]:
        teacher = nn.ModuleList([self.phi, self.propensity, self.informed_propensity, self.teacher])
        return {"teacher": teacher, "student": self.student.regressor, "level": self.student.level}

    def paces(self) -> dict[nn.Module, float]:
        return {self.phi: PHI_PACE}

    def held_out_losses(self, rows: Rows, weight: Tensor) -> list[Tensor]:
        imputed = self.impute(rows)
        return [self.teacher.factual(rows, weight, imputed), *self.student_losses(rows, weight, imputed).values()]


def fit(job: Job) -> Fit:
    settings, design = job.settings, Design.of(job, members=1)
    teacher, kl_weight = (
        BACKBONES[settings.teacher or "cfrnet"],
        1 if settings.kl_weight is None else settings.kl_weight,
    )
    trained = train(job, "Training pipcfr-paper", lambda: Pipcfr(design, teacher, kl_weight), PLAN.under(settings))
    fitted = averaged(trained.network.student, trained.curves)
    return replace(fitted, notes=[NO_GUARDS], impute=lambda rows: trained.network.impute(rows).mean(0))
