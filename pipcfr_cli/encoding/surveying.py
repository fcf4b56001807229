"""The survey: one pass that checks a table against its roles and learns how to encode it."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from pipcfr_cli.core import FOLDS, InputError, Progress, listing, refuse, silent
from pipcfr_cli.core.processes import ALONE, Processes, SharedError, share
from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.arms import Arms, Propensities, known_propensities
from pipcfr_cli.encoding.census import Census
from pipcfr_cli.encoding.columns import checksum
from pipcfr_cli.encoding.doses import Bands, find_bands
from pipcfr_cli.encoding.encoder import Encoder
from pipcfr_cli.encoding.follow_up import FollowUp
from pipcfr_cli.encoding.hints import hints
from pipcfr_cli.encoding.history import History, check_columns, survey_history
from pipcfr_cli.encoding.kinds import Kind, find_kinds, with_treatment
from pipcfr_cli.encoding.levels import Grouping
from pipcfr_cli.encoding.profile import Measures, Profile, bits
from pipcfr_cli.encoding.rows import Outcome, scramble
from pipcfr_cli.encoding.study import Outline, Study
from pipcfr_cli.encoding.views import viewed, with_constant
from pipcfr_cli.tables import Batch, Table, in_threads, label_key

MIN_ROWS = 20  # with an outcome
FEW_ROWS, FEW_CLUSTERS = 200, 30  # fewer get a warning
MAX_WIDTH = 20_000  # encoded columns
SHARE_SLACK, SHARE_ERRORS = 0.01, 5  # an arm's share may miss its propensity by this, plus so many standard errors
NO_OUTCOMES = "If the outcomes have not arrived yet, give earlier rows that have S and Y with --history."


@dataclass
class Findings:
    """What a survey saw. There is a study only if there are no problems."""

    problems: list[str]
    study: Study | None = None
    missing_treatment: int = 0
    arms: dict[str, tuple[int, int]] = field(default_factory=dict)  # rows, and those with no outcome
    outcome_mean: float | None = None
    kinds: dict[str, Kind] = field(default_factory=dict)
    empty_cells: dict[str, int] = field(default_factory=dict)
    history: History | None = None

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.arms.values())

    @property
    def control(self) -> str | None:
        return self.study.arms[0] if self.study else None

    def accepted(self) -> Study:
        if not self.study:
            raise InputError("\n".join(self.problems))
        return self.study

    def to_json(self) -> dict[str, object]:
        return {
            "rows": self.rows,
            "outcome_mean": self.outcome_mean,
            "rows_without_treatment": self.missing_treatment,
            "control": self.control,
            "arms": {label: {"rows": rows, "without_outcome": gaps} for label, (rows, gaps) in self.arms.items()},
            "columns": {name: {"kind": kind, "empty": self.empty_cells[name]} for name, kind in self.kinds.items()},
            "warnings": self.study.warnings if self.study else [],
            "problems": self.problems,
        }


def survey(table: Table, roles: Roles, progress: Progress = silent) -> Study:
    return checked(table, roles, None, progress).accepted()


def checked(
    table: Table, roles: Roles, history: Table | None, progress: Progress, processes: Processes = ALONE
) -> Findings:
    """Like `examine`, but problems with names are reported before any row is read."""
    refuse(resolved(table, roles, history is not None)[2])
    return examine(table, roles, progress, history, processes)


def examine(
    table: Table, roles: Roles, progress: Progress = silent, history: Table | None = None, processes: Processes = ALONE
) -> Findings:
    """It reads whatever columns it can find, and returns the problems. Several processes call it `together`."""
    table, roles, problems = resolved(table, roles, history is not None)
    if (
        any(name not in table.header for name in (roles.T, roles.Y, roles.uptake, roles.event) if name)
        or roles.clashes()
    ):
        return Findings(problems)
    try:
        if history:
            check_columns(history, roles)
        findings = _findings(table, roles, problems, None, progress, awaiting=history is not None, processes=processes)
        if history and findings.study:
            findings.study, findings.history = survey_history(history, findings.study, progress)
        (findings.study.warnings if findings.study else findings.problems).extend(
            hints(roles, table.header, findings.rows)
        )
        return findings
    except SharedError:
        raise
    except InputError as error:
        return Findings(list(dict.fromkeys([*problems, str(error)])))


def resolved(table: Table, roles: Roles, awaiting: bool) -> tuple[Table, Roles, list[str]]:
    """A table that is `awaiting` its outcomes need not have Y."""
    lacks_outcome = roles.Y not in table.header
    table = with_constant(table, roles.Y, np.nan) if lacks_outcome and awaiting else table
    roles, problems = roles.resolve(table.header)
    return (
        table,
        roles.limited_to(table.header),
        problems + [NO_OUTCOMES] * (lacks_outcome and not awaiting and bool(roles.S)),
    )


def resurvey(table: Table, trained: Outline, progress: Progress = silent, keep_s: bool = False) -> Study:
    """A new table, to be encoded with a saved model's X encoder, arms and unit of Y. `keep_s` is for fitting again."""
    roles = trained.roles
    table.header.require([*trained.x.sources, *filter(None, [roles.T, roles.Y, roles.uptake, roles.event])])
    return _findings(table, roles.limited_to(table.header), [], trained, progress, keep_s=keep_s).accepted()


