"""The command line: the only code that prints."""

from typing import Annotated

import typer

from pipcfr_cli import __version__
from pipcfr_cli.cli.console import say
from pipcfr_cli.cli.failures import Commands

app = typer.Typer(cls=Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def show_version(wanted: bool) -> None:
    if wanted:
        say(f"pipcfr {__version__}")
        raise typer.Exit


@app.callback()
def pipcfr(
    version: Annotated[bool, typer.Option("--version", callback=show_version, help="Show the version.")] = False,
) -> None:
    """Who benefits from a treatment? Start with init, then train, then predict."""


def main() -> None:
    app()
