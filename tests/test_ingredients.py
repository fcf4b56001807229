"""What sets each baseline apart. Each test also shows the result without that ingredient."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from studies import NEW_X, make_job, study

from pipcfr_cli import methods
from pipcfr_cli.engine import Plan, train
from pipcfr_cli.methods.neural import backbones, distances, matching
from pipcfr_cli.methods.neural.backbones import Design, Tarnet
from pipcfr_cli.methods.neural.losses import cross_entropy
from pipcfr_cli.methods.trees import boosting, learners
from pipcfr_cli.model.trees import BoostedTrees, learner_outcomes


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return make_job(tmp_path_factory.mktemp("store"), study(2000))


@pytest.fixture(scope="module")
def rows(job):
    return job.store.sample(2000)


@pytest.fixture
def design(job):
    torch.manual_seed(0)
    return Design.of(job, members=1)


def trained(job, build):
    return train(job, "", build, Plan(epochs=5, patience=0, batch_size=100, learning_rate=3e-3)).network


def even(rows):
    return torch.full((1, len(rows)), 1 / len(rows))


def gap_between_arms(values, rows, weight=None):
    weight = even(rows)[0] if weight is None else weight
    treated, control = ((weight * side) @ values / (weight * side).sum() for side in (rows.arm, 1 - rows.arm))
    return (treated - control).norm()


def test_tarnet_weighs_a_rare_arm_as_much_as_a_common_one(design, rows):
    arm = (torch.arange(2000) < 200).long()
    network = Tarnet(replace(design, shares=torch.tensor([0.9, 0.1])))
    for wrong in (arm, 1 - arm):
        loss = network.factual(replace(rows, arm=arm, y=wrong.float()), even(rows), torch.zeros(1, 2000, 2))
        assert loss.item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "ipm"), [("cfrnet", "mmd"), ("cfrnet", "wasserstein"), ("escfr", "mmd"), ("drcfr", "mmd")]
)
def test_a_penalty_draws_the_arms_together(job, design, rows, name, ipm):
    def imbalance(backbone):
        regressor = trained(job, lambda: backbone(replace(design, ipm=ipm))).regressor
        balanced = regressor.represent(rows.x)[0, :, -64:]  # DRCFR's adjustments; the others' whole representation
        return gap_between_arms(torch.nn.functional.normalize(balanced), rows)

    backbone = backbones.BACKBONES[name]
    unpenalised = type("Unpenalised", (backbone,), {"objective": Tarnet.objective})
    assert imbalance(backbone) < 0.85 * imbalance(unpenalised)


def test_escfr_transports_outcomes_as_well(design, rows):
    network, rows = backbones.Escfr(design), rows[: distances.ROWS]
    representation, outcomes = network.regressor.represent(rows.x), torch.zeros(1, len(rows), 2, requires_grad=True)
    network.objective(rows, even(rows), representation, outcomes).sum().backward()
    assert outcomes.grad[0].gather(1, 1 - rows.arm[:, None]).all()  # which no factual loss reaches


def test_drcfr_reweighs_rows_until_the_arms_look_alike(job, design, rows):
    network = trained(job, lambda: backbones.Drcfr(design))
    confounders = network.regressor.represent(rows.x)[:, :, :64]
    importance = network.importance(network.confounding(confounders), rows.arm)[0]
    assert gap_between_arms(rows.x[:, 0], rows, importance) < 0.5 * gap_between_arms(rows.x[:, 0], rows)
    outcomes = torch.zeros(1, len(rows), 2, requires_grad=True)
    loss = network.objective(rows, even(rows), network.regressor.represent(rows.x), outcomes)
    reweighted = network.factual(rows, even(rows) * importance, outcomes)
    torch.testing.assert_close(*(torch.autograd.grad(found, outcomes) for found in (loss, reweighted)))


def test_dragonnet_learns_the_propensity_and_its_targeting_step(job, design, rows):
    network = trained(job, lambda: backbones.Dragonnet(design))
    logits = network.treatment(network.regressor.represent(rows.x))
    assert cross_entropy(logits, rows.arm).mean() < 0.67  # a coin scores 0.69
    assert network.epsilon.all()


def test_pairnet_fits_differences_between_near_rows_of_other_arms(job, design, rows):
    network, rows = matching.Pairnet(design, trained(job, lambda: Tarnet(design))), rows[:200]
    without_s = replace(rows, s=rows.s[:, :0])
    chances, with_s = (network.neighbours(given, even(rows))[0] for given in (without_s, rows))
    assert not chances[rows.arm[:, None] == rows.arm].any()
    apart, apart_in_s = torch.cdist(rows.x, rows.x), torch.cdist(rows.s, rows.s)
    assert (chances * apart).sum(1).mean() < 0.85 * apart.mean()
    assert (with_s * apart_in_s).sum() < 0.9 * (chances * apart_in_s).sum()

    error = rows.x[:, :1] - rows.x[:, 0].mean()  # shared by neighbours, so it partly cancels in pairs
    shuffled = error[torch.randperm(200)]
    smooth, rough = (
        network.objective(without_s, even(rows), None, (rows.y[:, None] + e).expand(1, -1, 2))
        for e in (error, shuffled)
    )
    assert smooth < 0.6 * rough


def test_perfect_match_balances_each_batch(job, design, rows):
    rows, plan = replace(rows, s=rows.s[:, :0])[:500], Plan(epochs=10, batch_size=100, with_s=False)
    network = matching.PerfectMatch(design, train(job, "", lambda: matching.PropensityNetwork(1, 3, 2), plan).network)
    outcomes = (rows.y[:, None] + 1).repeat(1, 1, 2).requires_grad_()
    network.objective(rows, even(rows), None, outcomes).backward()
    weight = outcomes.grad[0].sum(1)  # of each row in the loss
    assert (weight @ rows.arm.float()).item() == pytest.approx(1, abs=1e-4)
    assert gap_between_arms(rows.x[:, 0], rows, weight) < 0.3 * gap_between_arms(rows.x[:, 0], rows)


@pytest.mark.parametrize("method", ["pairnet", "perfect-match"])
def test_only_the_s_variants_match_on_s(tmp_path, method):
    def predictions(method, data):
        return methods.fit(make_job(tmp_path, data, method=method, epochs=1, members=1)).predict(NEW_X).outcomes

    data = study(300)
    other = replace(data, s=data.s[::-1].copy())
    assert torch.equal(predictions(method, data), predictions(method, other))
    assert not torch.equal(predictions(f"{method}-s", data), predictions(f"{method}-s", other))


@pytest.mark.parametrize("method", ["r-learner", "dr-learner", "causal-forest"])
def test_the_propensity_saves_a_learner_whose_outcome_model_fails(tmp_path, monkeypatch, method):
    monkeypatch.setattr("pipcfr_cli.methods.trees.forest.TREES", 4)
    monkeypatch.setitem(boosting.FLEXIBLE, "min_data_in_leaf", 10_000)
    data = study(3000)
    chance = 1 / (1 + np.exp(-0.6 * data.x[:, :1]))
    data = replace(data, y=data.x[:, 0], x=data.x[:, 1:])  # no effect, and only the known propensity shows the cause

    def average(chance):
        job = make_job(tmp_path, replace(data, propensity=np.hstack([1 - chance, chance])), method=method)
        return methods.fit(job).predict(NEW_X[:, 1:]).effects.mean().abs()

    assert average(chance) < 0.15 < 0.4 < average(np.full_like(chance, 0.5))


def test_the_x_learner_trusts_the_effects_imputed_from_the_larger_arm():
    random = np.random.default_rng(0)
    x, arm = random.normal(size=(2000, 1)), (np.arange(2000) < 30).astype(int)
    rows = replace(study(2000), x=x, arm=arm, y=np.sin(3 * x[:, 0]) + arm, fold=np.arange(2000) % 5)
    sample = boosting.Observations(**vars(rows))
    boosters = {f"1.{name}": booster for name, booster in learners.x_learner(sample).items()}
    boosters["control"] = boosting.arm_outcome(sample, 0)
    trees = {name: BoostedTrees(booster.model_to_string()) for name, booster in boosters.items()}
    effects = learner_outcomes(trees, 2, NEW_X.T[:1]).diff(dim=0)
    assert (effects - 1).abs().mean() < 0.1
    assert np.abs(boosters["1.untreated"].predict(x) - 1).mean() > 0.5
