"""Data with its target, weights and clusters, each given by name or as a vector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lineal._engines.progress import cluster_executor
from lineal._errors import LinealError
from lineal._output import local_path
from lineal._sources.attached import Attached
from lineal._sources.inputs import (
    Expected,
    as_scan,
    is_dask,
    is_series,
    open_source,
    require_same_order,
)
from lineal._sources.memory.arrays import as_vector
from lineal._sources.scan import PathLike, Scan
from lineal._sources.source import Source
from lineal._text import printable

_WEIGHTS_VECTOR, _CLUSTER_VECTOR = "(weights)", "(groups)"


@dataclass(frozen=True)
class Inputs:
    source: Source
    target: str | None
    weights: str | None
    cluster: str | None
    # Columns that a vector is named after. It was made from them, so they are no features.
    origins: Sequence[str]


def open_inputs(
    data: Any,
    expected: Expected,
    target: Any,
    weights: Any,
    cluster: Any = None,
    client: Any = None,
) -> Inputs:
    """Vectors become columns of the source, so that everything later goes by name."""
    named = [value for value in (target, weights, cluster) if isinstance(value, str)]
    expected = replace(expected, names=[*expected.names, *named])
    source = open_source(data, expected)
    if target is None and source.pairs:
        target = expected.target
    vectors: dict[str, Any] = {}
    origins = []

    def attach(value: Any, name: str, role: str, convert: Callable[[Any, str], Any]) -> str | None:
        if value is None or isinstance(value, str):
            return value
        require_same_order(data, value, f"the {role}")
        if is_series(value) and isinstance(value.name, str) and value.name:
            name = value.name
            origins.append(name)
            if _is_column_of(data, value):
                return name
        while name in source.names or name in vectors:
            name += " (vector)"
        vectors[name] = value if source.is_spread else convert(value, f"The {role}")
        return name

    target = attach(target, expected.target, "target", as_vector)
    weights = attach(weights, _WEIGHTS_VECTOR, "weights", as_vector)
    cluster = attach(cluster, _CLUSTER_VECTOR, "groups", _as_labels)
    if source.is_spread:
        source = source.with_vectors(vectors) if vectors else source  # type: ignore[attr-defined]
        source.client = client
    elif vectors:
        source = Attached(source, vectors)
    elif client is not None and source.repeatable and (files := as_scan(data)):
        from lineal._sources.shares import Spread

        executor = cluster_executor(client, "", None, progress=False)
        source = Spread(source, files, expected.names, executor, client)
    return Inputs(source, target, weights, cluster, origins)


def require_other_file(output: PathLike | None, data: Scan | None, *others: str) -> None:
    if output is None or not (written := local_path(output)).is_file():
        return
    inputs = [Path(other).expanduser() for other in others]
    if data:
        from lineal._sources.locations import find_files

        inputs += [Path(file.path) for file in find_files(data) if file.store is None]
    if any(path.exists() and path.samefile(written) for path in inputs):
        raise LinealError(f"{printable(str(output))} is an input too. Write to another file.")


def _as_labels(values: Any, name: str) -> Any:
    from lineal._sources.memory.frames import Frame

    return Frame({name: values}).column(name)


def _is_column_of(data: Any, series: Any) -> bool:
    """As in `fit(frame, frame["y"])`."""
    if is_dask(data) or is_dask(series):
        is_listed = is_dask(data) and series.name in getattr(data, "columns", ())
        return is_listed and is_dask(series) and data[series.name]._name == series._name
    is_frame = hasattr(data, "columns") and hasattr(data, "head") and hasattr(data, "equals")
    column: Any = data[series.name] if is_frame and series.name in data else None
    return type(column) is type(series) and bool(series.equals(column))
