"""The parts of a date, which is read as days since 1970."""

from datetime import UTC, datetime

import numpy as np

from lineal._errors import OptionError
from lineal._sources.batch import Numbers
from lineal._text import quote

DATE_PARTS = ("year", "quarter", "month", "weekday", "hour")


def date_part(part: str, days: Numbers) -> Numbers:
    """Return one of the `DATE_PARTS` of each date. Monday is weekday 1."""
    is_known = np.isfinite(days := np.real(days))
    # In days, a full hour may have been rounded to just below itself.
    hours = np.rint(np.where(is_known, days, 0) * 86_400_000).astype(np.int64) // 3_600_000
    if part in ("hour", "weekday"):
        values = hours % 24 if part == "hour" else (hours // 24 + 3) % 7 + 1
    else:
        months = (hours // 24).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        step = 3 if part == "quarter" else 1
        values = months // 12 + 1970 if part == "year" else months % 12 // step + 1
    return np.where(is_known, values, np.nan)


def days_of(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise OptionError(
            f"{quote(text)} is not a date written YYYY-MM-DD. A number takes no quotes."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
