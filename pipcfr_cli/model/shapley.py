"""Shapley values as weighted sums over coalitions: all of them if that is cheap, or else those of paired orders."""

import math
from collections import defaultdict
from itertools import product

import numpy as np

MOST_COALITIONS = 32  # each costs a run of the model; but one pair of orders is always taken


def coalitions(players: int) -> tuple[np.ndarray, np.ndarray]:
    """Who is in each coalition [coalitions, players], and the weight of its worth in each player's value, likewise."""
    return _every_coalition(players) if 2**players <= MOST_COALITIONS else _paired_orders(players)


def _every_coalition(players: int) -> tuple[np.ndarray, np.ndarray]:
    members = np.array(list(product([False, True], repeat=players)), bool)
    chances = np.array([1 / (players * math.comb(players - 1, others)) for others in range(players)])
    return members, np.where(members, 1, -1) * chances[members.sum(1, keepdims=True) - members]


def _paired_orders(players: int) -> tuple[np.ndarray, np.ndarray]:
    """An order and its reverse are exact wherever no more than two players act together."""
    random, pairs = np.random.RandomState(0), max((MOST_COALITIONS - 2) // (2 * players - 2), 1)
    weights: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(players))
    for _ in range(pairs):
        forward = random.permutation(players)
        for order in (forward, forward[::-1]):
            joined = np.zeros(players, bool)
            for player in order:
                weights[joined.tobytes()][player] -= 1 / (2 * pairs)
                joined[player] = True
                weights[joined.tobytes()][player] += 1 / (2 * pairs)
    return np.array([np.frombuffer(members, bool) for members in weights]), np.array(list(weights.values()))
