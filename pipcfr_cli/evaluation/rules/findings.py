"""What `rules` found, and that in sentences. Gains are for each row of the table, over treating none, net of costs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field, PrivateAttr

from pipcfr_cli.evaluation.advice import about_terms
from pipcfr_cli.evaluation.rules.columns import Binned
from pipcfr_cli.evaluation.rules.tree import Tree, assign
from pipcfr_cli.evaluation.wording import count, gap, money, percent, span
from pipcfr_cli.stats.results import Finding, Interval, Terms
from pipcfr_cli.tables import CsvOptions, Source, open_table


class Benchmark(Finding):
    """Another plan, on the same rows."""

    arm: str | None = None
    share: float  # of rows that it treats
    gain: Interval | None = None
    lead: Interval | None = None  # of the rules over it


class Rules(Finding):
    text: list[str]
    sql: str
    columns: list[str]  # that they test
    rows: int
    outcome: str
    gain: Interval | None = None
    shares: dict[str, float] = Field(default={})  # of rows, by arm
    spent: float | None = None
    all: Benchmark | None = None  # the best one arm, for all rows or as many as a limit allows
    model: Benchmark | None = None
    terms: Terms | None = None
    warnings: list[str] = Field(default=[])

    _applied: tuple[Tree, Mapping[int, Binned], list[str]] = PrivateAttr()

    def keep(self, tree: Tree, columns: Mapping[int, Binned], arms: list[str]) -> None:
        self._applied = tree, columns, arms

    def assign(self, data: Source, csv: CsvOptions | None = None) -> pl.Series:
        """The arm of each row of a table that has the `columns`."""
        (tree, columns, arms), chosen = self._applied, []
        names = [column.source.name for column in columns.values()]
        table = open_table(data, names, csv)
        for batch in table.batches(names or table.header.names[:1], keep_gaps=True):
            bins = np.zeros((max(columns, default=0) + 1, len(batch)), np.uint8)
            for place, column in columns.items():
                bins[place] = column.bins(column.source.read(batch))
            chosen.append(assign(tree, bins))
        return pl.Series("recommended", arms).gather(np.concatenate(chosen))

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def __str__(self) -> str:
        return "\n".join([*self.text, "", *self._sentences()])

    @property
    def doubts(self) -> list[str]:
        """Any reason not to ship them."""
        if self.shares and not (self.gain and self.gain.low > 0):
            return ["These rows do not show that the rules pay."]
        if self.columns and self.all and not (self.all.lead and self.all.lead.low > 0):
            return ["These rows do not show that the rules beat the simple plan."]
        return []

    def _sentences(self) -> list[str]:
        sentences = self.doubts + ["No split of the rows earns its place."] * (not self.columns)
        sentences.append(
            f"{'On rows that did not shape them, the' if self.columns else 'The'} rules gain {span(self.gain)} "
            "for each row of the table, over treating no one and net of costs. Ranges in brackets are 95% intervals."
        )
        if self.all and self.model:
            whom = "all" if self.all.share == 1 else f"{percent(self.all.share)} of rows at random"
            for name, other in ((f"'{self.all.arm}' for {whom}", self.all), ("The full model", self.model)):
                lead = f". The rules earn {gap(other.lead)} than that" if other.lead and other.lead.variance else ""
                sentences.append(f"  {name} gains {span(other.gain)}{lead}.")
        if self.spent:
            sentences.append(f"On these {count(self.rows, 'row')} they spend {money(self.spent)}.")
        return [*sentences, about_terms(self.terms, self.outcome)]
