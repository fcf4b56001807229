import numpy as np
import ot
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch.nn.functional import elu, normalize

from pipcfr_cli.engine.layers import Mlp
from pipcfr_cli.engine.step import orthogonalised
from pipcfr_cli.methods.neural import distances
from pipcfr_cli.methods.neural.losses import pip_loss


@pytest.fixture
def clouds():
    """Two members' points on the unit sphere, in two arms that lie apart, with unequal weights."""
    torch.manual_seed(0)
    arm = (torch.rand(60) < 0.3).long()
    return normalize(torch.randn(2, 60, 5) + arm[:, None], dim=2).double(), arm, torch.rand(2, 60).double()


def by_arm(clouds, member):
    points, arm, weight = clouds
    for side in (0, 1):
        mass = weight[member, arm == side].numpy()
        yield points[member, arm == side].numpy()
        yield mass / mass.sum()


@pytest.mark.parametrize("shared", [True, False])
def test_members_and_towers_are_separate_plain_networks(shared):
    torch.manual_seed(0)
    network, x = Mlp(3, [4, 5, 6, 2], towers=2), torch.randn(7, 4) if shared else torch.randn(3, 7, 4)
    for parameter in network.parameters():
        parameter.data.normal_()
    for member in range(3):
        for tower in range(2):
            own = slice(5 * tower, 5 * tower + 5)
            hidden = (x if shared else x[member]) @ network.first.weight[member, own].T
            hidden = hidden + network.first.bias[member, own].T
            for layer in network.rest:
                hidden = elu(hidden) @ layer.weight[2 * member + tower].T + layer.bias[2 * member + tower].T
            torch.testing.assert_close(network(x)[member, :, 2 * tower : 2 * tower + 2], hidden, atol=1e-4, rtol=1e-4)


def test_mmd_agrees_with_scikit_learns_kernel(clouds):
    for member, found in enumerate(distances.mmd(*clouds, arms=2)):
        a, p, b, q = by_arm(clouds, member)
        within = p @ rbf_kernel(a, gamma=1 / 8) @ p + q @ rbf_kernel(b, gamma=1 / 8) @ q
        assert found == pytest.approx(within - 2 * p @ rbf_kernel(a, b, gamma=1 / 8) @ q)


def test_wasserstein_agrees_with_pot(clouds):
    for member, found in enumerate(distances.wasserstein(*clouds, arms=2)):
        a, p, b, q = by_arm(clouds, member)
        assert found == pytest.approx(ot.sinkhorn2(p, q, ot.dist(a, b, "euclidean"), reg=0.1), rel=0.02)


def test_unbalanced_transport_agrees_with_pot(clouds):
    for member, found in enumerate(distances.unbalanced(*clouds, arms=2)):
        a, p, b, q = by_arm(clouds, member)
        plan = ot.sinkhorn_unbalanced(p, q, ot.dist(a, b), reg=0.2, reg_m=1.0, reg_type="kl")
        assert found == pytest.approx(np.sum(plan * ot.dist(a, b)), rel=0.02)


@pytest.mark.parametrize("distance", [distances.mmd, distances.wasserstein, distances.unbalanced])
@pytest.mark.parametrize("only", [0, 1])
def test_a_batch_with_one_arm_has_no_distance_and_no_gradient(clouds, distance, only):
    points, arm, weight = clouds
    points = points.float().requires_grad_()
    found = distance(points, torch.full_like(arm, only), weight.float(), 2)
    assert not found.any()
    assert not torch.autograd.grad(found.sum(), points)[0].any()


def test_the_pip_loss_is_equation_11():
    torch.manual_seed(0)
    f, q, y, t, row = torch.randn(9, 2), torch.randn(9, 2), torch.randn(9), torch.randint(2, (9,)), torch.arange(9)
    factual, counterfactual = f[row, t] - y, f[row, 1 - t] - q[row, 1 - t]
    printed = factual**2 + counterfactual**2 - 2 * factual * counterfactual
    torch.testing.assert_close(pip_loss(f[None], q[None], t, y)[0], printed)


@pytest.mark.parametrize("inputs", [3, 40])
def test_muons_step_keeps_the_singular_vectors_and_levels_the_values(inputs):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, 16, inputs), full_matrices=False)
    values = torch.logspace(-5, -6, left.shape[2])
    found = left.mT @ orthogonalised(left * values @ right) @ right.mT
    levelled = found.diagonal(dim1=1, dim2=2)
    assert levelled.min() > 0.6 and levelled.max() < 1.25 and (found - levelled.diag_embed()).abs().max() < 1e-3
    assert not orthogonalised(torch.zeros(2, 16, inputs)).any()
