"""What a column holds, judged on its first rows."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, TypeAlias

Content: TypeAlias = Literal[
    "empty", "number", "boolean", "date", "odd date", "text", "numeric text", "unusable"
]

_DIGITS = r"[-+−]?\s?\.?\d[\d.,'’\s]*?(?:[eE][-+]?\d+)?"
_CURRENCIES = "USD|EUR|GBP|CHF|JPY|CNY|RMB|US|R"
_QUANTITY = re.compile(rf"\W*(?:(?:{_CURRENCIES})\W+)?({_DIGITS})\s*(\W*|[^\d.,]{{1,12}}[23]?)")


@dataclass(frozen=True)
class Profile:
    rows: int = 0
    # The cells that are not missing, counted by what they hold.
    cells: Counter[Content] = field(default_factory=Counter)
    # The cells that are text and nothing else, counted by value.
    words: Counter[str] = field(default_factory=Counter)
    float32: bool = False
    # Whether a numeric column goes up by one from row to row.
    counts_rows: bool = False
    # Whether the source calls it a category, which settles the matter.
    declared: bool = False
    # Whether one number is written in two ways, as the codes 1.1 and 1.10 are.
    spelling_matters: bool = False

    def __add__(self, later: Profile) -> Profile:
        return Profile(
            self.rows + later.rows,
            self.cells + later.cells,
            self.words + later.words,
            self.float32 or later.float32,
            self.counts_rows if self.cells else later.counts_rows,
            self.declared or later.declared,
            self.spelling_matters or later.spelling_matters,
        )

    @property
    def content(self) -> Content:
        """What most cells hold. Reading then refuses the cells that disagree."""
        cells, total = self.cells, self.cells.total()
        if not total:
            return "empty"
        if cells["unusable"]:
            return "unusable"
        if cells["boolean"] == total:
            return "boolean"
        if self.declared:
            return "text"
        if 2 * (cells["date"] + cells["odd date"]) > total:
            return "odd date" if cells["odd date"] else "date"
        numbers = cells["number"] + cells["numeric text"]
        # However often one word such as "?" comes, many numbers beside it are a numeric column.
        mostly_numbers = 2 * numbers >= total or (numbers > 10 and len(self.words) <= 2)
        if mostly_numbers or 2 * (numbers + self._quantities()) > total:
            if cells["numeric text"] == total:
                return "text"
            return "numeric text" if cells["numeric text"] and not cells["number"] else "number"
        return "text"

    @property
    def is_identifier(self) -> bool:
        return not self.declared and len(self.words) > max(2, 0.9 * self.cells.total())

    def _quantities(self) -> int:
        """Cells such as "12 km" or "$5". In "1st", "2nd" or "3A", "3B" the letters vary too."""
        found = [(m, n) for word, n in self.words.items() if (m := _QUANTITY.fullmatch(word))]
        amounts, units = ({match[group] for match, _ in found} for group in (1, 2))
        if len(amounts) > 1 and (len(units) == 1 or len(amounts) > 2 * len(units)):
            return sum(count for _, count in found)
        return 0


@lru_cache(maxsize=8)
def profile_of_numbers(rows: int, float32: bool) -> Profile:
    return Profile(rows, Counter(["number"]), float32=float32)
