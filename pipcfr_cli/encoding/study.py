"""A surveyed table, and the pass that encodes its rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pipcfr_cli.core import Progress, silent
from pipcfr_cli.core.processes import share
from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.arms import Propensities, read_propensities
from pipcfr_cli.encoding.doses import Bands
from pipcfr_cli.encoding.encoder import Encoder
from pipcfr_cli.encoding.levels import Grouping, group_hashes, hash_clusters
from pipcfr_cli.encoding.rows import CLUSTERS, Encoded, Outcome
from pipcfr_cli.encoding.views import AUXILIARY, viewed
from pipcfr_cli.tables import Batch, Table, in_threads, label_key


class Outline(BaseModel):
    """What a model keeps of its training table."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    roles: Roles  # with patterns spelt out
    x: Encoder
    outcome: Outcome
    arms: list[str] = Field(min_length=2)  # the control first
    arm_rows: list[int]
    arm_missing: list[int]  # rows with no outcome
    bands: Bands | None = None  # if T is a dose

    @model_validator(mode="after")
    def _count_every_arm(self) -> Self:
        if not len(self.arms) == len(self.arm_rows) == len(self.arm_missing) or min(self.arm_rows) < 1:
            raise ValueError("every arm needs its numbers of rows")
        return self

    @property
    def rows(self) -> int:
        return sum(self.arm_rows)

    @property
    def amounts(self) -> list[float]:
        """Of each arm: its dose less the control's, or 1 for any treatment."""
        if self.bands:
            return self.bands.amounts(np.array(self.bands.doses)).tolist()
        return [0.0] + [1.0] * (len(self.arms) - 1)

    @property
    def shares(self) -> np.ndarray:
        return np.array(self.arm_rows) / self.rows


class HistoryOutline(NamedTuple):
    rows: int
    outcomes: list[int]  # by arm; all are the control's unless it was an experiment

    @property
    def is_experiment(self) -> bool:
        return any(self.outcomes[1:])


class Study(Outline):
    """All that is known of a table before any model is fitted."""

    s: Encoder
    missing_treatment: int  # rows, which are left out
    propensities: Propensities  # empty if they are not known
    mean_weight: float
    clusters: int | None  # None if no column is named; counting stops at `census.COUNTED_CLUSTERS`
    cluster_hashes: bytes = Field(repr=False)  # sorted uint64
    groupings: list[Grouping]
    content: str  # a hash of X, T and Y that is the same in any order of rows
    fingerprint: str  # a hash of everything that training reads
    warnings: list[str]
    history: HistoryOutline | None = None

    @property
    def table_rows(self) -> int:
        return self.rows + self.missing_treatment

    def outline(self) -> Outline:
        return Outline(**{name: getattr(self, name) for name in Outline.model_fields})


def encode_rows(
    table: Table,
    study: Study,
    rank: int = 0,
    size: int = 1,
    progress: Progress = silent,
    extra: Callable[[Batch], np.ndarray] | None = None,
    extra_columns: Sequence[str] = (),
) -> Iterator[Encoded]:
    """The rows with a treatment in share `rank` of `size`, from the table that `study` is the survey of.

    `extra` gives [rows, k] numbers to carry along. It is called in order, on batches that have `extra_columns`.
    """
    own = share(study.table_rows, rank, size)
    columns = [*study.roles.model_copy(update={"id": None}).columns, *extra_columns]
    batches = viewed(table, study.roles, study.bands).batches(columns, study.x.width + study.s.width, rows=own)
    for batch, encoded in in_threads(lambda batch: encode_batch(batch, study), batches):
        if extra:
            encoded.subgroups = np.asarray(extra(batch), np.float64)
        if len(batch):
            progress("Encoding", int(batch.positions[-1]) + 1 - own.start, len(own))
        yield encoded


def encode_batch(batch: Batch, study: Study) -> tuple[Batch, Encoded]:
    """The batch's rows that have a treatment, as they are and as numbers."""
    roles, codes = study.roles, {label_key(label): code for code, label in enumerate(study.arms)}
    arm = batch.labels(roles.T).lookup(lambda key: codes.get(key, -1))
    batch, arm = batch[arm >= 0], arm[arm >= 0]
    y = (batch.number(roles.Y, flags=True) - study.outcome.mean) / study.outcome.scale
    weight = batch.number(roles.weight) if roles.weight else np.ones(len(batch))
    cluster = batch.positions.astype(np.uint64)
    if roles.cluster:
        hashes, known = hash_clusters(batch, roles.cluster), np.frombuffer(study.cluster_hashes, np.uint64)
        cluster = np.where(hashes > known[-1], hashes, known.searchsorted(hashes).astype(np.uint64))
    return batch, Encoded(
        x=study.x.encode(batch).values,
        s=study.s.encode(batch).values,
        arm=arm,
        y=np.nan_to_num(y.astype(np.float32)),
        observed=~np.isnan(y),
        weight=(weight / study.mean_weight).astype(np.float32),
        propensity=read_propensities(batch, study.propensities).astype(np.float32),
        cluster=(cluster % CLUSTERS).astype(np.int64),
        position=batch.positions,
        subgroups=np.empty((len(batch), 0)),
        groups=group_hashes(batch, study.groupings),
        auxiliary=batch.numbers([AUXILIARY] * bool(roles.question)).T.astype(np.float32),
        fold=np.zeros_like(arm),
    )
