"""`pipcfr train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pipcfr_cli.api import leads
from pipcfr_cli.cli import options
from pipcfr_cli.cli.console import say, showing_progress, warn
from pipcfr_cli.cli.options import TUNING
from pipcfr_cli.core.progress import silent
from pipcfr_cli.core.settings import CATALOGUE, Backbone, Ipm

METHODS = ", ".join(method for method, entry in CATALOGUE.items() if entry.saves)


def train(
    data: options.Data,
    schema: options.Schema,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")] = options.MODEL_FILE,
    report: options.Report = None,
    scores: Annotated[Path | None, Option(metavar="FILE", help="Also write out-of-fold predictions.")] = None,
    resume: Annotated[bool, Option("--resume", metavar="", help="Carry on from a broken run's checkpoint.")] = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    method: Annotated[str, Option(metavar="NAME", help=f"{METHODS}.", rich_help_panel=TUNING)] = "pipcfr",
    epochs: options.Epochs = None,
    patience: Annotated[
        int | None,
        Option(metavar="N", help="Passes with no gain before stopping; 0 never stops.", rich_help_panel=TUNING),
    ] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Rows in a step.", rich_help_panel=TUNING)] = None,
    members: options.Members = None,
    teacher: Annotated[Backbone | None, Option(help="For pipcfr-paper.", rich_help_panel=TUNING)] = None,
    ipm: Annotated[Ipm | None, Option(help="The distance between arms.", rich_help_panel=TUNING)] = None,
    kl_weight: Annotated[float | None, Option(metavar="W", help="For pipcfr-paper.", rich_help_panel=TUNING)] = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    scratch: options.Scratch = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    dates: options.Dates = None,
    sheet: options.Sheet = None,
) -> None:
    """Learn who benefits, and say whether to believe it."""
    from pipcfr_cli import CsvOptions, train
    from pipcfr_cli.api.common import Outputs
    from pipcfr_cli.cli.summary import print_summary

    checkpoint = Outputs(out).checkpoint
    if resume and checkpoint and leads() and not Outputs(out).has_checkpoints:
        warn(f"There is no checkpoint {checkpoint}, so training starts afresh.")
    try:
        with showing_progress() as progress:
            model = train(
                data,
                schema,
                out,
                report=report,
                scores=scores,
                resume=resume,
                device=device,
                scratch=scratch,
                csv=CsvOptions(separator, decimal, encoding, dates, sheet),
                progress=progress if leads() else silent,
                method=method,
                seed=seed,
                epochs=epochs,
                patience=patience,
                members=members,
                batch_size=batch_size,
                teacher=teacher,
                ipm=ipm,
                kl_weight=kl_weight,
            )
    except KeyboardInterrupt:
        if checkpoint and leads() and checkpoint.exists():
            warn(f"Training was stopped. To carry on from {checkpoint}, run the same command with --resume.")
        raise
    if not leads():
        return
    print_summary(model.summary, as_json)
    if not as_json:
        say(f"\nWrote {', '.join(str(path) for path in (out, scores, report) if path)}.")
