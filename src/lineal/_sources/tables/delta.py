"""Delta tables, through the package deltalake."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from lineal._errors import optional
from lineal._sources.arrow import READ_ERRORS, refusing

if TYPE_CHECKING:
    from deltalake import DeltaTable


def delta_table(folder: str, cause: str) -> DeltaTable:
    """Open the table at its latest version, which later passes keep to."""
    deltalake = optional("deltalake", f"{cause}, which")
    errors = OSError, deltalake.exceptions.DeltaError
    with refusing(f"{cause}, and deltalake cannot open it", errors):
        return deltalake.DeltaTable(folder)


def tables_of_delta(table: DeltaTable) -> Iterator[pa.RecordBatch]:
    from deltalake import QueryBuilder
    from deltalake.exceptions import DeltaError

    with refusing("The Delta table cannot be read", (*READ_ERRORS, DeltaError)):
        rows = QueryBuilder().register("rows", table).execute("SELECT * FROM rows")
        yield from pa.RecordBatchReader.from_stream(rows)
