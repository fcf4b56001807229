"""LightGBM's trees as matrix products (Nakandala and others, 2020), so that scoring needs no LightGBM."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

TREES_AT_ONCE = 25  # keeps the arrays small


class BoostedTrees:
    """Read from LightGBM's text. It is called on X [columns, rows], a tensor or its stand-in, and gives [1, rows]."""

    def __init__(self, text: str) -> None:
        head, *blocks = text.partition("end of trees")[0].split("\nTree=")
        trees = [{key: line.split() for key, line in re.findall(r"^(\w+)=(.*)", block, re.M)} for block in blocks]
        count, leaves = len(trees), max(len(tree["leaf_value"]) for tree in trees)
        self._logistic = "objective=binary" in head
        self._columns, thresholds = np.zeros((count, leaves - 1), int), np.zeros((count, leaves - 1))
        self._values = np.zeros((count, leaves))
        self._turns = np.zeros((count, leaves, leaves - 1))  # on the way to a leaf: 1 for right at a split, -1 for left
        for k, tree in enumerate(trees):
            splits = len(tree["leaf_value"]) - 1
            self._columns[k, :splits], thresholds[k, :splits] = tree["split_feature"], tree["threshold"]
            self._values[k, : splits + 1] = tree["leaf_value"]
            paths = {0: np.zeros(leaves - 1)}  # a split comes after its parent, and leaves count down from -1
            for split in range(splits):
                for turn, side in ((-1, "left_child"), (1, "right_child")):
                    paths[int(tree[side][split])] = paths[split] + turn * (np.arange(leaves - 1) == split)
            self._turns[k, : splits + 1] = [paths.get(~leaf, paths[0]) for leaf in range(splits + 1)]
        rounded = thresholds.astype(np.float32)
        self._thresholds = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)

    def __call__(self, x: Any) -> Any:
        total = x.new_tensor(self._values.sum(keepdims=True) * (not self._columns.size)) + x[:0].sum(0)
        for start in range(0, len(self._values) if self._columns.size else 0, TREES_AT_ONCE):
            some = slice(start, start + TREES_AT_ONCE)
            turns, thresholds = self._turns[some], x.new_tensor(self._thresholds[some].reshape(-1, 1))
            right = (x[self._columns[some].ravel()] - thresholds).sign().clamp_min(0).unflatten(0, (len(turns), -1))
            reached = (x.new_tensor(turns) @ right - x.new_tensor((turns > 0).sum(2, keepdims=True) - 1)).clamp_min(0)
            total = total + x.new_tensor(self._values[some].reshape(1, -1)) @ reached.flatten(0, 1)
        return total.sigmoid() if self._logistic else total


def learner_outcomes(trees: Mapping[str, BoostedTrees], arms: int, x: Any) -> Any:
    """[arms, rows] from the trees of the control's outcome, and each arm's under names such as "1.effect"."""
    found, places = {name: each(x) for name, each in trees.items()}, x.new_tensor(np.eye(arms)[..., None])
    outcomes = found["control"]
    for arm in range(1, arms):
        if (propensity := found.get(f"{arm}.chance")) is None:
            effect = found[f"{arm}.effect"]
        else:
            effect = propensity * found[f"{arm}.untreated"] + (1 - propensity) * found[f"{arm}.treated"]
        outcomes = outcomes + places[arm] * effect
    return outcomes
