"""Values far outside a column's range in training, as metres are where miles were fitted."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from lineal._diagnosis import Code, Diagnosis
from lineal._message import Message
from lineal._rows.extremes import Extremes
from lineal._text import quote

# In widths of the range. Held-out rows of skewed data are often a few beyond it, and Chicago's
# county is 16 beyond the rest of the Midwest.
_FAR = 20


@dataclass(frozen=True, eq=False)
class _FarValue(Diagnosis):
    """A warning that equals any other about its column, so that many batches give it once."""

    column: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FarValue) and other.column == self.column

    def __hash__(self) -> int:
        return hash(self.column)


def is_far(value: float, low: float, high: float) -> bool:
    """Return whether a value is far from a range. A constant has no width to judge by."""
    reach = _FAR * (high - low)
    return reach > 0 and (value < low - reach or value > high + reach)


def about_far_values(extremes: Extremes, columns: Collection[str]) -> Iterator[Diagnosis]:
    """Yield a warning for each of those columns that has a far value, other than a far code."""
    ranges, spans = extremes.watch.ranges, extremes.spans
    told = {(one.column, one.code) for one in extremes.beyond_training()}
    for name in columns:
        if name not in spans or name not in ranges:
            continue
        (low, high), (least, greatest, _) = ranges[name], spans[name]
        if low <= least and greatest <= high and name not in extremes.codes:
            continue
        ends = [code for code in extremes.codes.get(name, ()) if (name, code) not in told]
        ends += [least, greatest] if least <= greatest else []
        if far := [end for end in ends if is_far(end, low, high)]:
            value = max(far, key=lambda end: max(low - end, end - high))
            message = (
                f"{quote(name)} holds {value:.7g}, far outside its range in training ({low:.7g} to "
                f"{high:.7g}). Check its units: predictions that far out are not to be trusted."
            )
            yield _FarValue(Code.OUT_OF_RANGE, Message.of(message), name)
