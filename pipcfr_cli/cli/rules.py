"""`pipcfr rules`."""

import sys
from typing import Annotated

from typer import Option

import pipcfr_cli
from pipcfr_cli.cli import options
from pipcfr_cli.cli.console import plain, print_json, say, showing_progress, warn
from pipcfr_cli.core import InputError


def rules(
    data: options.Data,
    *,
    model: options.ModelFile = options.MODEL_FILE,
    depth: Annotated[int, Option(metavar="N", help="The most conditions that a row passes, 1 to 4.")] = 2,
    sql: Annotated[bool, Option("--sql", metavar="", help="Print only a CASE expression that gives the arm.")] = False,
    as_json: options.Json = False,
    policy: options.WhomToTreat,
    machine: options.Machine,
    csv: options.Csv,
) -> None:
    """Find a few plain rules for whom to treat, from rows with T and Y."""
    if sql and as_json:
        raise InputError("--sql and --json would both use standard output. Leave one out; the JSON has `sql`.")
    with showing_progress() as progress:
        found = pipcfr_cli.rules(data, model, depth=depth, policy=policy, csv=csv, progress=progress, **machine)
    if as_json:
        print_json(found.to_json())
    elif sql:  # a file or a pipe must get every label as it is
        print(plain(found.sql) if sys.stdout.isatty() else found.sql, flush=True)
        warn(*found.doubts)
    else:
        say(str(found))
    warn(*found.warnings)
