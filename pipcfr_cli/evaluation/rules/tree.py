"""The policy tree (Athey and Wager, 2021): the shallow tree whose leaves' arms have the largest sum of scores.

Two levels are searched at once, since a split may pay only through the next. A split stays only if its gain is clear
of the noise, by a margin that grows with the number of splits that it was picked from.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from pipcfr_cli.evaluation.rules.columns import Binned

PAIRED_COLUMNS = 16  # the most promising, among which two levels are searched at once
DISTINCT_THRESHOLDS = 6  # neighbours are so alike that all of a column's count as this many tries
LEAST_MARGIN = 1.5  # standard errors, for a split that had no rival
FEWEST_ROWS = 20  # in a leaf
PRICE_STEPS = 12
TIE_BREAK = 1e-3  # the weight of a gain beside that of its lower bound


@dataclass(frozen=True)
class Split:
    column: int
    chosen: tuple[bool, ...]  # for each bin, whether it goes to `yes`
    yes: Tree
    no: Tree
    tries: float  # the logarithm of the number of splits that it was picked from


Tree = Split | int  # a leaf is its arm


def assign(tree: Tree, bins: np.ndarray) -> np.ndarray:
    """Each row's arm, given its bins [columns, rows]."""
    if not isinstance(tree, Split):
        return np.full(bins.shape[1], tree)
    return np.where(np.array(tree.chosen)[bins[tree.column]], assign(tree.yes, bins), assign(tree.no, bins))


def splits(tree: Tree) -> list[Split]:
    return [tree, *splits(tree.yes), *splits(tree.no)] if isinstance(tree, Split) else []


def margin(tries: float | np.ndarray) -> np.ndarray:
    """In standard errors: about what the best of so many tries reaches by chance alone, and a little more."""
    return np.sqrt(LEAST_MARGIN**2 + 2 * tries)


@dataclass(frozen=True)
class Evidence:
    """The rows that shape a tree."""

    bins: np.ndarray  # [columns, rows]
    gains: np.ndarray  # [arms, rows], weighted, and 0 for the control
    uses: np.ndarray  # [arms, rows], weighted: what each takes of a limit
    weight: np.ndarray
    cluster: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Evidence:
        return Evidence(*(part.compress(rows, -1) for part in vars(self).values()))

    def under(self, tree: Tree, values: np.ndarray) -> np.ndarray:
        """[rows]: the `gains` or the `uses` of the tree's arms."""
        return values[assign(tree, self.bins), np.arange(values.shape[1])]

    def beats(self, tree: Tree, simpler: Tree, tries: float) -> bool:
        ahead = self.under(tree, self.gains) - self.under(simpler, self.gains)
        by_cluster = np.bincount(self.cluster, ahead - self.weight * ahead.sum() / self.weight.sum())
        return bool(ahead.sum() > margin(tries) * math.sqrt((by_cluster**2).sum()))


class Candidates(NamedTuple):
    """The ways to split the rows of a node by one column."""

    column: int
    chosen: np.ndarray  # [candidates, bins]
    tries: np.ndarray  # [candidates]


