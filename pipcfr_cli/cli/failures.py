"""Failures that users can act on end in a message and an exit status, not a traceback."""

from typing import Any

import typer
from typer.core import TyperGroup

from pipcfr_cli.cli.console import complain
from pipcfr_cli.errors import InputError


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, OSError) as error:
            complain(str(error))
            raise typer.Exit(2) from None