def _findings(
    table: Table,
    roles: Roles,
    problems: list[str],
    trained: Outline | None,
    progress: Progress,
    awaiting: bool = False,
    processes: Processes = ALONE,
    keep_s: bool = False,
) -> Findings:
    """Rows that share an id are a cluster, or a model would be judged on people whom it has already seen."""
    bands = trained.bands if trained else find_bands(viewed(table, roles, None), roles) if roles.dose else None
    table = viewed(table, roles, bands)
    first = _Survey(table, roles, problems, trained, bands, awaiting, keep_s)
    findings = first.run(progress, processes)
    if findings.study and first.census.ids_repeat:
        clustered = roles.model_copy(update={"cluster": roles.id})
        findings = _Survey(table, clustered, [], trained, bands, awaiting, keep_s).run(progress, processes)
        remark = f"The id {roles.id!r} repeats, so the rows of each id are taken as a cluster."
        (findings.study.warnings if findings.study else findings.problems).insert(0, remark)
    return findings


def _own_batches(table: Table, columns: list[str], processes: Processes) -> Iterator[Batch]:
    """A stretch of the rows. Where their number is not known, all processes read them and take turns at the batches."""
    if table.rows is None:
        return islice(table.batches(columns), processes.rank, None, processes.size)
    return table.batches(columns, rows=share(table.rows, processes.rank, processes.size))


@dataclass
class _Totals:
    rows: int = 0  # with a treatment
    missing_treatment: int = 0
    content: int = 0  # a sum of hashes, for `Study.content`
    everything: int = 0  # and for `Study.fingerprint`
    bad_cells: dict[str, str] = field(default_factory=dict)  # a message for each column that has any

    def merge(self, other: _Totals) -> None:
        self.rows += other.rows
        self.missing_treatment += other.missing_treatment
        self.content += other.content
        self.everything += other.everything
        self.bad_cells = other.bad_cells | self.bad_cells


