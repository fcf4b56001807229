"""Rank methods on the user's table, with no truth: all train on the same rows, and are judged on the rest."""

from collections.abc import Sequence
from pathlib import Path

from pipcfr_cli.api.common import make_settings
from pipcfr_cli.core.progress import Progress, silent
from pipcfr_cli.core.roles import RolesLike, load_roles
from pipcfr_cli.encoding import survey
from pipcfr_cli.research.plans import applicable
from pipcfr_cli.research.standings import Comparison
from pipcfr_cli.stats.results import Matching
from pipcfr_cli.tables import CsvOptions, Source, open_table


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

    return hold_contest(table, study, entrants, matched, device, scratch, progress)