class Search:
    """The best split of one node's rows. Gains are measured from those of its best single arm."""

    def __init__(self, columns: Sequence[Binned], rows: Evidence) -> None:
        self.columns, self.bins, self.arm = columns, rows.bins, int(rows.gains.sum(1).argmax())
        ahead = rows.gains - rows.gains[self.arm]
        self._parts = [*ahead, *ahead**2, np.ones(ahead.shape[1])]
        self._sums = [self._summed(bins, column.size) for column, bins in zip(columns, rows.bins, strict=True)]
        self._candidates = [found for place in range(len(columns)) if len((found := self._ways(place)).tries)]

    def _summed(self, cells: np.ndarray, size: int) -> np.ndarray:
        """[cells, parts]: each arm's gain, then each one's sum of squares, then the rows."""
        cells = cells.astype(np.intp)
        return np.stack([np.bincount(cells, part, size) for part in self._parts], 1)

    def _ways(self, place: int) -> Candidates:
        sums, size = self._sums[place], self.columns[place].size
        rows, filled = sums[:, -1], sums[:, -1] > 0
        if self.columns[place].source.is_ordered:
            below = np.arange(size) <= np.flatnonzero(filled[:-1])[:, None]
            chosen = np.vstack([below, *[below[:-1] | (np.arange(size) == size - 1)] * bool(filled[-1])])
            tries = np.full(len(chosen), math.log(min(len(chosen) - 1, DISTINCT_THRESHOLDS) if len(chosen) > 1 else 1))
        else:  # each label alone, and the labels that gain most from each arm
            means = (sums[:, : len(self._parts) // 2] / rows.clip(min=1)[:, None]).T
            leading = [arm >= arm[filled, None] for arm in means]
            chosen = np.unique(np.vstack([np.eye(size, dtype=bool), *leading]) & filled, axis=0)
            tries = np.log([max(math.comb(int(filled.sum()), int(many)) / 2, 1) for many in chosen.sum(1)])
        enough = np.minimum(chosen @ rows, ~chosen @ rows) >= FEWEST_ROWS
        return Candidates(place, chosen[enough], tries[enough] + math.log(len(self.columns)))

    def _leaf(self, sums: np.ndarray, margins: np.ndarray | float) -> np.ndarray:
        """The best arm's gain in sums [..., parts], less so many standard errors."""
        gains, squares = np.split(sums[..., :-1], 2, -1)
        return (gains - np.asarray(margins)[..., None] * np.sqrt(squares.clip(min=0))).max(-1)

    def _halves(self, sums: np.ndarray, ways: Candidates, margins: np.ndarray | float) -> np.ndarray:
        """[..., candidates]: the worth of both leaves, from sums [..., bins, parts]."""
        yes = ways.chosen @ sums
        no = sums.sum(-2, keepdims=True) - yes
        return np.where(np.minimum(yes[..., -1], no[..., -1]) >= FEWEST_ROWS, 1, 0) * (
            self._leaf(yes, margins) + self._leaf(no, margins)
        )

    def _one_level(self, ways: Candidates) -> np.ndarray:
        """[2, candidates]: the lower bounds of the gains, and the gains."""
        return np.stack([self._halves(self._sums[ways.column], ways, at) for at in (margin(ways.tries), 0.0)])

    def _two_levels(self, ways: Candidates, others: Sequence[Candidates]) -> np.ndarray:
        """Likewise, with each side split again at its best."""
        sides = np.stack([ways.chosen, ~ways.chosen])  # [2, candidates, bins]
        best = np.stack([self._leaf(sides @ self._sums[ways.column], at) for at in (margin(ways.tries), 0.0)])
        for other in others:
            size, other_size = ways.chosen.shape[1], other.chosen.shape[1]
            joint = self._summed(
                self.bins[ways.column].astype(np.intp) * other_size + self.bins[other.column], size * other_size
            )
            sums = (sides @ joint.reshape(size, -1)).reshape(*sides.shape[:2], other_size, -1)
            bounds = self._halves(sums, other, margin(ways.tries[:, None] + other.tries))
            gains = np.take_along_axis(self._halves(sums, other, 0.0), bounds.argmax(-1)[..., None], -1)[..., 0]
            best = np.where(bounds.max(-1) > best[0], [bounds.max(-1), gains], best)
        return best.sum(1)

    def _promise(self, ways: Candidates) -> float:
        """The largest contrast between two sides in any arm's mean gain, beyond what chance gives."""
        sums = self._sums[ways.column]
        yes, (gains, squares) = ways.chosen @ sums, np.split(sums.sum(0)[:-1], 2)
        share = yes[:, -1:] / sums[:, -1].sum()
        contrasts = (yes[:, : len(gains)] - share * gains) ** 2 / (share * (1 - share) * squares).clip(min=1e-300)
        return float((contrasts.max(1) - 2 * ways.tries).max())

    def best(self, levels: int) -> Split | None:
        """With leaves still to be grown. The lower bounds pick the column, and the gains then pick where to cut it."""
        candidates = self._candidates
        if not candidates:
            return None
        if levels > 1:
            candidates = sorted(candidates, key=self._promise, reverse=True)[:PAIRED_COLUMNS]
        worths = [self._two_levels(ways, candidates) if levels > 1 else self._one_level(ways) for ways in candidates]
        scores = [bounds + TIE_BREAK * gains for bounds, gains in worths]
        place = int(np.argmax([score.max() for score in scores]))
        ways, gains = candidates[place], worths[place][1]
        way = np.where(ways.tries <= ways.tries[scores[place].argmax()], gains, -np.inf).argmax()
        return self._split(ways, int(way))

    def _split(self, ways: Candidates, way: int) -> Split:
        """Bins that hold none of these rows go with the larger side, or for a flag with its no."""
        chosen, rows = ways.chosen[way].copy(), self._sums[ways.column][:, -1]
        source, unseen = self.columns[ways.column].source, rows == 0
        if source.is_ordered:
            unseen[:-1] = False
        chosen[unseen] = chosen[0] if source.column.kind == "flag" else chosen @ rows > rows.sum() / 2
        return Split(ways.column, tuple(chosen.tolist()), self.arm, self.arm, float(ways.tries[way]))


def grow(columns: Sequence[Binned], rows: Evidence, depth: int, strict: bool = True) -> Tree:
    """Unless it is `strict`, it looks one level ahead and keeps any split that gains."""
    best: Tree = int(rows.gains.sum(1).argmax())
    if not depth or not rows.weight.sum():
        return best
    search, tried = Search(columns, rows), None
    for levels in (1, 2)[: depth if strict else 1]:
        split = search.best(levels)
        if split is None or split == tried:
            break
        tried, yes = split, np.array(split.chosen)[rows.bins[split.column]]
        sides = [grow(columns, rows[side], depth - 1, strict) for side in (yes, ~yes)]
        tree = replace(split, yes=sides[0], no=sides[1])
        if sides[0] == sides[1]:
            continue
        is_simpler = len(splits(tree)) <= len(splits(best))
        gains_more = rows.under(tree, rows.gains).sum() > rows.under(best, rows.gains).sum()
        if gains_more and (is_simpler or not strict or rows.beats(tree, best, split.tries)):
            best = tree
    return best


def grow_within(columns: Sequence[Binned], rows: Evidence, depth: int, limit: float, sampled: float) -> Tree:
    """The best tree found whose mean use keeps to the limit, in a table of which these rows are the share `sampled`.

    A price on the use is raised until the tree fits, and the cuts of those that just fit or just fail are then moved.
    """

    def worth(tree: Tree) -> float:
        used = rows.under(tree, rows.uses)
        doubt = 3 * math.sqrt(len(used) * (1 - sampled)) * used.std()
        fits = used.sum() + doubt <= limit * rows.weight.sum() * (1 + 1e-12)
        return float(rows.under(tree, rows.gains).sum()) if fits else -math.inf

    free = grow(columns, rows, depth)
    if limit == math.inf or worth(free) > -math.inf:
        return free

    def near_the_limit(first: Tree) -> Iterator[Tree]:
        cheap, dear = 0.0, 2 * abs(rows.gains).sum() / abs(rows.uses).sum()
        edge: dict[bool, Tree] = {False: free, True: 0}
        for _ in range(PRICE_STEPS):
            price = (cheap + dear) / 2
            tree = _grown_from(first, columns, replace(rows, gains=rows.gains - price * rows.uses), depth)
            fits = worth(tree) > -math.inf
            cheap, dear = (cheap, price) if fits else (price, dear)
            edge[fits] = tree
            yield tree
        yield from (moved for tree in edge.values() for moved in _moved(tree, columns))

    # At a high price one level shows only noise, so the split that proved itself at no price is tried as the first too.
    firsts: list[Tree] = [0, *splits(free)[: depth > 1]]
    best = max(chain(range(len(rows.gains)), _moved(free, columns), *map(near_the_limit, firsts)), key=worth)
    while simpler := [
        tree
        for tree, tries in _shortened(best, len(rows.gains))
        if worth(tree) > -math.inf and not rows.beats(best, tree, tries)
    ]:
        best = max(simpler, key=worth)
    return best


def _grown_from(first: Tree, columns: Sequence[Binned], rows: Evidence, depth: int) -> Tree:
    """With any split that gains; and if `first` is a split, with that at the root."""
    if not isinstance(first, Split):
        return grow(columns, rows, depth, strict=False)
    chosen = np.array(first.chosen)[rows.bins[first.column]]
    yes, no = (grow(columns, rows[side], depth - 1, strict=False) for side in (chosen, ~chosen))
    return yes if yes == no else replace(first, yes=yes, no=no)


def _moved(tree: Tree, columns: Sequence[Binned]) -> Iterator[Tree]:
    """The tree with any one threshold elsewhere, or any one label on the other side."""
    if isinstance(tree, Split):
        *bins, last = tree.chosen
        for place in range(len(bins) - 1 if columns[tree.column].source.is_ordered else len(bins)):
            if columns[tree.column].source.is_ordered:
                yield replace(tree, chosen=(*(other <= place for other in range(len(bins))), last))
            else:
                yield replace(tree, chosen=(*(side != (other == place) for other, side in enumerate(bins)), last))
        yield from (replace(tree, yes=side) for side in _moved(tree.yes, columns))
        yield from (replace(tree, no=side) for side in _moved(tree.no, columns))


def _shortened(tree: Tree, arms: int) -> Iterator[tuple[Tree, float]]:
    """The tree without any one split, and the tries which that split must make up for. Fitting a limit excuses them
    where the other choice is to treat no one."""
    if isinstance(tree, Split):
        yield from ((arm, tree.tries * bool(arm)) for arm in range(arms))
        yield from ((side, tree.tries) for side in (tree.yes, tree.no) if isinstance(side, Split))
        for name, other in (("yes", tree.no), ("no", tree.yes)):
            for side, tries in _shortened(getattr(tree, name), arms):
                if side != other:
                    yield replace(tree, yes=side) if name == "yes" else replace(tree, no=side), tries
