"""The survey: one pass that checks a table against its roles and learns how to encode it."""

import hashlib
import math
from dataclasses import dataclass, field, replace

import numpy as np

from pipcfr_cli.encoding.arms import Arms, Chances, known_chances
from pipcfr_cli.encoding.columns import checksum
from pipcfr_cli.encoding.encoded import scramble
from pipcfr_cli.encoding.encoder import Encoder
from pipcfr_cli.encoding.kinds import Kind, find_kinds, with_treatment
from pipcfr_cli.encoding.levels import Grouping
from pipcfr_cli.encoding.profile import Measures, Profile, bits
from pipcfr_cli.encoding.study import Study
from pipcfr_cli.encoding.tally import Tally
from pipcfr_cli.errors import InputError
from pipcfr_cli.names import listing
from pipcfr_cli.progress import Progress, silent
from pipcfr_cli.roles import Roles
from pipcfr_cli.settings import FOLDS
from pipcfr_cli.tables import Batch, Table, in_threads, label_key

MIN_ROWS = 20  # with an outcome
FEW_ROWS = 200
FEW_CLUSTERS = 30
MAX_WIDTH = 20_000


@dataclass
class Findings:
    """What a survey saw. There is a study only if there are no problems."""

    problems: list[str]
    study: Study | None = None
    untreated: int = 0
    arms: dict[str, tuple[int, int]] = field(default_factory=dict)  # rows, and those with no outcome
    outcome_mean: float | None = None
    kinds: dict[str, Kind] = field(default_factory=dict)
    empty_cells: dict[str, int] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.arms.values())

    @property
    def control(self) -> str | None:
        return self.study.arms[0] if self.study else None

    def to_json(self) -> dict[str, object]:
        return {
            "rows": self.rows,
            "outcome_mean": self.outcome_mean,
            "rows_without_treatment": self.untreated,
            "control": self.control,
            "arms": {label: {"rows": rows, "without_outcome": gaps} for label, (rows, gaps) in self.arms.items()},
            "columns": {name: {"kind": kind, "empty": self.empty_cells[name]} for name, kind in self.kinds.items()},
            "warnings": self.study.warnings if self.study else [],
            "problems": self.problems,
        }


def survey(table: Table, roles: Roles, progress: Progress = silent) -> Study:
    """The study, or an error that lists every problem. Problems with names are reported before any row is read."""
    if problems := roles.resolve(table.header)[1]:
        raise InputError("\n".join(problems))
    return _study(examine(table, roles, progress))


def examine(table: Table, roles: Roles, progress: Progress = silent) -> Findings:
    """Like `survey`, but it reads whatever columns it can find, and returns the problems."""
    roles, problems = roles.resolve(table.header)
    roles = roles.limited_to(table.header)
    if roles.T not in table.header or roles.Y not in table.header:
        return Findings(problems)
    try:
        return _findings(table, roles, problems, None, progress)
    except InputError as error:
        return Findings(list(dict.fromkeys([*problems, str(error)])))


def resurvey(table: Table, trained: Study, progress: Progress = silent) -> Study:
    """A new table, to be encoded with a saved model's X encoder, arms and unit of Y."""
    table.header.require([*trained.x.sources, trained.roles.T, trained.roles.Y])
    return _study(_findings(table, trained.roles.limited_to(table.header), [], trained, progress))


def _findings(table: Table, roles: Roles, problems: list[str], trained: Study | None, progress: Progress) -> Findings:
    """Rows that share an id are a cluster, or a model would be judged on people whom it has already seen."""
    first = _Survey(table, roles, problems, trained)
    findings = first.run(progress)
    if findings.study and first.tally.ids.repeat:
        findings = _Survey(table, roles.model_copy(update={"cluster": roles.id}), [], trained).run(progress)
        remark = f"The id {roles.id!r} repeats, so the rows of each id are taken as a cluster."
        (findings.study.warnings if findings.study else findings.problems).insert(0, remark)
    return findings


