"""Reading a Delta table: the rows of its latest version, whatever other files its folder still holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.extras import require_extra
from pipcfr_cli.tables.frame import Stream

LOG = "_delta_log"


def open_delta(folder: Path) -> Stream:
    require_extra("delta", f"Reading the Delta table {folder}")
    from deltalake import DeltaTable

    def stream(names: list[str] | None) -> pa.RecordBatchReader:
        in_order = {"datafusion.execution.target_partitions": 1}  # so that every pass gives the rows in the same order
        return pa.RecordBatchReader.from_stream(table.scan(names, session_config=in_order))

    def scan(names: list[str], size: int) -> Iterator[pa.Table]:
        with _reading(folder):
            yield from (pa.Table.from_batches([batch]) for batch in stream(names))

    with _reading(folder):
        table = DeltaTable(folder.resolve())
        return Stream(str(folder), stream(None).schema, scan)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    from deltalake.exceptions import DeltaError

    try:
        yield
    except MemoryError:
        raise
    except (OSError, DeltaError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {folder} as a Delta table ({error}). Check that it is whole.") from error
