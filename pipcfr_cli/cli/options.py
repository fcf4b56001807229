"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

CSV = "CSV input"

Data = Annotated[str, Argument(metavar="DATA", help="A Parquet or CSV file, a folder of them, or a glob.")]
Schema = Annotated[Path, Option("--schema", metavar="FILE", help="The roles file; `pipcfr init` writes one.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
Separator = Annotated[str | None, Option(metavar="CHAR", help="What parts the cells.", rich_help_panel=CSV)]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark, . or ,", rich_help_panel=CSV)]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Such as utf-8 or cp1252.", rich_help_panel=CSV)]
