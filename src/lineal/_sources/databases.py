"""The rows of a query. It runs once, so any later pass reads a copy of the same rows."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from lineal._errors import InputError, LinealError, OptionError, optional
from lineal._sources.memory.frames import as_column
from lineal._sources.scan import DATABASE, Scan, changed_settings
from lineal._text import printable, reason, without_secrets

_FETCHED_ROWS = 2**14


def tables_of_query(scan: Scan) -> Iterator[Any]:
    if not (isinstance(scan.query, str) and scan.query.strip()):
        raise OptionError("A database needs --query to say which rows, as in SELECT * FROM sales.")
    if len(scan.paths) > 1 or len(changed_settings(replace(scan, query=None))) > 1:
        raise OptionError("A query takes one database, and none of the options for reading files.")
    url, file = scan.paths[0], database_file(scan)
    with _explained(url):
        if file is None:
            yield from _of_postgres(DATABASE.sub("postgresql://", url, count=1), scan.query)
            return
        with file.open("rb") as stream:
            start = stream.read(16)
        if not ((is_duck := start[8:12] == b"DUCK") or start.startswith(b"SQLite format 3")):
            raise InputError(f"{printable(str(file))} is no SQLite or DuckDB file.")
        yield from (_of_duckdb if is_duck else _of_sqlite)(file, scan.query)


def database_file(scan: Scan) -> Path | None:
    """None for a server. After three slashes, a path may be relative, as SQLAlchemy has it."""
    url = scan.paths[0]
    if not (match := DATABASE.match(url)):
        if "://" in url:
            raise OptionError(
                f"{printable(without_secrets(url))} is no URL of PostgreSQL, SQLite or DuckDB. "
                "For another database, pass its cursor in Python."
            )
        return Path(url).expanduser()
    if match[1].lower().startswith("postgres"):
        return None
    text = url[match.end() :]
    whole, relative = (Path(own).expanduser() for own in (text, text.removeprefix("/")))
    if whole.is_file() and relative.is_file() and not whole.samefile(relative):
        raise InputError(f"{printable(url)} may be {whole} or {relative}. Give the path alone.")
    return whole if whole.is_file() else relative


def _of_postgres(url: str, query: str) -> Iterator[Any]:
    driver = optional("adbc_driver_postgresql.dbapi", "PostgreSQL", "adbc-driver-postgresql")
    with driver.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(query)
        yield from tables_of_cursor(cursor)


def _of_duckdb(file: Path, query: str) -> Iterator[Any]:
    duckdb = optional("duckdb", "A DuckDB database")
    with duckdb.connect(str(file), read_only=True) as connection:
        # Read-only, it would still copy to files.
        if [own.type for own in connection.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise OptionError("The query must be one SELECT.")
        yield from pa.RecordBatchReader.from_stream(connection.sql(query))


def _of_sqlite(file: Path, query: str) -> Iterator[Any]:
    """Not by ADBC, which fixes a column's type by its first rows and fails on 1.5 after 1."""
    with closing(
        sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)
    ) as connection:
        # Read-only, it would still attach and vacuum into new files.
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_ATTACH)
        )
        yield from tables_of_cursor(connection.execute(query))


def tables_of_cursor(cursor: Any) -> Iterator[Any]:
    """Of any DB-API cursor, or result of SQLAlchemy."""
    with _explained(""):
        if type(cursor).__module__.startswith("adbc_"):
            yield from map(_with_numerics, cursor.fetch_record_batch())
            return
        has_rows = hasattr(cursor, "keys") or cursor.description
        # A cursor that stays with the server may know its columns only once it has fetched.
        while (has_rows or getattr(cursor, "name", None)) and (
            rows := cursor.fetchmany(_FETCHED_ROWS)
        ):
            names = (
                list(cursor.keys())
                if hasattr(cursor, "keys")
                else [own[0] for own in cursor.description]
            )
            rows = [row.values() for row in rows] if isinstance(rows[0], Mapping) else rows
            yield pa.table([as_column(list(own)) for own in zip(*rows, strict=True)], names)


def _with_numerics(batch: Any) -> Any:
    """ADBC gives PostgreSQL's NUMERIC as text."""
    for at, field in enumerate(batch.schema):
        kind = (
            getattr(field.type, "type_name", None)
            or (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()
        )
        if kind == "numeric":
            batch = batch.set_column(
                at, field.name, _as_numbers(getattr(batch[at], "storage", batch[at]))
            )
    return batch


def _as_numbers(text: Any) -> Any:
    """Long identifiers keep the digits that a float would lose."""
    numbers = text.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        if (abs(numbers.to_numpy(zero_copy_only=False)) >= 2**53).any():
            return text.cast(pa.decimal256(76, 0))
    return numbers


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Each driver has errors of its own, which may quote a password."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, LinealError) and not url):
            raise
        text = str(error).replace(url, without_secrets(url)) if url else str(error)
        for secret in _secrets(url):
            text = text.replace(secret, "…")
        if isinstance(error, LinealError):
            raise type(error)(text) from None
        raise InputError(f"The query failed: {reason(Exception(text))}.") from None


def _secrets(url: str) -> list[str]:
    """Longest first. A driver that misreads the URL may quote a piece of a password."""
    found = re.findall(r"://[^/@:]*:(.*)@", url) + re.findall(r"[?&]\w*password=([^&]*)", url)
    pieces = [piece for own in found for piece in re.split("[@/:?&=#]", own) if len(piece) > 2]
    return sorted(
        {form for own in (*found, *pieces) for form in (own, unquote(own)) if form},
        key=len,
        reverse=True,
    )
