from dataclasses import replace

import pytest
import torch
from studies import make_job, saved, study

from pipcfr_cli import methods
from pipcfr_cli.engine import train
from pipcfr_cli.methods.neural.backbones import Cfrnet, Design
from pipcfr_cli.methods.neural.paper import PHI_WIDTH, PLAN, Pipcfr


@pytest.mark.parametrize(
    ("loss", "moves"),
    [
        ("propensity", ["propensity", "informed_propensity"]),
        ("kl", ["phi"]),
        ("teacher", ["phi", "teacher"]),
        ("student", ["student.regressor"]),
        ("level", ["student.level"]),
    ],
)
def test_each_loss_moves_just_its_own_networks(tmp_path, loss, moves):
    torch.manual_seed(0)
    job = make_job(tmp_path, study(100))
    network = Pipcfr(Design.of(job, members=2), Cfrnet, kl_weight=1)
    network.losses(job.store.sample(100), torch.ones(2, 100))[loss].sum().backward()
    for name, parameter in network.named_parameters():
        assert (parameter.grad is not None) == name.startswith(tuple(moves)), name
        assert parameter.grad is None or name.endswith("bias") or parameter.grad.any(), name


def test_the_kl_term_drives_the_treatment_out_of_phi(tmp_path):
    data = study(2000)
    job = make_job(tmp_path, replace(data, y=data.y + 0.5 * data.s[:, 1]))  # so that the teacher wants the mediator
    design, rows = Design.of(job, members=1), job.store.sample(2000)

    def moved_by_treatment(kl_weight):
        """How far φ moves when the treatment moves S, beside how far it moves with luck."""
        plan = replace(PLAN, epochs=20, patience=0, batch_size=100)
        phi = train(job, "", lambda: Pipcfr(design, Cfrnet, kl_weight), plan).network.phi
        luck, treatment = ((phi(rows.s + shift) - phi(rows.s)).norm() for shift in torch.eye(2))
        return treatment / luck

    assert moved_by_treatment(0) > 0.9
    assert moved_by_treatment(1) < 0.5


def test_the_teacher_uses_s_to_impute_and_the_fit_warns_of_no_guards(tmp_path):
    job = make_job(tmp_path, study(), method="pipcfr-paper", epochs=15)
    fit, rows = methods.fit(job), job.store.sample(1000)
    other = 1 - rows.arm
    truth = rows.y + (other - rows.arm) * (0.5 + 0.5 * rows.x[:, 1])

    def error(outcomes):
        return (outcomes.gather(1, other[:, None])[:, 0] - truth).std()

    assert error(fit.impute(rows)) < 0.7 * error(fit.predict(rows.x).outcomes)
    assert "no guards" in fit.notes[0]
    assert not any(PHI_WIDTH in constant.shape[-1:] for constant in saved(fit).constants.values())
