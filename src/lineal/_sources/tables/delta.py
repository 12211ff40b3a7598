"""Delta tables, through the package deltalake."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from lineal._errors import InputError, optional
from lineal._text import reason


def delta_table(folder: str, cause: str) -> Any:
    """At its latest version, which later passes keep to."""
    deltalake = optional("deltalake", f"{cause}, which")
    try:
        return deltalake.DeltaTable(folder)
    except (OSError, deltalake.exceptions.DeltaError) as error:
        raise InputError(f"{cause}, and deltalake cannot open it: {reason(error)}.") from None


def tables_of_delta(table: Any) -> Iterator[Any]:
    from deltalake import QueryBuilder
    from deltalake.exceptions import DeltaError

    try:
        rows = QueryBuilder().register("rows", table).execute("SELECT * FROM rows")
        yield from pa.RecordBatchReader.from_stream(rows)
    except (OSError, DeltaError, pa.ArrowException) as error:
        raise InputError(f"The Delta table cannot be read: {reason(error)}.") from None
