"""Arguments and options that several commands share.

A group of options is declared once, as the parameters of a function. A command that has a parameter annotated with
`OptionGroup(function)` gets those options in its place, and receives what the function makes of them.
"""

import inspect
import os
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import pipcfr_cli  # its names load when they are used, which keeps --help quick
from pipcfr_cli.core import InputError
from pipcfr_cli.stats.results import Matching

if TYPE_CHECKING:
    from pipcfr_cli import CsvOptions, Policy


def panel(title: str) -> Callable[..., Any]:
    """Makes options that the help lists under this title."""
    return lambda metavar, help, **more: Option(metavar=metavar, help=help, rich_help_panel=title, **more)


reading, tuning, policy, machine = map(panel, ["Reading the table", "Tuning", "Whom to treat", "Machine"])
MODEL_FILE = Path("model.pipcfr")

Data = Annotated[str, Argument(metavar="DATA", help="A table's file (CSV, Parquet, Excel...), a folder, or a glob.")]
Schema = Annotated[Path, Option("--schema", metavar="FILE", help="The roles file; `pipcfr init` writes one.")]
Json = Annotated[bool, Option("--json", metavar="", help="Print one JSON object instead of text.")]
Earlier = Annotated[str | None, Option(metavar="DATA", help="Earlier rows with S and Y, where Y has not arrived.")]
ModelFile = Annotated[Path, Option("--model", metavar="FILE", help="A model from `pipcfr train`.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with charts.")]
Keep = Annotated[list[str] | None, Option(metavar="COL", help="A column to copy over; may be repeated.")]
Doses = Annotated[list[str] | None, Option(metavar="D", help="A dose to score; may be repeated.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same numbers.")]
Matched = Annotated[Matching | None, Option(help="Errors against matched rows, a noisy stand-in for the truth.")]
Epochs = Annotated[int | None, tuning("N", "The most passes over the data.")]
Members = Annotated[int | None, tuning("N", "Networks to average.")]


@dataclass(frozen=True)
class OptionGroup:
    read: Callable[..., Any]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it, with each group spelt out."""
    groups, parameters = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        members = {name: parameter}
        if isinstance(group := getattr(parameter.annotation, "__metadata__", [None])[0], OptionGroup):
            members = dict(inspect.signature(group.read, annotation_format=Format.FORWARDREF).parameters)
            groups[name] = group.read, members
        parameters += [member.replace(kind=member.KEYWORD_ONLY) for member in members.values()]

    @wraps(command)
    def spelt_out(**given: Any) -> None:
        made = {name: read(**{key: given.pop(key) for key in keys}) for name, (read, keys) in groups.items()}
        command(**given, **made)

    spelt_out.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spelt_out.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spelt_out


def limit_threads(count: int | None) -> int | None:
    """torch, polars, pyarrow and NumPy each read one of these when they load, which is after the flags are read."""
    if count:
        for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "POLARS_MAX"):
            os.environ[f"{library}_THREADS"] = str(count)
    return count


Threads = Annotated[int | None, machine("N", "All cores by default.", min=1, max=1024, callback=limit_threads)]


def read_machine(
    device: Annotated[str, machine("NAME", "auto, cpu, cuda or cuda:N.")] = "auto",
    threads: Threads = None,
    scratch: Annotated[Path | None, machine("DIR", "Where temporary files go.")] = None,
) -> dict[str, Any]:
    return {"device": device, "scratch": scratch}


def read_csv(
    separator: Annotated[str | None, reading("CHAR", "What parts the cells.")] = None,
    decimal: Annotated[str | None, reading("CHAR", "The decimal mark, . or ,")] = None,
    encoding: Annotated[str | None, reading("NAME", "Such as utf-8 or cp1252.")] = None,
    dates: Annotated[str | None, reading("dmy|mdy", "Day first, or month first.")] = None,
    sheet: Annotated[str | None, reading("NAME", "The sheet of a workbook.")] = None,
) -> CsvOptions:
    return pipcfr_cli.CsvOptions(separator, decimal, encoding, dates, sheet)


def read_policy(
    value: Annotated[float | None, policy("V", "The worth of one unit of Y: 1, or negative if less is better.")] = None,
    cost: Annotated[list[str] | None, policy("C|ARM=C", "The cost of treating a row: a number or a column.")] = None,
    budget: Annotated[float | None, policy("SHARE", "The largest share of rows to treat, 0 to 1.")] = None,
    spend: Annotated[float | None, policy("TOTAL", "The most that the costs may add up to.")] = None,
) -> Policy | None:
    if value is None and not cost and budget is None and spend is None:
        return None
    pairs = [text.rpartition("=") for text in cost or ["0"]]
    by_arm = {arm.strip(): _number_or_column(price) for arm, _, price in pairs}
    if len(by_arm) < len(pairs) or ("" in by_arm and len(pairs) > 1):
        raise InputError("--cost is given twice for one arm. Give one --cost C for all, or --cost ARM=C for each.")
    return pipcfr_cli.Policy(1.0 if value is None else value, by_arm.get("", by_arm), budget, spend)


def _number_or_column(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip()


Machine = Annotated[dict[str, Any], OptionGroup(read_machine)]
Csv = Annotated["CsvOptions", OptionGroup(read_csv)]
WhomToTreat = Annotated["Policy | None", OptionGroup(read_policy)]
