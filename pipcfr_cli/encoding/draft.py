"""A first roles file for a table, with comments that help to finish it."""

import json
import math
import re
from dataclasses import dataclass

import yaml

from pipcfr_cli.core import InputError, listing, refuse
from pipcfr_cli.core.roles import QUESTION_KEYS, Roles
from pipcfr_cli.encoding.arms import Arms, evident_control
from pipcfr_cli.encoding.doses import find_bands
from pipcfr_cli.encoding.kinds import Kind, find_kinds, with_treatment
from pipcfr_cli.encoding.surveying import resolved
from pipcfr_cli.encoding.views import viewed
from pipcfr_cli.tables import Table

ONLY_BEFORE = "X must hold only what was known before treatment: one later column there spoils the result in silence."
ASKED = (*QUESTION_KEYS, "horizon", "count")
TEMPLATE = """\
# The roles of a table's columns, for pipcfr. After a change, run `pipcfr validate`.

# {only_before}
X:{X}

# The treatment, and the arm that the others are compared with. Its arms: {arms}
T: {T}
{control}

# Seen after treatment. Used in training only, so new rows need not have them.
S:{S}

# The outcome.
Y: {Y}
{asked}
# Optional:
{id:<26} # copied to the predictions
# categorical: [COLUMN]    # numbers that are labels, such as postcodes
# propensity: 0.5          # the known chance of treatment: a number or a column
# weight: COLUMN
# cluster: COLUMN          # groups of rows that are not independent
# count: COLUMN            # each row stands for this many
# dose: true               # T is an amount
# uptake: COLUMN           # T is an offer, and this says who took it
# event: COLUMN            # Y is a time, and this is 0 where it was cut short; needs `horizon: TIME`
{unassigned}"""


@dataclass
class Draft:
    text: str
    roles: Roles  # with patterns spelt out
    kinds: dict[str, Kind]
    unassigned: list[str]
    arms: list[str]
    control: str | None


def draft_roles(table: Table, given: Roles, awaiting: bool = False) -> Draft:
    """Only the columns in `given` get a role. The others are listed as comments."""
    table, roles, problems = resolved(table, given, awaiting)
    refuse(problems)
    bands = find_bands(table, roles) if roles.dose else None
    counted = _arms(viewed(table, roles, bands), roles)
    arms, assigned = bands.labels if bands else list(counted.sizes), set(roles.columns)
    control = arms[0] if bands else counted.in_order()[0] if roles.control else evident_control(arms)
    unassigned = [name for name in dict.fromkeys(table.header.names) if name and name not in assigned]
    readable = [name for name in unassigned if table.header.names.count(name) == 1]
    kinds = find_kinds(table, [*roles.X, *roles.S, *readable], roles.T)

    def items(patterns: list[str]) -> str:
        notes = (", ".join(sorted({kinds[name] for name in table.header.match(pattern)})) for pattern in patterns)
        return "".join(f"\n  - {_quoted(pattern)}  # {note}" for pattern, note in zip(patterns, notes, strict=True))

    others = "".join(f"  # - {_quoted(name)}  # {kinds.get(name, 'named twice')}\n" for name in unassigned)
    text = TEMPLATE.format(
        only_before=ONLY_BEFORE,
        X=items(given.X),
        S=items(given.S),
        T=_quoted(roles.T),
        Y=_quoted(roles.Y),
        asked="".join(
            f"{key}: {_quoted(value) if isinstance(value, str) else json.dumps(value)}\n"
            for key in ASKED
            if (value := getattr(roles, key))
        ),
        id=f"id: {_quoted(roles.id)} " if roles.id else "# id: COLUMN",
        arms=listing(arms, len(arms)),
        control=f"control: {_quoted(control)}" if control else "# control: LABEL  # needed: name one of the arms",
        unassigned=others
        and f"\n# No role yet. To use a column, move its line under X or S and remove the #.\n{others}",
    )
    return Draft(text, roles, kinds, unassigned, arms, control)


def _arms(table: Table, roles: Roles) -> Arms:
    arms = Arms(roles, table.name)
    for batch in table.batches([roles.T]):
        batch = with_treatment(batch, roles.T)
        batch.refuse_totals()
        arms.add(batch)
    if len(arms.sizes) < 2:
        raise InputError(arms.problems()[0])
    return arms


def _quoted(text: str) -> str:
    if re.fullmatch(r"\w([\w .-]*\w)?", text) and text != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
