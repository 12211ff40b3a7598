"""What a user should be told about the rows of a fit, whatever its solver."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lineal._design.coding import Coding
from lineal._sources.batch import Field, Level, level_name
from lineal._sources.names import loosely
from lineal._sources.text.totals import TOTAL_LABEL
from lineal._text import listing, quote, quoted_listing

# More levels than this are identifiers, which nobody typed.
_COMPARED_LEVELS = 100_000
_TRUTHS: dict[Level, Level] = {"true": "t", "false": "f"}


def about_data(coding: Coding) -> Iterator[str]:
    yield from coding.tally.warnings()
    if gaps := [fill.name for fill in coding.design.fills if fill.has_gaps]:
        yield f"Imputed the mean, beside a flag, where values are missing: {quoted_listing(gaps)}."
    yield from _about_levels(coding)


def about_order(coding: Coding, declared: Mapping[Field, Sequence[str]]) -> Iterator[str]:
    for factor, levels in coding.levels.items() if declared else ():
        names = set(map(level_name, levels)) if factor.field in declared else ()
        first = next((name for name in declared.get(factor.field, ()) if name in names), None)
        if factor.baseline is None and first not in (None, own := level_name(levels[0])):
            yield (
                f"{quote(factor.field.name)} declares {quote(first)} first, but levels "
                f"are sorted, so the baseline is {quote(own)}. See --level-order declared."
            )


def _about_levels(coding: Coding) -> Iterator[str]:
    for factor, levels in coding.levels.items():
        name = quote(factor.field.name)
        if len(levels) == 1 and not any(factor in column.term for column in coding.columns):
            yield (
                f"{name} has the one level {quote(level_name(levels[0]))}, "
                "so its effect is not estimable."
            )
        if len(levels) > _COMPARED_LEVELS:
            continue
        totals = [level for level in levels if TOTAL_LABEL.fullmatch(str(level))]
        if any("total" in str(level).lower() for level in totals):
            yield (
                f"{name} has the level {quoted_listing(totals)}. If those rows add up others, "
                "delete them."
            )
        spellings: defaultdict[Level, list[Level]] = defaultdict(list)
        for level in levels:
            plain = loosely(level).removesuffix(".") if isinstance(level, str) else level
            spellings[_TRUTHS.get(plain, plain)].append(level)
        alike = [" and ".join(map(quote, group)) for group in spellings.values() if len(group) > 1]
        if alike:
            yield (
                f"{name} has levels that differ only in case or form, kept apart: {listing(alike)}."
            )
