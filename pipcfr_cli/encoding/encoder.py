"""The saved recipe that turns the X or the S columns of a batch into a matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict

from pipcfr_cli.encoding.columns import Feature, LabelColumn, NumberColumn
from pipcfr_cli.encoding.derived import Gap
from pipcfr_cli.encoding.kinds import Kind, number_blocks
from pipcfr_cli.tables import Batch
from pipcfr_cli.tables.dates import Years

NUMBER_FIELDS = [
    *((name, float) for name in ("centre", "scale", "low", "high", "fill")),
    *((name, bool) for name in ("gaps", "varies")),
    *((name, int) for name in ("start", "caution")),  # the column's first feature and first caution
]


@dataclass
class Matrix:
    values: np.ndarray  # [rows, width] float32, finite; the transpose of a contiguous array
    caution: np.ndarray  # [rows], an index into the encoder's `cautions`: the first that applies, or 0
    counts: np.ndarray  # [cautions], the rows that each applies to

    def add_caution(self, caution: int, rows: np.ndarray) -> None:
        self.counts[caution] = np.count_nonzero(rows)
        if self.counts[caution]:
            self.caution[rows & ((self.caution == 0) | (self.caution > caution))] = caution


class Encoder(BaseModel):
    """Columns are in the order of their names, and each one's features are side by side."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: list[NumberColumn | LabelColumn] = []

    @property
    def sources(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def special(self) -> list[str]:
        """The columns that are unused, have scarce labels or have derived features."""
        return [c.name for c in self.columns if not c.features or (c.scarce if c.kind == "label" else c.derived)]

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for column in self.columns for feature in column.features]

    @property
    def width(self) -> int:
        return len(self.features)

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each source column's features."""
        ends = np.cumsum([0] + [len(column.features) for column in self.columns]).tolist()
        return {name: slice(ends[place], ends[place + 1]) for place, name in enumerate(self.sources)}

    @cached_property
    def cautions(self) -> list[str]:
        """Why a row may be unlike those of training: nothing, then two reasons for each column."""
        cautions = [""]
        for column in self.columns:
            novel = f"has {column.novelty}" if column.kind == "label" else "is far outside its training range"
            cautions += [f"{column.name} {novel}", f"{column.name} is empty, as it never was in training"]
        return cautions

    def encode(self, batch: Batch) -> Matrix:
        batch.refuse_totals()
        out = np.empty((self.width, len(batch)), np.float32)
        matrix = Matrix(out.T, np.zeros(len(batch), np.int32), np.zeros(len(self.cautions), np.int64))
        with np.errstate(all="ignore"):  # whatever overflows is clipped
            if len(batch):
                self._encode_all_numbers(batch, matrix)
        for place, column in enumerate(self.columns):
            if isinstance(column, LabelColumn) and column.shares:
                slots = batch.labels(column.name).lookup(column.slot)
                column.patterns.take(slots, axis=1, out=out[self.slices[column.name]], mode="clip")
                for reason in (0, 1):
                    matrix.add_caution(1 + 2 * place + reason, slots == len(column.shares) + reason)
        return matrix

    def _encode_all_numbers(self, batch: Batch, matrix: Matrix) -> None:
        names, needed = list(self._number_kinds), self._needed_raw
        raw: dict[str, np.ndarray] = {}
        for chosen, block in number_blocks(batch, self._number_kinds, self._years):
            raw |= {names[at]: block[row].astype(float) for row, at in enumerate(chosen) if names[at] in needed}
            self._encode_numbers(self._numbers[chosen], block, matrix)
        for column in self._deriving:
            derived = np.concatenate([part.encode(raw[column.name], raw) for part in column.derived])
            matrix.values.T[self.slices[column.name]][-len(derived) :] = derived

    def _encode_numbers(self, plan: np.ndarray, block: np.ndarray, matrix: Matrix) -> None:
        out = matrix.values.T
        block -= plan["centre"].astype(block.dtype)[:, None]
        block /= plan["scale"].astype(block.dtype)[:, None]
        plain = (block.min(axis=1) >= plan["low"]) & (block.max(axis=1) <= plan["high"]) & ~plan["gaps"]
        for column, values in ((plan[row], block[row]) for row in np.flatnonzero(~plain)):
            empty = np.isnan(values)
            matrix.add_caution(column["caution"], (values < column["low"]) | (values > column["high"]))
            if column["gaps"]:
                out[column["start"] + column["varies"]] = empty
            else:
                matrix.add_caution(column["caution"] + 1, empty)
            values.clip(float(column["low"]), float(column["high"]), out=values)
            values[np.flatnonzero(empty)] = column["fill"]
        out[plan["start"][plan["varies"]]] = block if plan["varies"].all() else block[plan["varies"]]

    @cached_property
    def _number_kinds(self) -> dict[str, Kind]:
        return {c.name: c.kind for c in self.columns if isinstance(c, NumberColumn) and c.values != "none"}

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The number columns as one record array, so that a block of them is encoded in a few operations."""
        records = []
        for place, c in enumerate(self.columns):
            if isinstance(c, NumberColumn) and c.name in self._number_kinds:
                where = (self.slices[c.name].start, 1 + 2 * place)
                records.append((c.centre, c.scale, c.low, c.high, c.fill, c.gaps, c.values != "one", *where))
        return np.array(records, NUMBER_FIELDS)

    @cached_property
    def _years(self) -> dict[str, Years]:
        return {c.name: c.years for c in self.columns if isinstance(c, NumberColumn) and c.kind == "date"}

    @cached_property
    def _deriving(self) -> list[NumberColumn]:
        return [column for column in self.columns if isinstance(column, NumberColumn) and column.derived]

    @cached_property
    def _needed_raw(self) -> set[str]:
        others = (part.other for column in self._deriving for part in column.derived if isinstance(part, Gap))
        return {*others, *(column.name for column in self._deriving)}
