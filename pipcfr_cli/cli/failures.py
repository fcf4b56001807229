"""Failures that users can act on end in a message and an exit status, not a traceback."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

import typer
from typer.core import TyperGroup

from pipcfr_cli.api import leads
from pipcfr_cli.cli.console import complain
from pipcfr_cli.core import InputError
from pipcfr_cli.core.processes import SharedError

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130
SECONDS_TO_TELL = 5  # for the first process to print a shared error, since torchrun stops all as soon as one ends


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            complain("Interrupted. No output was left half written.")
            raise typer.Exit(INTERRUPTED) from None
        except Exception as error:
            if isinstance(error, SharedError) and not leads():
                with suppress(KeyboardInterrupt):
                    time.sleep(SECONDS_TO_TELL)
                raise typer.Exit(BAD_INPUT) from None
            if not (known := explain(error)):
                raise
            complain(known[0])
            raise typer.Exit(known[1]) from None


def explain(error: Exception) -> tuple[str, int] | None:
    """The message and exit status, unless this is a fault in the program."""
    torch, text = sys.modules.get("torch"), str(error)
    if isinstance(error, InputError):
        return text, BAD_INPUT
    if isinstance(error, BrokenPipeError):
        return "Standard output was closed before everything was written.", BAD_INPUT
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror or text}. Check the paths given, and that there is room to write.", BAD_INPUT
    if torch and (isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in text):
        return "The GPU ran out of memory. Use a smaller --batch-size, fewer --members, or --device cpu.", BAD_INPUT
    if isinstance(error, MemoryError) or "can't allocate memory" in text:
        return "The machine ran out of memory. Use fewer --threads, fewer --members or fewer columns.", BAD_INPUT
    # gloo reports a lost process as a plain RuntimeError.
    if torch and "RANK" in os.environ and (isinstance(error, torch.distributed.DistError) or "gloo" in text.lower()):
        return f"Lost touch with another process ({text.splitlines()[0]}). Run the same command with --resume.", FAILED
    return None