class _Survey:
    def __init__(
        self,
        table: Table,
        roles: Roles,
        problems: list[str],
        trained: Outline | None,
        bands: Bands | None,
        awaiting: bool,
        keep_s: bool,
    ) -> None:
        """With `awaiting`, the table may have few outcomes or none."""
        self.bands, self.awaiting, self.keep_s, self.follow_up = bands, awaiting, keep_s, FollowUp(roles)
        self.table, self.roles, self.problems, self.trained = table, roles, problems, trained
        kinds: dict[str, Kind] = dict.fromkeys(roles.categorical, "label")
        kinds |= {column.name: column.kind for column in trained.x.columns} if trained else {}
        kinds |= find_kinds(table, [name for name in (*roles.X, *roles.S, roles.Y) if name not in kinds], roles.T)
        self.x, self.s = (Profile({name: kinds[name] for name in names}) for names in (roles.X, roles.S))
        self.arms, self.census = Arms(roles, table.name), Census(roles, outcome_is_words=kinds[roles.Y] == "label")
        self.totals = _Totals()

    def run(self, progress: Progress, processes: Processes) -> Findings:
        for size, batch, measures in in_threads(self._measure, _own_batches(self.table, self.roles.columns, processes)):
            self.totals.merge(_Totals(len(batch), size - len(batch)))
            if measures:
                self._add(batch, *measures)
            progress("Reading", (self.totals.rows + self.totals.missing_treatment) * processes.size, self.table.rows)
        self._pool(processes)
        self.problems += [*self.totals.bad_cells.values(), *self._problems()]
        try:
            study = self._study()
        except InputError as error:
            self.problems.append(str(error))
            study = None
        sizes = self.arms.sizes
        sizes = dict(sorted(sizes.items(), key=lambda arm: float(arm[0]))) if self.bands else sizes
        mean = self.census.outcome.mean if self.census.outcome.count else None
        kinds, empty_cells = {**self.x.kinds, **self.s.kinds}, self.x.empty_cells() | self.s.empty_cells()
        return Findings(self.problems, study, self.totals.missing_treatment, sizes, mean, kinds, empty_cells)

    def _pool(self, processes: Processes) -> None:
        """Every process merges the same shares in the same order, so all agree to the last digit."""
        first, *others = processes.gather((self.x, self.s, self.arms, self.census, self.follow_up, self.totals))
        for other in others:
            for whole, part in zip(first, other, strict=True):
                whole.merge(part)  # type: ignore[attr-defined]
        self.x, self.s, self.arms, self.census, self.follow_up, self.totals = first

    def _measure(self, whole: Batch) -> tuple[int, Batch, tuple[Measures, Measures] | None]:
        batch = replace(with_treatment(whole, self.roles.T), problems={})
        batch.refuse_totals()
        return len(whole), batch, (self.x.measure(batch), self.s.measure(batch)) if len(batch) else None

    def _add(self, batch: Batch, x: Measures, s: Measures) -> None:
        y, weight, others = self.census.add(batch)
        self.arms.add(batch, ~np.isnan(y), (~np.isnan(y) | self.awaiting) & (weight != 0))
        self.follow_up.add(batch, y)
        self.x.add(x)
        self.s.add(s)
        hashes = _mix(_mix(batch.labels(self.roles.T).lookup(checksum), bits(y)), x.hashes)
        content = int(hashes.sum())
        for numbers in (batch.positions, s.hashes, *(values.view(np.uint64) for values in (y, weight, *others))):
            hashes = _mix(hashes, numbers)
        self.totals.merge(_Totals(content=content, everything=int(hashes.sum()), bad_cells=batch.problems or {}))

    def _problems(self) -> list[str]:
        name, roles, census, rows = self.table.name, self.roles, self.census, self.totals.rows
        if not rows + self.totals.missing_treatment:
            return [f"{name} has no rows below its header. Export the table again."]
        if roles.Y in self.totals.bad_cells:
            return [] if len(self.arms.sizes) > 1 else self.arms.problems()
        problems = self.arms.problems()
        if rows > 0 and (usable := rows if self.awaiting else census.outcome.count) < MIN_ROWS:
            count = f"{usable} have a treatment" + " and an outcome" * (not self.awaiting)
            problems = problems if len(self.arms.sizes) < 2 else []
            problems.append(f"{name} has too few rows to learn from: {count}, and at least {MIN_ROWS} are needed.")
            problems += [NO_OUTCOMES] * (rows >= MIN_ROWS and not self.trained)
        elif (
            rows and not self.awaiting and not census.outcome.varies and not (roles.event and not census.auxiliary.most)
        ):
            problems.append(f"{name}: the outcome {roles.Y!r} is the same in every row. Name a Y that varies.")
        if rows and roles.cluster and len(census.cluster_hashes) < FOLDS:
            problems.append(
                f"{name}: {roles.cluster!r} has {len(census.cluster_hashes)} clusters, and {FOLDS} are needed. "
                "Name a column with more, or move this one to X."
            )
        if roles.uptake and len(self.arms.sizes) > 2:
            problems.append(
                f"`uptake` is for one offer and a control, and {roles.T!r} has more arms. Keep the rows of two."
            )
        if rows and (key := roles.question) in ("uptake", "event") and not census.auxiliary.most:
            within = f" within the horizon, which is in the unit of {roles.Y!r}" * (key == "event")
            check = "`event` and `horizon`" if within else "`uptake`"
            problems.append(f"{name}: {getattr(roles, key)!r} is never 1{within}. Check {check}.")
        return problems + self.follow_up.problems(self.arms.sizes)

    def _study(self) -> Study | None:
        if len(self.arms.sizes) < 2:
            return None
        roles, census, trained = self.roles, self.census, self.trained
        named = trained.arms if trained else self.bands and self.bands.labels
        arms = self.arms.same_as(named) if named else self.arms.in_order()
        propensities = known_propensities(
            roles, trained.arms if trained else arms, (census.propensity_sum.least, census.propensity_sum.most)
        )
        if self.problems:
            return None
        sizes = {label_key(label): size for label, size in self.arms.sizes.items()}
        arm_rows, arm_missing = zip(*(sizes[label_key(arm)] for arm in arms), strict=True)
        warnings = self._warnings()
        if contradiction := self._contradiction(propensities, arms, list(arm_rows)):
            # A number from the roles of training need not hold for another table.
            propensities = [] if trained and not roles.propensity_columns else propensities
            warnings.append(
                f"{contradiction} " + ("Check `propensity`." if propensities else "Chances are estimated instead.")
            )
        if trained and not (self.keep_s or any(arm_missing)):  # S serves only to correct for missing outcomes
            roles = roles.model_copy(update={"S": []})
        x, s = trained.x if trained else self.x.encoder(with_calendar=True), self.s.encoder() if roles.S else Encoder()
        if x.width + s.width > MAX_WIDTH:
            raise InputError(
                f"X and S encode to over {MAX_WIDTH:,} columns, which is the limit. Use fewer with labels."
            )
        groupings = self._groupings()
        grouped = {grouping.column for grouping in groupings}
        unused = [name for e in (x, s) for name, at in e.slices.items() if at.start == at.stop and name not in grouped]
        if unused and not trained:
            warnings.append(f"Not used, being constant, empty or made of rare labels only: {listing(unused)}.")
        return Study(
            roles=roles,
            x=x,
            s=s,
            outcome=self._outcome(),
            bands=self.bands,
            arms=arms,
            arm_rows=list(arm_rows),
            arm_missing=list(arm_missing),
            missing_treatment=self.totals.missing_treatment,
            propensities=propensities,
            mean_weight=census.weight.mean,
            clusters=len(census.cluster_hashes) if roles.cluster else None,
            cluster_hashes=census.cluster_hashes.tobytes(),
            groupings=groupings,
            content=_digest(self.totals.content % 2**64),
            fingerprint=_digest(
                (
                    self.totals.everything % 2**64,
                    arms,
                    propensities,
                    self.x.kinds,
                    self.s.kinds,
                    *filter(None, [roles.question, roles.horizon, self.bands]),
                )
            ),
            warnings=warnings,
        )

    def _outcome(self) -> Outcome:
        if self.trained or self.awaiting:  # a history will give the unit
            return self.trained.outcome if self.trained else Outcome(kind="continuous", mean=0, scale=1)
        outcome, horizon = self.census.outcome.outcome(), self.roles.horizon
        return outcome.model_copy(update={"kind": "continuous", "low": 0.0, "high": horizon}) if horizon else outcome

    def _groupings(self) -> list[Grouping]:
        cluster = [Grouping(self.roles.cluster, "label")] if self.roles.cluster else []
        return cluster + [grouping for grouping in self.x.groupings() if grouping.column != self.roles.cluster]

    def _warnings(self) -> list[str]:
        warnings, census = self.table.notes, self.census
        if census.outcome.count < FEW_ROWS and not self.awaiting:
            warnings.append(
                f"Only {census.outcome.count} rows have an outcome: trust little beyond the average effect."
            )
        if self.bands and census.auxiliary.most >= (fence := self.bands.fences[1]):
            warnings.append(
                f"Some doses lie far above the rest, and count as {self.bands.doses[0] + fence:g}. Check them."
            )
        if self.roles.cluster and len(census.cluster_hashes) < FEW_CLUSTERS:
            warnings.append(f"With only {len(census.cluster_hashes)} clusters, intervals are rough.")
        if self.trained:
            roles = self.trained.roles
            named = filter(None, [roles.weight, roles.cluster, roles.count, *roles.propensity_columns])
            if absent := [name for name in named if name not in self.table.header]:
                warnings.append(f"The table lacks {listing(absent)}, which training used, so it is judged without.")
            warnings += [
                f"{column.name!r} has {column.novelty} in {count:,} rows."
                for column in self.trained.x.columns
                if column.kind == "label" and (count := column.unseen(self.x.spellings[column.name]))
            ]
        return warnings

    def _contradiction(self, propensities: Propensities, arms: list[str], arm_rows: list[int]) -> str | None:
        """A sentence, if the sizes of the arms contradict the propensities that the roles give."""
        units = len(self.census.cluster_hashes) or self.totals.rows
        for arm, rows, propensity in zip(arms, arm_rows, propensities, strict=False):
            expected = self.census.propensities[propensity].mean if isinstance(propensity, str) else propensity
            error = math.sqrt(expected * (1 - expected) / units) if expected else 0
            found = rows / self.totals.rows
            if expected and abs(found - expected) > SHARE_SLACK + SHARE_ERRORS * error:
                return f"Arm {arm!r} has {found:.1%} of the rows, but a stated chance of {expected:.1%}."
        return None


def _mix(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return scramble(hashes.astype(np.uint64) * np.uint64(0x100000001B3) + numbers.astype(np.uint64), seed=0)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
