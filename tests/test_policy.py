from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import eye, kron

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.model.knapsack import Ladder, find_cutoff
from pipcfr_cli.model.policy import Policy, Recommender, Tariff

TWO, THREE = ["none", "mail"], ["none", "mail", "call"]


def recommend(policy, effects, arms=TWO, batch=7, cells=None, sizes=None):
    effects = np.array(effects, float).reshape(-1, len(arms) - 1)
    cells = effects[:, :0] if cells is None else cells
    sizes = np.ones(len(effects)) if sizes is None else sizes
    tariff = Tariff(policy, policy.costs(arms), [1] * (len(arms) - 1))
    parts = [slice(start, start + batch) for start in range(0, len(effects) + 1, batch)]
    batches = [tariff.options(effects[part], cells[part], sizes[part]) for part in parts]
    recommender = Recommender(tariff, lambda: batches)
    return np.concatenate([recommender.recommend(part) for part in batches])


def allocated(gains, costs, total, batch=1000, sizes=None):
    """The gain and the costs of what --spend picks."""
    names = [f"arm {arm}" for arm in range(gains.shape[1])]
    policy = Policy(cost=dict(zip(names, names, strict=True)), spend=total)
    chosen = recommend(policy, gains + costs, ["none", *names], batch, costs, sizes)
    taken = (chosen[:, None] == np.arange(1, len(names) + 1)) * (1 if sizes is None else sizes[:, None])
    return (gains * taken).sum(), (costs * taken).sum(1)


def best_gain(gains, costs, total, whole=True):
    one_arm = LinearConstraint(kron(eye(len(gains)), np.ones((1, gains.shape[1]))), ub=1)
    limits = [one_arm, LinearConstraint(costs.reshape(1, -1), ub=total)]
    options = {"mip_rel_gap": 1e-3, "presolve": False}
    return -milp(-gains.ravel(), integrality=whole, bounds=Bounds(0, 1), constraints=limits, options=options).fun


def stakes(kind, rows, arms, rng):
    costs, noise = rng.lognormal(size=(rows, arms)), rng.normal(size=(rows, arms))
    return {
        "plain": (noise + 0.5, costs),
        "ties": (noise.round() + 1, costs.round().clip(max=3)),
        "one rate": (costs / 2, costs),
        "refunds": (noise, costs - 1),
        "long tail": (costs**2 * (1 + noise / 10), costs**2),
    }[kind]


KINDS = ["plain", "ties", "one rate", "refunds", "long tail"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "arms"), [(1, 1), (4, 3), (12, 1), (25, 2)])
def test_spending_on_a_small_table_is_the_best_possible(kind, rows, arms):
    rng = np.random.default_rng(rows)
    for share in (0, 0.1, 0.5):
        gains, costs = stakes(kind, rows, arms, rng)
        total = float(round(share * abs(costs).sum() / arms, 2))
        gain, spent = allocated(gains, costs, total, batch=5)
        assert max(spent.sum(), sum(spent)) <= total
        assert gain >= 0.998 * best_gain(gains, costs, total) - 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_spending_on_a_long_table_nears_the_bound(kind):
    gains, costs = stakes(kind, 2000, 3, np.random.default_rng(0))
    for total in (10, 700):
        gain, spent = allocated(gains, costs, total)
        assert max(spent.sum(), sum(spent)) <= total
        fitting = gains * (costs <= total) if costs.min() >= 0 else gains
        assert gain >= 0.99 * best_gain(fitting, costs, total, whole=False)


def test_many_small_bargains_give_way_to_one_large_gain():
    gains, costs = np.array([[0.011]] * 1000 + [[95.0]]), np.array([[0.01]] * 1000 + [[95.0]])
    assert allocated(gains, costs, 100)[0] == pytest.approx(100.5, abs=0.05)


def test_a_counted_row_costs_and_gains_for_all_its_people():
    gain, spent = allocated(np.array([[3.0], [2], [1]]), np.ones((3, 1)), 10, sizes=np.array([11.0, 6, 4]))
    assert gain == 16 and spent.tolist() == [0, 6, 4]


def test_one_cost_for_all_fills_the_total_to_the_last_place():
    assert recommend(Policy(cost=0.04, spend=6), np.ones(200), batch=64).sum() == 150


def test_a_row_is_treated_when_its_worth_exceeds_the_cost():
    assert recommend(Policy(value=2, cost=3), [1, 1.5, 2, -4]).tolist() == [0, 0, 1, 0]


def test_a_negative_value_treats_the_rows_whose_outcome_falls():
    assert recommend(Policy(value=-1), [1, 0, -2]).tolist() == [0, 0, 1]


def test_letter_case_does_not_matter_in_the_arms_of_costs():
    assert Policy(cost={"Call": 5, "MAIL": 1}).costs(THREE) == [1, 5]


def test_the_best_arm_is_chosen_net_of_its_own_cost():
    policy = Policy(cost={"call": 5, "mail": 1})
    assert recommend(policy, [[3, 6], [3, 8], [0.5, 4]], THREE).tolist() == [1, 2, 0]


def test_a_budget_is_filled_exactly_when_all_rows_tie():
    assert recommend(Policy(budget=0.29), np.ones(100)).sum() == 29


def test_tied_rows_share_the_places_in_evaluation():
    ladder = Ladder.of(np.outer([5.0, 2, 2, 2, 2, -1], [0, 1]), np.outer(np.ones(6), [0, 1]), np.ones(6))
    assert find_cutoff(lambda: [ladder], 3).chances(ladder)[:, 1].tolist() == [1, 0.5, 0.5, 0.5, 0.5, 0]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from([0.0, 1.0, 1.0 + 2e-16, 2.5]) | st.floats(-1e30, 1e30), max_size=40),
    st.integers(0, 100),
    st.integers(1, 50),
)
def test_a_budget_takes_the_rows_that_a_full_sort_would(effects, percent, batch):
    best_first = [row for row in np.argsort(np.negative(effects), kind="stable") if effects[row] > 0]
    expected = best_first[: int(Fraction(percent, 100) * len(effects))]
    assert np.flatnonzero(recommend(Policy(budget=percent / 100), effects, batch=batch)).tolist() == sorted(expected)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"value": float("nan")}, "--value"),
        ({"value": 0}, "--value"),
        ({"cost": float("inf")}, "--cost"),
        ({"spend": 5}, "--cost"),
        ({"spend": -1, "cost": 1}, "--spend"),
        ({"spend": 5, "cost": 1, "budget": 0.5}, "one of them"),
        ({"budget": 20}, "--budget"),
        ({"budget": float("nan")}, "--budget"),
        ({"cost": {"mail": 1}}, "call"),
        ({"cost": {"mail": 1, "call": 1, "fax": 1}}, "fax"),
    ],
)
def test_a_bad_policy_is_refused_by_name(options, named):
    with pytest.raises(InputError, match=named):
        Policy(**options).costs(THREE)
