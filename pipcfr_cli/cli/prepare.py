"""The commands that come before training: `init` and `validate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pipcfr_cli.cli.console import print_json, say, showing_progress, warn
from pipcfr_cli.cli.options import Csv, Data, Earlier, Json, OptionGroup, Schema, Threads, panel
from pipcfr_cli.core import InputError, listing
from pipcfr_cli.core.files import check_outputs, write_whole

if TYPE_CHECKING:
    from pipcfr_cli.encoding.kinds import Kind
    from pipcfr_cli.encoding.surveying import Findings

SHOWN = 20  # column names in one line

question = panel("Other questions")


@dataclass
class Asked:
    dose: Annotated[
        bool, Option("--dose", metavar="", help="The treatment is an amount.", rich_help_panel="Other questions")
    ] = False
    uptake: Annotated[str | None, question("COL", "The treatment is an offer, and this says who took it.")] = None
    event: Annotated[str | None, question("COL", "The outcome is a time, and this is 0 if it was cut short.")] = None
    horizon: Annotated[float | None, question("TIME", "With --event: up to when effects count.")] = None
    count: Annotated[str | None, question("COL", "Each row stands for this many.")] = None


def init(
    data: Data,
    *,
    treatment: Annotated[str, Option(metavar="COL", help="The column that says who got which arm.")],
    outcome: Annotated[str, Option(metavar="COL", help="The column that the treatment should change.")],
    pre: Annotated[list[str] | None, Option(metavar="PATTERN", help="Columns known before treatment (X).")] = None,
    post: Annotated[list[str] | None, Option(metavar="PATTERN", help="Columns seen after treatment (S).")] = None,
    control: Annotated[str | None, Option(metavar="ARM", help="The arm that the others are compared with.")] = None,
    identity: Annotated[str | None, Option("--id", metavar="COL", help="A column to copy to predictions.")] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The roles file to write.")] = Path("roles.yaml"),
    history: Earlier = None,
    asked: Annotated[Asked, OptionGroup(Asked)],
    threads: Threads = None,
    csv: Csv,
) -> None:
    """Write a roles file for a table."""
    from pipcfr_cli.core.roles import load_roles
    from pipcfr_cli.encoding.draft import ONLY_BEFORE, draft_roles
    from pipcfr_cli.tables import open_table

    given = load_roles(
        {"X": pre, "T": treatment, "S": post, "Y": outcome, "control": control, "id": identity} | vars(asked)
    )
    table = open_table(data, given.columns, csv)
    check_outputs([out], table.paths)
    if history:  # only the history need have Y
        open_table(history, given.columns, csv).header.require([given.Y])
    draft = draft_roles(table, given, awaiting=bool(history))
    if out.is_file() and out.read_bytes() not in (b"", draft.text.encode()):
        raise InputError(f"{out} exists, and may hold your edits. Delete it, or choose another name with --out.")
    with write_whole(out) as file:
        file.write(draft.text.encode())
    say(f"Wrote {out}.", "bold")
    say(f"T: {draft.roles.T!r}, with arms {listing(draft.arms, SHOWN)}")
    if draft.control:
        say(f"Control: {draft.control!r}")
    say(f"Y: {draft.roles.Y!r}")
    for key in (key for key, value in vars(asked).items() if value):
        say(f"{key.capitalize()}: {getattr(draft.roles, key)!r}")
    for role, names in (("X", draft.roles.X), ("S", draft.roles.S), ("No role yet", draft.unassigned)):
        say(f"{role}:" if names else f"{role}: no columns")
        _show_kinds({name: draft.kinds[name] for name in names if name in draft.kinds})
    say(ONLY_BEFORE, "bold")
    if not draft.control:
        warn(f"Say which arm is the control: fill in the `control:` line of {out}.")


def validate(
    data: Data,
    *,
    schema: Schema,
    history: Earlier = None,
    as_json: Json = False,
    threads: Threads = None,
    csv: Csv,
) -> None:
    """Check a table against its roles, and report every problem."""
    from pipcfr_cli.core.roles import load_roles
    from pipcfr_cli.encoding import examine
    from pipcfr_cli.tables import open_table

    roles = load_roles(schema)
    table = open_table(data, roles.columns, csv)
    with showing_progress() as progress:
        findings = examine(table, roles, progress, open_table(history, roles.columns, csv) if history else None)
    if as_json:
        print_json(findings.to_json())
    elif findings.arms:
        _show_findings(findings)
    warn(*findings.accepted().warnings)
    if not as_json:
        say("No problems found.", "bold")


def _show_findings(findings: Findings) -> None:
    left_out = f"; {findings.missing_treatment:,} without one are left out" if findings.missing_treatment else ""
    say(f"{findings.rows:,} rows with a treatment{left_out}.", "bold")
    for label, (rows, missing) in findings.arms.items():
        control = " (control)" if label == findings.control else ""
        say(f"  {label!r}{control}: {rows:,} rows" + (f", {missing:,} with no outcome" if missing else ""))
    if history := findings.study and findings.study.history:
        say(f"History: {history.rows:,} rows, {'with the same arms' if history.is_experiment else 'all untreated'}.")
    if findings.outcome_mean is not None:
        say(f"Mean outcome: {findings.outcome_mean:,.6g}")
    if findings.kinds:
        say("Columns of X and S:")
        _show_kinds(findings.kinds)
    gaps = sorted(((count, name) for name, count in findings.empty_cells.items() if count), reverse=True)
    more = f" and {len(gaps) - SHOWN:,} more columns" if len(gaps) > SHOWN else ""
    say(f"Empty cells: {', '.join(f'{name!r} {count:,}' for count, name in gaps[:SHOWN]) or 'none'}{more}")


def _show_kinds(kinds: dict[str, Kind]) -> None:
    for kind in sorted(set(kinds.values())):
        say(f"  {kind}s: {listing((name for name in kinds if kinds[name] == kind), SHOWN)}")
