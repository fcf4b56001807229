"""`pipcfr train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

import pipcfr_cli
from pipcfr_cli.api import leads
from pipcfr_cli.cli import options
from pipcfr_cli.cli.console import say, showing_progress, warn
from pipcfr_cli.cli.options import tuning
from pipcfr_cli.cli.summary import print_summary
from pipcfr_cli.core import silent
from pipcfr_cli.core.settings import CATALOGUE, Backbone, Ipm

METHODS = ", ".join(method for method, entry in CATALOGUE.items() if entry.saves)


@dataclass
class Tuning:
    method: Annotated[str, tuning("NAME", f"{METHODS}.")] = "pipcfr"
    epochs: options.Epochs = None
    patience: Annotated[int | None, tuning("N", "Passes with no gain before stopping; 0 never stops.")] = None
    batch_size: Annotated[int | None, tuning("N", "Rows in a step.")] = None
    members: options.Members = None
    teacher: Annotated[Backbone | None, tuning(None, "For pipcfr-paper.")] = None
    ipm: Annotated[Ipm | None, tuning(None, "The distance between arms.")] = None
    kl_weight: Annotated[float | None, tuning("W", "For pipcfr-paper.")] = None


def train(
    data: options.Data,
    *,
    schema: options.Schema,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the model.")] = options.MODEL_FILE,
    history: options.Earlier = None,
    report: options.Report = None,
    scores: Annotated[Path | None, Option(metavar="FILE", help="Also write out-of-fold predictions.")] = None,
    resume: Annotated[bool, Option("--resume", metavar="", help="Carry on from a broken run's checkpoint.")] = False,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    policy: options.WhomToTreat,
    settings: Annotated[Tuning, options.OptionGroup(Tuning)],
    machine: options.Machine,
    csv: options.Csv,
) -> None:
    """Learn who benefits, and say whether to believe it."""
    from pipcfr_cli.api.common import Outputs

    checkpoint = Outputs(out).checkpoint
    if resume and checkpoint and leads() and not Outputs(out).has_checkpoints:
        warn(f"There is no checkpoint {checkpoint}, so training starts afresh.")
    try:
        with showing_progress() as progress:
            shown = progress if leads() else silent
            given = {"history": history, "policy": policy, "seed": seed, **vars(settings), **machine}
            model = pipcfr_cli.train(
                data, schema, out, report=report, scores=scores, resume=resume, csv=csv, progress=shown, **given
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
