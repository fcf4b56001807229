"""Files to batches of rows, and back."""

from pipcfr_cli.tables.batch import Batch, Labels
from pipcfr_cli.tables.cells import label_key
from pipcfr_cli.tables.opening import Source, open_table
from pipcfr_cli.tables.part import CsvOptions
from pipcfr_cli.tables.table import Table
from pipcfr_cli.tables.threads import in_threads
from pipcfr_cli.tables.writer import check_format, write_table

__all__ = [
    "Batch",
    "CsvOptions",
    "Labels",
    "Source",
    "Table",
    "check_format",
    "in_threads",
    "label_key",
    "open_table",
    "write_table",
]
