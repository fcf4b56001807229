"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.names import listing
from pipcfr_cli.stats.results import Matching

if TYPE_CHECKING:
    from pipcfr_cli.model.policy import Policy

CSV, TUNING, POLICY, MACHINE = "Reading the table", "Tuning", "Whom to treat", "Machine"
MODEL_FILE = Path("model.pipcfr")

Data = Annotated[str, Argument(metavar="DATA", help="A table's file (CSV, Parquet, Excel...), a folder, or a glob.")]
Schema = Annotated[Path, Option("--schema", metavar="FILE", help="The roles file; `pipcfr init` writes one.")]
Json = Annotated[bool, Option("--json", metavar="", help="Print one JSON object instead of text.")]
Separator = Annotated[str | None, Option(metavar="CHAR", help="What parts the cells.", rich_help_panel=CSV)]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark, . or ,", rich_help_panel=CSV)]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Such as utf-8 or cp1252.", rich_help_panel=CSV)]
Dates = Annotated[str | None, Option(metavar="dmy|mdy", help="Day first, or month first.", rich_help_panel=CSV)]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.", rich_help_panel=CSV)]

ModelFile = Annotated[Path, Option("--model", metavar="FILE", help="A model from `pipcfr train`.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with charts.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same numbers.")]
Matched = Annotated[Matching | None, Option(help="Errors against matched rows, a noisy stand-in for the truth.")]
Epochs = Annotated[int | None, Option(metavar="N", help="The most passes over the data.", rich_help_panel=TUNING)]
Members = Annotated[int | None, Option(metavar="N", help="Networks to average.", rich_help_panel=TUNING)]

Value = Annotated[
    float | None,
    Option(metavar="V", help="The worth of one unit of Y: 1, or negative if less is better.", rich_help_panel=POLICY),
]
Cost = Annotated[
    list[str] | None,
    Option(metavar="C|ARM=C", help="The cost of treating a row; ARM=C once for each arm.", rich_help_panel=POLICY),
]
Budget = Annotated[
    float | None, Option(metavar="SHARE", help="The largest share of rows to treat, 0 to 1.", rich_help_panel=POLICY)
]


def limit_threads(count: int | None) -> int | None:
    """torch, polars, pyarrow and NumPy each read one of these when they load, which is after the flags are read."""
    if count:
        for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "POLARS_MAX"):
            os.environ[f"{library}_THREADS"] = str(count)
    return count


Threads = Annotated[
    int | None,
    Option(metavar="N", min=1, max=1024, callback=limit_threads, help="All cores by default.", rich_help_panel=MACHINE),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.", rich_help_panel=MACHINE)]
Scratch = Annotated[Path | None, Option(metavar="DIR", help="Where temporary files go.", rich_help_panel=MACHINE)]


def read_policy(value: float | None, costs: list[str] | None, budget: float | None) -> "Policy | None":
    from pipcfr_cli.model.policy import Policy

    if value is None and not costs and budget is None:
        return None
    pairs = [cost.rpartition("=") for cost in costs or ["0"]]
    try:
        by_arm = {arm.strip(): float(number) for arm, _, number in pairs}
    except ValueError:
        raise InputError(f"--cost cannot be {listing(costs or [])}. Give a number such as 2.5, or ARM=2.5.") from None
    if len(by_arm) < len(pairs) or ("" in by_arm and len(pairs) > 1):
        raise InputError("--cost is given twice for one arm. Give one --cost C for all, or --cost ARM=C for each.")
    return Policy(1.0 if value is None else value, by_arm.get("", by_arm), budget)
