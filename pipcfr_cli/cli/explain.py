"""The commands that open a model up: `explain` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import pipcfr_cli
from pipcfr_cli.cli import options
from pipcfr_cli.cli.console import print_json, say, showing_progress, warn
from pipcfr_cli.core import InputError

ABOUT_OUT = "explanations.csv or .parquet, as DATA is; - is standard output."
ABOUT_ID = "Print the story of the row with this id, or number, instead."


def explain(
    data: options.Data,
    *,
    model: options.ModelFile = options.MODEL_FILE,
    out: Annotated[Path | None, Option(metavar="FILE", help=ABOUT_OUT)] = None,
    row: Annotated[str | None, Option("--id", metavar="VALUE", help=ABOUT_ID)] = None,
    keep: options.Keep = None,
    dose: options.Doses = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    csv: options.Csv,
) -> None:
    """Say what each column of X adds to each row's effect."""
    if row is not None:
        if out or keep:
            raise InputError("--id prints one row's story, and writes no file. Leave out --out and --keep.")
        story = pipcfr_cli.explain_row(data, model, row, doses=dose or [], csv=csv)
        return print_json(story.model_dump(mode="json")) if as_json else say(str(story))
    piped = str(out) == "-"
    if piped and as_json:
        raise InputError("--out - and --json would both use standard output. Leave one out.")
    with showing_progress() as progress:
        receipt = pipcfr_cli.write_explanations(
            data, model, out, keep=keep or [], doses=dose or [], csv=csv, progress=progress
        )
    warn(*receipt.warnings)
    if as_json:
        print_json(receipt.model_dump(mode="json", include={"rows", "out", "warnings"}))
    elif not piped:
        say(f"Wrote explanations for {receipt.rows:,} rows to {receipt.out}.")


def export(
    *,
    model: options.ModelFile = options.MODEL_FILE,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Where to write it.")] = Path("model.onnx"),
    dose: options.Doses = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as ONNX, encoding included, to score with onnxruntime alone."""
    written = pipcfr_cli.export(model, out, doses=dose or [])
    warn(*written.warnings)
    if as_json:
        return print_json(written.model_dump(mode="json"))
    say(f"Wrote {written.out}.")
    for name, kind in written.inputs.items():
        say(f"  input {name!r}: {kind}")
    say(f"  outputs: {', '.join(map(repr, written.outputs))}")
