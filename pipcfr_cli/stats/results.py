"""What an evaluation found, in Y's unit. A measure that the table cannot support is None and is left out of JSON."""

import math
from importlib import import_module
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

NORMAL_975 = 1.959964  # standard errors either side of a 95% interval

Verdict = Literal["varies", "average-only", "undetected"]
Matching = Literal["knn", "psm"]


class Finding(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Interval(Finding):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def variance(self) -> float:
        """Of a normal estimate with as wide an interval."""
        return ((self.high - self.low) / 2 / NORMAL_975) ** 2

    def scaled(self, factor: float, shift: float = 0.0) -> Interval:
        low, high = sorted(shift + factor * end for end in (self.low, self.high))
        return Interval(estimate=shift + factor * self.estimate, low=low, high=high)

    def stretched(self, factor: float) -> Interval:
        """With both ends this many times as far from the estimate."""
        low, high = (self.estimate + factor * (end - self.estimate) for end in (self.low, self.high))
        return Interval(estimate=self.estimate, low=low, high=high)

    def widened(self, variance: float) -> Interval:
        below, above = (math.hypot(end - self.estimate, NORMAL_975 * variance**0.5) for end in (self.low, self.high))
        return Interval(estimate=self.estimate, low=self.estimate - below, high=self.estimate + above)

    def spanning(self, other: Interval) -> Interval:
        """The other's estimate, with a range that holds both."""
        return Interval(estimate=other.estimate, low=min(self.low, other.low), high=max(self.high, other.high))

    def moved(self, by: float) -> Interval:
        """The same range, or a little more, beside a better estimate."""
        better = self.estimate + by
        return self.spanning(Interval(estimate=better, low=better, high=better))


class Level(Finding):
    """The rows of one arm."""

    rows: int
    outcomes: int  # rows with an outcome and some weight
    clusters: int = Field(default=0, exclude=True)  # with an outcome, counted up to a few thousand
    raw_mean: float | None = None  # of those outcomes
    mean: Interval | None = None  # had every row been in this arm


class Group(Finding):
    """The predicted effect beside the observed one, for a quantile group or a subgroup."""

    label: str
    rows: int
    predicted: float | None = None
    observed: Interval | None = None


class Point(Finding):
    """A mean among the rows at one value of a column."""

    value: str  # a label, or the middle of a range
    mean: float
    on_scale: bool  # whether it is a range, and so has neighbours


class Driver(Finding):
    """A column along which the predicted effect changes."""

    column: str
    share: float  # of the variance of predicted effects that this column alone accounts for
    effects: list[Point] = Field(default=[], exclude=True)


class Histogram(Finding):
    edges: list[float]
    shares: list[float]


class Overlap(Finding):
    """How comparable an arm is with the control."""

    poor_share: float  # of rows that almost never get one of the two
    poor_where: str | None = None  # the kind of row that they mostly are
    ate_elsewhere: Interval | None = None  # among the other rows
    propensities: list[Histogram] = Field(default=[], exclude=True)  # of this arm, in the control's rows and its own


class Balance(Finding):
    """The largest standardised difference of any X column between an arm and the control."""

    before: float
    after: float  # weighting by the inverse propensity of each row's arm
    column: str  # the one that differs most after weighting
    by_chance: float  # what sampling alone seldom exceeds


class Arm(Finding):
    """One arm against the control."""

    ate: Interval | None = None
    att: Interval | None = None  # among the arm's own rows
    offer: Interval | None = None  # with `uptake`: the offer's effect on Y
    uptake: Interval | None = None  # and on uptake
    gap: Interval | None = None  # with a history: the part of `ate` that passes S by, where it could be measured
    overturning_gap: float | None = None  # where not, the gap that would bring the interval of `ate` to 0
    carriers: dict[str, float] | None = None  # the part of `ate` that goes through each of the main columns of S
    extrapolated: float | None = None  # the share of rows that the table cannot speak for; near 1 there is no `ate`
    lift: Interval | None = None  # as a share of the control's mean, where that is clearly positive
    verdict: Verdict | None = None
    autoc: Interval | None = None
    qini: Interval | None = None
    error_saved: Interval | None = None  # mean squared error of one constant effect, less the model's
    sensitivity: float | None = None  # the robustness value: see docs/evaluation.md
    calibration: list[Group] | None = None
    subgroups: list[Group] | None = None
    drivers: list[Driver] | None = None
    overlap: Overlap | None = None
    balance: Balance | None = None
    pehe: float | None = None
    ate_error: float | None = None
    coverage: float | None = None
    matching_noise: float | None = None  # about the PEHE that matching would give a perfect model
    spread: Histogram | None = Field(default=None, exclude=True)  # of predicted effects
    gain_curve: list[Interval] = Field(default=[], exclude=True)  # TOC(q) * q at even steps of q from 0 to 1

    @property
    def in_brief(self) -> str:
        average = self.ate and f"{self.ate.estimate:.3g} ({self.ate.low:.3g} to {self.ate.high:.3g})"
        return ", ".join(filter(None, [average or "no average", self.verdict]))


class PolicyValue(Finding):
    """What following `recommended` earns for each row of the table, net of costs, over three other plans."""

    shares: dict[str, float]  # of rows given each arm but the control
    spent: float | None = None  # on the whole table
    over_none: Interval | None = None
    over_all: dict[str, Interval | None]  # over giving every row that arm
    over_random: Interval | None = None  # over giving the same shares at random


class Terms(Finding):
    """A policy as it was given."""

    value: float
    cost: float | str | dict[str, float | str]
    per_unit: bool = False  # whether one cost is for each unit of a dose
    budget: float | None = None
    spend: float | None = None


class Rival(Finding):
    """One arm for all rows, or for as many at random as a limit allows."""

    arm: str
    gain: Interval
    behind: Interval | None = None  # the best arm, compared on the same rows


class Decision(Finding):
    """What to do. Gains are for each row of the table, over treating none, and net of costs."""

    action: Literal["target", "all", "none"]
    arm: str | None = None  # with `target`, the one that most rows get
    gain: Interval | None = None  # None where the table cannot answer
    shares: dict[str, float] = {}  # of rows, by arm; `all` falls short of 1 where a limit holds it back
    spent: float | None = None  # on the whole table
    best: Rival | None = None
    runner_up: Rival | None = None
    targeting: Interval | None = None  # what following the model gains over the best simple plan
    terms: Terms | None = None  # None if no policy was given


class NamedResponse(Finding):
    columns: list[str]
    weights: dict[str, float]  # by arm: the effect on Y of a response of typical size


class PostTreatment(Finding):
    """What S did for the default estimator."""

    narrowing: float | None = None  # the share by which the row intervals are narrower than without S
    noise_removed: float
    responses: list[NamedResponse]
    put_back: dict[str, float]  # by arm


class TrainingAccount(Finding):
    """A method's account of its own run."""

    method: str
    notes: list[str] = []
    post_treatment: PostTreatment | None = None
    curves: dict[str, list[float]] = Field(default={}, exclude=True)


class Survival(Finding):
    ended: float  # the share of rows that were seen to have the event within the horizon
    times: list[float]
    shares: dict[str, list[float]]  # by arm: of the rows that would be free of the event at each time


class Surrogacy(Finding):
    checked: bool
    gap: Interval | None = None  # of the arm where it is clearest


class HistoryFindings(Finding):
    rows: int
    explained: float  # by S, of the variance that X leaves in Y
    outside: float  # the share of the experiment's rows that lie where the history has none
    gap_from: Literal["experiment", "history"] | None = None


class Evaluation(Finding):
    decision: Decision | None = None
    rows: int  # with a treatment
    arms: dict[str, Arm]  # all but the control
    outcome: str = "Y"
    rows_without_treatment: int = 0
    rows_without_outcome: int = 0
    levels: dict[str, Level] = {}  # every arm, the control first; empty where the table lacks T or Y
    within: list[str] = []  # the columns of X, or the cluster, within whose groups the arms are compared
    assignment: Literal["known", "balanced"] | None = None  # the propensities are given, or X shows no selection
    dose: str | None = None  # the column, if the arms are doses
    uptake: str | None = None  # the column, if the effects are those of taking up an offer
    horizon: float | None = None  # if they are on the event-free time
    survival: Survival | None = None
    surrogacy: Surrogacy | None = None
    history: HistoryFindings | None = None
    by: str | None = None
    matched: Matching | None = None
    policy: PolicyValue | None = None
    training: TrainingAccount | None = None
    warnings: list[str] = []

    def rests_on_s(self, *arms: Arm) -> bool:
        """Whether the effect of any of these arms is taken to pass through S, with no outcomes to check that."""
        return bool(self.surrogacy) and not all(arm.gap for arm in arms)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def __repr__(self) -> str:
        arms = (f"{label!r}: {arm.in_brief}" for label, arm in self.arms.items())
        return f"<Effects on {self.outcome!r} in {self.rows:,} rows. {'; '.join(arms)}. Warnings: {len(self.warnings)}>"

    def _repr_html_(self, title: str = "") -> str | None:
        """For notebooks. The report is a later layer, and an environment made for scoring lacks its libraries."""
        try:
            notebook = import_module("pipcfr_cli.report.notebook")
        except ModuleNotFoundError:
            return None
        return notebook.embedded(self, title or f"Effects on {self.outcome}")
