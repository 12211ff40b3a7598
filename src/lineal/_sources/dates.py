"""The ways in which a spelled date can be read."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product

_MONTH = re.compile(
    r"(?i)(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?(?![a-z])"
)
_WEEKDAY = re.compile(r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_TIME = re.compile(r"([T ,]+)\d\d?:\d\d(:\d\d([.,])?\d*)?( ?[AaPp][Mm])?( ?(?:Z|UTC|[-+][\d:]+))?$")
_ORDERS = ("dmY", "mdY", "Ymd", "dmy", "mdy", "ymd", "dbY", "bdY", "Ybd", "dby", "bdy")


def parsed(cell: str, spelling: str) -> datetime | None:
    """Parse a date, in UTC unless it has a zone. Months may be long, and a weekday may lead."""
    has_words = "%b" in spelling or cell[:1].isalpha()
    for text in dict.fromkeys((cell, _plain(cell))) if has_words else [cell]:
        with suppress(ValueError, OverflowError):
            moment = datetime.strptime(text, spelling)
            # strptime would take 2023111 for a day in January.
            if not text.isdecimal() or len(moment.strftime(spelling)) == len(text):
                return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def fits(cells: Collection[str], spelling: str) -> bool:
    return all(parsed(cell, spelling) for cell in cells)


def spellings_of(cells: list[str]) -> list[str]:
    """Return the formats that fit the most cells. Of any that read them alike, only the first."""
    readings = {one: tuple(parsed(cell, one) for cell in cells) for one in _candidates(cells[0])}
    fitting = {one: sum(map(bool, moments)) for one, moments in readings.items()}
    best = [one for one in readings if 0 < fitting[one] == max(fitting.values())]
    return list({readings[one]: one for one in best[::-1]}.values())[::-1]


def _plain(cell: str) -> str:
    cell = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", _WEEKDAY.sub("", cell))
    return _MONTH.sub(r"\1", cell)


def _candidates(cell: str) -> Iterator[str]:
    date, clock = _plain(cell), ""
    if time := _TIME.search(date):
        gap, seconds, point, half, zone = time.groups("")
        clock = (
            f"{gap}{'%I' if half else '%H'}:%M{':%S' * bool(seconds)}{point}{'%f' * bool(point)}"
        )
        clock += re.sub(r"\S+", "%p", half) + re.sub(r"Z|[-+].*", "%z", zone)
        date = date[: time.start()]
    pieces = re.split(r"(\d+|[A-Za-z]+)", date.replace("%", "%%"))
    options = ["b" if not p.isdecimal() else "Y" if len(p) == 4 else "dmy" for p in pieces[1::2]]
    for order in map("".join, product(*options)) if len(options) == 3 else ():
        if order in _ORDERS:
            pieces[1::2] = (f"%{code}" for code in order)
            yield "".join(pieces) + clock