def _study(findings: Findings) -> Study:
    if not findings.study:
        raise InputError("\n".join(findings.problems))
    return findings.study


class _Survey:
    def __init__(self, table: Table, roles: Roles, problems: list[str], trained: Study | None = None) -> None:
        self.table, self.roles, self.problems, self.trained = table, roles, problems, trained
        kinds: dict[str, Kind] = dict.fromkeys(roles.categorical, "label")
        kinds |= {column.name: column.kind for column in trained.x.columns} if trained else {}
        kinds |= find_kinds(table, [name for name in (*roles.X, *roles.S, roles.Y) if name not in kinds], roles.T)
        self.x, self.s = (Profile({name: kinds[name] for name in names}) for names in (roles.X, roles.S))
        self.arms, self.tally = Arms(roles, table.name), Tally(roles, outcome_is_words=kinds[roles.Y] == "label")
        self.rows = self.untreated = self.content = self.everything = 0
        self.bad_cells: dict[str, str] = {}

    def run(self, progress: Progress) -> Findings:
        for size, batch, measures in in_threads(self._measure, self.table.batches(self.roles.columns)):
            self.rows, self.untreated = self.rows + len(batch), self.untreated + size - len(batch)
            if measures:
                self._add(batch, *measures)
            progress("Reading", self.rows + self.untreated, self.table.rows)
        self.problems += [*self.bad_cells.values(), *self._problems()]
        try:
            study = self._study()
        except InputError as error:
            self.problems.append(str(error))
            study = None
        mean = self.tally.outcome.mean if self.tally.outcome.count else None
        kinds, empty_cells = {**self.x.kinds, **self.s.kinds}, self.x.empty_cells() | self.s.empty_cells()
        return Findings(self.problems, study, self.untreated, self.arms.sizes, mean, kinds, empty_cells)

    def _measure(self, whole: Batch) -> tuple[int, Batch, tuple[Measures, Measures] | None]:
        batch = replace(with_treatment(whole, self.roles.T), problems={})
        batch.refuse_totals()
        return len(whole), batch, (self.x.measure(batch), self.s.measure(batch)) if len(batch) else None

    def _add(self, batch: Batch, x: Measures, s: Measures) -> None:
        y, weight, others = self.tally.add(batch)
        self.arms.add(batch, ~np.isnan(y), weight != 0)
        self.x.add(x)
        self.s.add(s)
        self.bad_cells = (batch.problems or {}) | self.bad_cells
        hashes = _mix(_mix(batch.labels(self.roles.T).lookup(checksum), bits(y)), x.hashes)
        self.content += int(hashes.sum())
        for numbers in (batch.positions, s.hashes, *(values.view(np.uint64) for values in (y, weight, *others))):
            hashes = _mix(hashes, numbers)
        self.everything += int(hashes.sum())

    def _problems(self) -> list[str]:
        name, roles, tally = self.table.name, self.roles, self.tally
        if not self.rows + self.untreated:
            return [f"{name} has no rows below its header. Export the table again."]
        if roles.Y in self.bad_cells:
            return [] if len(self.arms.sizes) > 1 else self.arms.problems()
        problems = self.arms.problems()
        if self.rows and tally.outcome.count < MIN_ROWS:
            count = f"{tally.outcome.count} have a treatment and an outcome"
            problems = problems if len(self.arms.sizes) < 2 else []
            problems.append(f"{name} has too few rows to learn from: {count}, and at least {MIN_ROWS} are needed.")
        elif self.rows and not tally.outcome.varies:
            problems.append(f"{name}: the outcome {roles.Y!r} is the same in every row. Name a Y that varies.")
        if self.rows and roles.cluster and len(tally.cluster_hashes) < FOLDS:
            problems.append(
                f"{name}: {roles.cluster!r} has {len(tally.cluster_hashes)} clusters, and at least {FOLDS} are needed. "
                "Name a column with more, or move this one to X."
            )
        return problems

    def _study(self) -> Study | None:
        if len(self.arms.sizes) < 2:
            return None
        roles, tally, trained = self.roles, self.tally, self.trained
        arms = self.arms.same_as(trained.arms) if trained else self.arms.in_order()
        chances = known_chances(
            roles, trained.arms if trained else arms, (tally.chance_sum.least, tally.chance_sum.most)
        )
        if self.problems:
            return None
        sizes = {label_key(label): size for label, size in self.arms.sizes.items()}
        arm_rows, arm_missing = zip(*(sizes[label_key(arm)] for arm in arms), strict=True)
        warnings = self._warnings()
        if doubt := self._doubt_chances(chances, arms, list(arm_rows)):
            # A number from the roles of training need not hold for another table.
            chances = [] if trained and not roles.chance_columns else chances
            warnings.append(f"{doubt} " + ("Check `propensity`." if chances else "Chances are estimated instead."))
        if trained and not any(arm_missing):  # S serves only to correct for missing outcomes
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
            outcome=trained.outcome if trained else tally.outcome.outcome(),
            arms=arms,
            arm_rows=list(arm_rows),
            arm_missing=list(arm_missing),
            untreated=self.untreated,
            chances=chances,
            mean_weight=tally.weight.mean,
            clusters=len(tally.cluster_hashes) if roles.cluster else None,
            cluster_hashes=tally.cluster_hashes.tobytes(),
            groupings=groupings,
            content=_digest(self.content % 2**64),
            fingerprint=_digest((self.everything % 2**64, arms, chances, self.x.kinds, self.s.kinds, *_extras(x, s))),
            warnings=warnings,
        )

    def _groupings(self) -> list[Grouping]:
        cluster = [Grouping(self.roles.cluster, "label")] if self.roles.cluster else []
        return cluster + [grouping for grouping in self.x.groupings() if grouping.column != self.roles.cluster]

    def _warnings(self) -> list[str]:
        warnings, tally = self.table.notes, self.tally
        if tally.outcome.count < FEW_ROWS:
            warnings.append(f"Only {tally.outcome.count} rows have an outcome: trust little beyond the average effect.")
        if self.roles.cluster and len(tally.cluster_hashes) < FEW_CLUSTERS:
            warnings.append(f"With only {len(tally.cluster_hashes)} clusters, intervals are rough.")
        if self.trained:
            roles = self.trained.roles
            named = filter(None, [roles.weight, roles.cluster, *roles.chance_columns])
            if absent := [name for name in named if name not in self.table.header]:
                warnings.append(f"The table lacks {listing(absent)}, which training used, so it is judged without.")
            warnings += [
                f"{column.name!r} has {column.novelty} in {count:,} rows."
                for column in self.trained.x.columns
                if column.kind == "label" and (count := column.unseen(self.x.spellings[column.name]))
            ]
        return warnings

    def _doubt_chances(self, chances: Chances, arms: list[str], arm_rows: list[int]) -> str | None:
        """A sentence, if the sizes of the arms contradict the chances that the roles give."""
        units = len(self.tally.cluster_hashes) or self.rows
        for arm, rows, chance in zip(arms, arm_rows, chances, strict=False):
            expected = self.tally.chances[chance].mean if isinstance(chance, str) else chance
            if expected and abs(rows / self.rows - expected) > 0.01 + 5 * math.sqrt(expected * (1 - expected) / units):
                return f"Arm {arm!r} has {rows / self.rows:.1%} of the rows, but a stated chance of {expected:.1%}."
        return None


def _extras(*encoders: Encoder) -> list[str]:
    """The columns that are not encoded in the plainest way, so that a checkpoint from when they were is not resumed."""
    columns = (column for encoder in encoders for column in encoder.columns)
    return [c.name for c in columns if not c.features or (c.scarce if c.kind == "label" else c.derived)]


def _mix(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return scramble(hashes.astype(np.uint64) * np.uint64(0x100000001B3) + numbers.astype(np.uint64), seed=0)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
