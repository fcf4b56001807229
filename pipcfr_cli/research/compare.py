"""Rank methods on the user's table, with no truth: all train on the same rows, and are judged on the rest."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from pipcfr_cli.api.common import Resources, make_settings
from pipcfr_cli.core import Progress, silent
from pipcfr_cli.core.roles import RolesLike, load_roles
from pipcfr_cli.encoding import survey
from pipcfr_cli.evaluation.wording import number, span
from pipcfr_cli.research.plans import applicable
from pipcfr_cli.stats.results import Interval, Matching
from pipcfr_cli.tables import CsvOptions, Source, open_table


class Standing(BaseModel):
    method: str
    error_saved: Interval  # mean squared error of one constant effect, less this method's
    behind: Interval  # how much less it saves than the first
    within_noise: bool  # of the first
    pehe_in: float | None = None  # against matched rows
    pehe_out: float | None = None


class Comparison(BaseModel):
    """Errors are in Y's unit, or its square, and are means over the arms other than the control."""

    rows: int
    held_out_rows: int
    methods: list[Standing]  # the best first
    matched: Matching | None = None
    warnings: list[str] = []

    def table(self) -> list[list[str]]:
        lines = [["Method", "Error saved (95%)", "Behind the first", f"{self.matched} PEHE in", "out"]]
        for place, entry in enumerate(self.methods):
            behind = span(entry.behind) if place else ""
            lines.append([entry.method, span(entry.error_saved), behind, number(entry.pehe_in), number(entry.pehe_out)])
        return lines if self.matched else [line[:3] for line in lines]

    def conclusions(self) -> list[str]:
        first, *others = self.methods
        lines = ["Error saved is the mean squared error of one effect for all, less the method's. More is better."]
        if close := [entry.method for entry in others if entry.within_noise]:
            lines.append(f"{first.method} is first, but its lead over {', '.join(close)} is within noise.")
        elif others:
            lines.append(f"{first.method} is first, by more than noise.")
        if first.error_saved.low <= 0:
            lines.append(f"These rows do not show that {first.method} does better than one effect for all.")
        if self.matched:
            lines.append("A matched PEHE is mostly the noise of the matches, so even a perfect model scores high.")
        return lines


def compare(
    data: Source,
    roles: RolesLike,
    methods: Sequence[str],
    *,
    matched: Matching | None = None,
    seed: int = 0,
    device: str = "auto",
    scratch: Path | None = None,
    csv: CsvOptions | None = None,
    progress: Progress = silent,
    **tuning: int | None,
) -> Comparison:
    """`tuning` has settings, such as `epochs`, for those of the methods that take them."""
    entrants = [make_settings(method=name, seed=seed, **applicable(name, tuning)) for name in dict.fromkeys(methods)]
    named = load_roles(roles)
    table = open_table(data, named.columns, csv)
    study = survey(table, named, progress)

    from pipcfr_cli.research.contest import hold_contest

    return hold_contest(table, study, entrants, matched, Resources(device, scratch, progress))
