"""The commands that use a saved model: `predict`, `evaluate` and `inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pipcfr_cli
from pipcfr_cli.cli import options
from pipcfr_cli.cli.console import print_json, say, showing_progress, warn
from pipcfr_cli.cli.summary import print_summary
from pipcfr_cli.core import InputError, flag_of, listing
from pipcfr_cli.evaluation.wording import money

ABOUT_OUT = "predictions.csv or .parquet, as DATA is; - is standard output."
ABOUT_TRUTH = "True effects: a column of DATA, or a file with tau."


def predict(
    data: options.Data,
    *,
    model: options.ModelFile = options.MODEL_FILE,
    out: Annotated[Path | None, Option(metavar="FILE", help=ABOUT_OUT)] = None,
    keep: options.Keep = None,
    dose: options.Doses = None,
    as_json: options.Json = False,
    policy: options.WhomToTreat,
    machine: options.Machine,
    csv: options.Csv,
) -> None:
    """Estimate each row's effect from X alone, and say whom to treat."""
    piped = str(out) == "-"
    if piped and as_json:
        raise InputError("--out - and --json would both use standard output. Leave one out.")
    with showing_progress() as progress:
        receipt = pipcfr_cli.write_predictions(
            data, model, out, keep=keep or [], doses=dose or [], policy=policy, csv=csv, progress=progress, **machine
        )
    warn(*receipt.warnings)
    if as_json:
        print_json(receipt.model_dump(mode="json", exclude_none=True))
    elif not piped:
        say(f"Wrote predictions for {receipt.rows:,} rows to {receipt.out}.")
        if receipt.recommended:
            shares = (f"'{arm}' for {rows:,}" for arm, rows in receipt.recommended.items())
            spent = "" if receipt.spent is None else f" That spends {money(receipt.spent)}."
            say(f"Recommended: {', '.join(shares)}.{spent}")


def evaluate(
    data: options.Data,
    *,
    model: options.ModelFile = options.MODEL_FILE,
    truth: Annotated[str | None, Option(metavar="FILE|COL", help=ABOUT_TRUTH)] = None,
    matched: options.Matched = None,
    by: Annotated[list[str] | None, Option(metavar="COL", help="The effect in its groups; may be repeated.")] = None,
    report: options.Report = None,
    as_json: options.Json = False,
    policy: options.WhomToTreat,
    machine: options.Machine,
    csv: options.Csv,
) -> None:
    """Judge a model on new rows that have T and Y, or true effects."""
    with showing_progress() as progress:
        result = pipcfr_cli.evaluate(
            data,
            model,
            truth=truth,
            matched=matched,
            by=by,
            policy=policy,
            report=report,
            csv=csv,
            progress=progress,
            **machine,
        )
    print_summary(result, as_json)
    if report and not as_json:
        say(f"\nWrote {report}.")


def inspect(
    model: Annotated[Path, Argument(metavar="[MODEL]", help="A model from `pipcfr train`.")] = options.MODEL_FILE,
    as_json: options.Json = False,
) -> None:
    """Show a model's roles, settings and summary of training."""
    card = (saved := pipcfr_cli.load(model)).card
    roles = card.study.roles.model_dump(exclude_none=True) | {"control": card.study.arms[0]}
    settings = card.settings.model_dump(exclude_none=True)
    if as_json:
        about = {"format": saved.format, "version": card.version, "settings": settings, "roles": roles}
        print_json(about | {"summary": card.summary.to_json()})
        return
    print_summary(card.summary)
    say()
    say(f"{model}: format {saved.format}, written by pipcfr {card.version}", "bold")
    say("  " + " ".join(f"{flag_of(name)} {value}" for name, value in settings.items()))
    for role, columns in roles.items():
        if columns:
            say(f"  {role}: {listing(columns, most=30) if isinstance(columns, list) else repr(columns)}")
