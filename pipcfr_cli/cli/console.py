"""Results go to standard output, progress and warnings to standard error. No text is ever read as markup."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pipcfr_cli.core import Progress


class Output(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit without a word


out = Output(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

UNLIMITED = 10_000  # a file has no edge to wrap a table at
LOG_SECONDS = 10  # before the first line of progress when standard error is not a terminal
LOG_GROWTH = 1.5  # of the time run between one line and the next, so that a long run does not flood a log


def plain(text: str) -> str:
    """Text with its control characters spelt out, so that a column name cannot drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(text: str = "", style: str | None = None) -> None:
    out.print(plain(text), style=style, soft_wrap=True)


def warn(*texts: str) -> None:
    for text in texts:
        err.print(Text.assemble(("Warning: ", "yellow"), plain(text)), soft_wrap=True)


def complain(text: str) -> None:
    err.print(Text.assemble(("Error: ", "red"), plain(text)), soft_wrap=True)


def print_table(lines: list[list[str]]) -> None:
    """The first line is the header. The first column is set left, and the others right."""
    table = Table(box=None, header_style="dim", pad_edge=False)
    for index, title in enumerate(lines[0]):
        table.add_column(plain(title), justify="right" if index else "left", overflow="fold")
    for line in lines[1:]:
        table.add_row(*map(plain, line))
    console = out if out.is_terminal else Output(markup=False, highlight=False, emoji=False, width=UNLIMITED)
    console.print(Padding.indent(table, 2))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar with the time left on a terminal; elsewhere a line now and then."""
    from rich import progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not sys.stderr.isatty(),
    )
    started, due = time.monotonic(), float(LOG_SECONDS)

    def show(stage: str, done: float, total: float | None) -> None:
        nonlocal due
        if [task.description for task in bar.tasks] != [stage]:
            for finished in bar.task_ids:
                bar.remove_task(finished)
            bar.add_task(stage, total=total, completed=int(done))
        task = bar.tasks[0]
        bar.update(task.id, completed=done, total=total)
        if bar.disable and (elapsed := time.monotonic() - started) > due:
            due = elapsed * LOG_GROWTH + LOG_SECONDS
            share = f": {task.percentage:.0f}%" if total else f": {done:,.0f} rows" if done else ""
            left = f", at most {task.time_remaining:.0f} s left" if task.time_remaining else ""
            err.print(plain(f"{stage}{share}{left}"), soft_wrap=True)

    with bar:
        yield show
