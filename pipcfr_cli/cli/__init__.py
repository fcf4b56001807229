"""The command line: the only code that prints."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from pipcfr_cli import __version__
from pipcfr_cli.cli import explain, prepare, research, rules, train, use
from pipcfr_cli.cli.console import say
from pipcfr_cli.cli.failures import Commands
from pipcfr_cli.cli.options import with_groups

app = typer.Typer(cls=Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

for command in (prepare.init, prepare.validate, train.train, use.predict, use.evaluate, use.inspect):
    app.command()(with_groups(command))
for model_command in (rules.rules, explain.explain, explain.export):
    app.command()(with_groups(model_command))
for study_command in (research.simulate, research.benchmark, research.compare):
    app.command(rich_help_panel="Research")(with_groups(study_command))


def show_version(wanted: bool) -> None:
    if wanted:
        say(f"pipcfr {__version__}")
        raise typer.Exit


@app.callback()
def pipcfr(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=show_version, help="Show the version.")
    ] = False,
) -> None:
    """Who benefits from a treatment? Start with init, then train, then predict."""


def run() -> None:
    app(windows_expand_args=False)  # a quoted pattern is for columns or parts, not for the files that lie here


def main() -> None:
    gc.set_threshold(50_000)  # importing torch makes a million objects, and collecting among them finds nothing
    # By default torch's threads spin for so long that one other busy process makes small steps many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large arrays in huge pages, for far fewer page faults
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # schedulers and torchrun stop a run as Ctrl-C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no failure
    try:
        run()
    except SystemExit as done:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):  # commands flush what they print, and have reported any failure
                stream.flush()
        os._exit(int(done.code or 0))  # every file is closed by now, and taking torch apart is slow
