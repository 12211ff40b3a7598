"""What every source of rows offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from lineal._sources.batch import Batch, Field, Part
from lineal._sources.profile import Profile
from lineal._sources.scan import Fingerprint

if TYPE_CHECKING:
    from lineal._sources.locations import File

# Columns are judged on this many rows.
HEAD_ROWS = 10_000


class Source(ABC):
    name: str
    names: Sequence[str]
    # Estimated for text files. None if unknown.
    rows: int | None = None
    # The total of the parts' sizes, for showing progress.
    size: int | None = None
    # Whether `parts` may be called again.
    repeatable: bool = True
    # Whether the rows came as (X, y) pairs, which bring their own target.
    pairs: bool = False
    # The number of columns, if they came as a matrix without names.
    matrix_width: int | None = None
    is_sparse: bool = False
    # The stored values of a sparse matrix in a row.
    row_entries: float = 0.0
    # Whether its parts are for Dask's workers, and the client to reach them by, if not the default.
    is_distributed: bool = False
    client: Any = None
    files: Sequence[File] = ()

    @abstractmethod
    def profile(self, name: str) -> Profile:
        """What the first rows of a column hold."""

    @abstractmethod
    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]: ...

    def count_rows(self) -> None:  # noqa: B027
        """From now on, parts know their rows, even if that costs a reading."""

    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return tuple(filter(None, (file.fingerprint() for file in self.files)))

    def whole(self, fields: Sequence[Field]) -> Batch | None:
        """Every row as one batch, if they already lie in one matrix."""
        return None

    def profile_first_values(self, name: str) -> Profile:
        """The profile of the first batch in which a column is not empty. Costs a reading."""
        from lineal._sources.columns import profile_column

        raw = Field(name, "raw")
        for part in self.parts([raw], threads=1):
            for batch in part.batches():
                profile = profile_column(batch[raw], batch.notation)
                if profile.cells:
                    return profile
        return Profile()


class Nothing(Source):
    """For rows that are known only by their summaries."""

    name, names, rows = "The models", (), 0

    def profile(self, name: str) -> Profile:
        return Profile()

    def parts(self, fields: Sequence[Field], threads: int) -> Iterator[Part]:
        return iter(())
