"""Finding the column that a user means."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from lineal._errors import InputError
from lineal._text import quote, quoted_listing


def loosely(name: str) -> str:
    """A name without the differences of case, spacing, underscores and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class CommaSeparated(str):
    """From the shell: several names, unless the whole of it is a column's name."""


def spellings(values: Iterable[str]) -> list[str]:
    """Every name that `values` might mean."""
    return [name for value in values for name in {value, *value.split(",")}]


def _positions_by_name(names: Sequence[str]) -> defaultdict[str, list[int]]:
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[name].append(position)
    return positions


class Names:
    def __init__(self, names: Sequence[str], source: str) -> None:
        self._names = names
        self._source = source
        self._exact: defaultdict[str, list[int]] = defaultdict(list)
        self._searches = 0

    def matches(self, wanted: str) -> list[int]:
        self._searches += 1
        # A sparse matrix has a great many names, and is asked only for its target and weights.
        if self._searches <= 2 and self._names.count(wanted) == 1:
            return [self._names.index(wanted)]
        if not self._exact:
            self._exact = _positions_by_name(self._names)
        if wanted in self._exact:
            return self._exact[wanted]
        key = loosely(wanted)
        return [position for position, name in enumerate(self._names) if loosely(name) == key]

    def position(self, wanted: str) -> int:
        found = self.matches(wanted)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self._source} has {len(found)} columns that match {quote(wanted)}: "
                f"{quoted_listing(self._names[position] for position in found)}. "
                "Give the exact name, or rename all but one, in a query by AS."
            )
        raise InputError(f"{self._source} has no column {quote(wanted)}. {self._advice(wanted)}")

    def resolve(self, wanted: str) -> str:
        return self._names[self.position(wanted)]

    def expand(self, values: Iterable[str]) -> list[str]:
        """The columns that `values` name."""
        names = []
        for value in values:
            is_list = isinstance(value, CommaSeparated) and not self.matches(value)
            listed = [name for name in value.split(",") if name.strip()] if is_list else []
            names += listed or [value]
        return [self.resolve(name) for name in names]

    def positions(self, wanted: Iterable[str]) -> dict[str, int]:
        """Each name's column. A loose match may not take the column of another name."""
        exact = dict(zip(self._names, count()))
        if len(exact) < len(self._names):
            exact = {}
        found = {name: exact[name] if name in exact else self.position(name) for name in wanted}
        for name, position in found.items():
            if self._names[position] != name and self._names[position] in found:
                raise InputError(f"{self._source} has no column {quote(name)}.")
        return found

    def _advice(self, wanted: str) -> str:
        from difflib import get_close_matches

        if "~" in wanted:
            return f"If that is a formula, give --formula {quote(wanted)}."
        spelled = {loosely(name): name for name in self._names}
        nearest = [spelled[key] for key in get_close_matches(loosely(wanted), spelled)]
        if nearest:
            return f"Nearest: {quoted_listing(nearest)}."
        advice = f"Its columns are {quoted_listing(self._names, 12) or 'none'}."
        if len(self._names) == 1 and len(self._names[0].split()) > 1:
            return f"{advice} If that is several, give --separator."
        if any(name.lstrip("-")[:1].isdigit() for name in self._names):
            return f"{advice} If that is a row of data, give --no-header."
        return advice
