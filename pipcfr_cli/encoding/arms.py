"""The treatment's arms: their sizes, which is the control, and their known propensities."""

import math
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from pipcfr_cli.core import InputError, listing, natural, nearest
from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.columns import by_label
from pipcfr_cli.encoding.doses import FEW_DOSES
from pipcfr_cli.tables import Batch, label_key
from pipcfr_cli.tables.cells import flag_synonyms

MAX_ARMS = 100
MIN_ARM_ROWS = 3  # with an outcome
SUM_TOLERANCE = 0.02  # for propensities rounded as in 0.33
EVIDENT_CONTROLS = [
    r"control|ctrl",
    r"0|n|f|none|placebo|hold[ _-]?out|untreated|(not|no)[ _-]treat(ed|ment)|control[ _-]?(group|arm)",
]

Propensities = list[float | str | None]  # by arm: a number, a column, or None for what the others leave


class Arms:
    """Counts rows by arm as batches come."""

    def __init__(self, roles: Roles, source: str) -> None:
        self._roles, self._source = roles, source
        self._spellings: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._observed: Counter[str] = Counter()
        self._usable: Counter[str] = Counter()

    def add(self, batch: Batch, observed: np.ndarray | bool = True, usable: np.ndarray | bool = True) -> None:
        """The masks say which rows have an outcome, and which count towards an arm's size."""
        labels = batch.labels(self._roles.T)
        self._refuse_too_many(labels.keys, labels.texts)
        self._spellings.update(labels.counts())
        for code, key in enumerate(labels.keys):
            rows = labels.codes == code
            self._first.setdefault(key, batch.where(int(rows.argmax())))
            self._observed[key] += int(np.count_nonzero(rows & observed))
            self._usable[key] += int(np.count_nonzero(rows & usable))

    def merge(self, other: Arms) -> None:
        self._refuse_too_many(other._first, list(other._spellings))
        self._spellings.update(other._spellings)
        self._first = other._first | self._first
        self._observed.update(other._observed)
        self._usable.update(other._usable)

    def _refuse_too_many(self, keys: Iterable[str], texts: list[str]) -> None:
        if len(self._first.keys() | keys) > MAX_ARMS:
            raise InputError(
                f"{self._source}: the treatment {self._roles.T!r} has over {MAX_ARMS} different values, such as "
                f"{listing(texts[:4])}. If it is an amount, such as a price, add `dose: true` to the roles."
            )

    @property
    def sizes(self) -> dict[str, tuple[int, int]]:
        """For each arm's label, its rows, and how many of them have no outcome."""
        counts, texts = by_label(self._spellings, self._roles.T)
        return {texts[key]: (counts[key], counts[key] - self._observed[key]) for key in sorted(counts, key=natural)}

    def problems(self) -> list[str]:
        sizes, column = self.sizes, self._roles.T
        if len(sizes) < 2:
            holds = f"only one value, {listing(sizes)}" if sizes else "no values"
            return [f"{self._source}: the treatment {column!r} has {holds}. Give rows of a control and a treated arm."]
        seems_a_dose = len(sizes) > FEW_DOSES and all(re.fullmatch(r"-?[\d.]+", label) for label in sizes)
        needs = "an outcome and a weight above 0" if self._roles.weight else "an outcome"
        return [
            f"{self._first[key]}: arm {label!r} of {column!r} has too few rows with {needs}: {self._usable[key]}, "
            f"where {MIN_ARM_ROWS} are needed. If it is a misspelling, a note or a row of totals, correct or delete it."
            + " If T is an amount, add `dose: true` to the roles."
            * seems_a_dose
            for label in sizes
            if self._usable[key := label_key(label)] < MIN_ARM_ROWS
        ]

    def in_order(self) -> list[str]:
        """The labels, the control first."""
        labels, named = list(self.sizes), self._roles.control
        control = _find(named, labels, "control") if named else evident_control(labels)
        if control is None:
            raise InputError(
                f"{self._source}: say which arm of {self._roles.T!r} is the control, by adding `control: LABEL` to "
                f"the roles, or `control=` to an Estimator. The arms are {listing(labels, MAX_ARMS)}."
            )
        return [control, *(label for label in labels if label != control)]

    def same_as(self, trained: list[str]) -> list[str]:
        """This table's labels for the arms of a saved model, if it has just those. Y and N may be 1 and 0 here."""
        own = {label_key(label): label for label in self.sizes}
        own |= {other: own[key] for other, key in flag_synonyms(own).items()}
        if len(self._first) != len(trained) or not own.keys() >= set(map(label_key, trained)):
            raise InputError(
                f"{self._source}: the arms of {self._roles.T!r} are {listing(self.sizes, MAX_ARMS)}, and the model's "
                f"are {listing(trained, MAX_ARMS)}. Give a table with the model's arms."
            )
        return [own[label_key(label)] for label in trained]


def evident_control(labels: list[str]) -> str | None:
    for pattern in EVIDENT_CONTROLS:
        found = [label for label in labels if re.fullmatch(pattern, label_key(label))]
        is_letter = len(found) == 1 and label_key(found[0]) in ("n", "f")
        if len(found) == 1 and (not is_letter or set(map(label_key, labels)) in ({"n", "y"}, {"f", "t"})):
            return found[0]
    return None


def _find(name: str, labels: list[str], key: str) -> str:
    for label in labels:
        if label_key(label) == label_key(name):
            return label
    raise InputError(f"{key} in the roles: the treatment has no arm {name!r}. {nearest(name, labels)}")


def known_propensities(roles: Roles, arms: list[str], sums: tuple[float, float]) -> Propensities:
    """The roles' propensities by arm. `sums` is the least and the most that they add up to in any row."""
    given = roles.propensity
    if given is None:
        return []
    if not isinstance(given, dict):
        if len(arms) > 2 and isinstance(given, float) and math.isclose(given * len(arms), 1, abs_tol=SUM_TOLERANCE):
            return [1 / len(arms)] * len(arms)
        if len(arms) > 2:
            example = ", ".join(f"{arm}: {1 / len(arms):.2f}" for arm in arms)
            raise InputError(f"propensity in the roles: give one for each arm, as in `propensity: {{{example}}}`.")
        given = {arms[1]: given}
    by_arm = {_find(name, arms, "propensity"): propensity for name, propensity in given.items()}
    absent = [arm for arm in arms if arm not in by_arm]
    if len(absent) > 1 or len(by_arm) < len(given):
        raise InputError(f"propensity in the roles: give just one for each arm of {listing(arms, MAX_ARMS)}.")
    if any(isinstance(propensity, float) and not 0 < propensity < 1 for propensity in by_arm.values()):
        raise InputError("propensity in the roles: a chance must be above 0 and below 1, as in 0.5.")
    if sums[1] >= 1 if absent else max(1 - sums[0], sums[1] - 1) > SUM_TOLERANCE:
        raise InputError("propensity in the roles: the chances of all the arms must add up to 1 in every row.")
    return [by_arm.get(arm) for arm in arms]


def read_propensities(batch: Batch, propensities: Propensities) -> np.ndarray:
    """[rows, arms], adding up to 1."""
    values = np.zeros((len(propensities), len(batch)))
    for arm, propensity in enumerate(propensities):
        values[arm] = batch.numbers([propensity])[0] if isinstance(propensity, str) else propensity or 0
    if None in propensities:
        values[propensities.index(None)] = 1 - values.sum(axis=0)
    return (values / values.sum(axis=0)).T
