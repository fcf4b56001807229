from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.model.policy import Policy, Recommender

TWO, THREE = ["none", "mail"], ["none", "mail", "call"]


def recommend(policy, effects, arms=TWO, batch=7):
    effects = np.array(effects, float).reshape(-1, len(arms) - 1)
    batches = [effects[start : start + batch] for start in range(0, len(effects) + 1, batch)]
    recommender = Recommender(policy, arms, lambda: batches)
    return np.concatenate([recommender.recommend(part) for part in batches])


def test_a_row_is_treated_when_its_worth_exceeds_the_cost():
    assert recommend(Policy(value=2, cost=3), [1, 1.5, 2, -4]).tolist() == [0, 0, 1, 0]


def test_a_negative_value_treats_the_rows_whose_outcome_falls():
    assert recommend(Policy(value=-1), [1, 0, -2]).tolist() == [0, 0, 1]


def test_letter_case_does_not_matter_in_the_arms_of_costs():
    assert Policy(cost={"Call": 5, "MAIL": 1}).costs(THREE).tolist() == [1, 5]


def test_the_best_arm_is_chosen_net_of_its_own_cost():
    policy = Policy(cost={"call": 5, "mail": 1})
    assert recommend(policy, [[3, 6], [3, 8], [0.5, 4]], THREE).tolist() == [1, 2, 0]


def test_a_budget_is_filled_exactly_when_all_rows_tie():
    assert recommend(Policy(budget=0.29), np.ones(100)).sum() == 29


def test_tied_rows_share_the_places_in_evaluation():
    effects = np.array([[5.0], [2], [2], [2], [2], [-1]])
    probabilities = Recommender(Policy(budget=0.5), TWO, lambda: [effects]).probabilities(effects)
    assert probabilities[:, 0].tolist() == [1, 0.5, 0.5, 0.5, 0.5, 0]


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
        ({"budget": 20}, "--budget"),
        ({"budget": float("nan")}, "--budget"),
        ({"cost": {"mail": 1}}, "call"),
        ({"cost": {"mail": 1, "call": 1, "fax": 1}}, "fax"),
    ],
)
def test_a_bad_policy_is_refused_by_name(options, named):
    with pytest.raises(InputError, match=named):
        Policy(**options).costs(THREE)
