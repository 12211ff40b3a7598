"""A source that adds columns to another."""

from collections.abc import Sequence

from lineal._sources.profile import Profile
from lineal._sources.source import Source


class Wrapped(Source):
    def __init__(self, source: Source) -> None:
        self._source = source
        self.name, self.repeatable = source.name, source.repeatable
        self.matrix_width, self.is_sparse = source.matrix_width, source.is_sparse
        self.row_entries, self.files = source.row_entries, source.files
        self.is_spread, self.client = source.is_spread, source.client

    @property
    def names(self) -> Sequence[str]:
        return self._source.names

    @property
    def rows(self) -> int | None:
        return self._source.rows

    @property
    def size(self) -> int | None:
        return self._source.size

    def profile(self, name: str) -> Profile:
        return self._source.profile(name)
