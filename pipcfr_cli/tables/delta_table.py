"""Reading a Delta table: the rows of its latest version, whatever other files its folder still holds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from pipcfr_cli.core import require_extra
from pipcfr_cli.tables.frame import Stream, reading

LOG = "_delta_log"


def open_delta(folder: Path) -> Stream:
    require_extra("delta", f"Reading the Delta table {folder}")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    explained = partial(reading, folder, "a Delta table", "Check that it is whole.", DeltaError)

    def stream(names: list[str] | None) -> pa.RecordBatchReader:
        in_order = {"datafusion.execution.target_partitions": 1}  # so that every pass gives the rows in the same order
        return pa.RecordBatchReader.from_stream(table.scan(names, session_config=in_order))

    def scan(names: list[str], size: int) -> Iterator[pa.Table]:
        with explained():
            yield from (pa.Table.from_batches([batch]) for batch in stream(names))

    with explained():
        table = DeltaTable(folder.resolve())
        return Stream(str(folder), stream(None).schema, scan)
