"""Each stored row's series and time, as positions among all of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from lineal._native.codes import count_codes
from lineal._native.doubledouble import Floats, Integers
from lineal._rows.ids import Ids, crossing
from lineal._sources.batch import Batch, Coded, Field, Numbers
from lineal._sources.levels import coded_integers, whole_numbers
from lineal._store import Store


class CellsInTime:
    """A row's cell is its series times the number of times, plus its time. It is -1 if unknown."""

    def __init__(
        self, batches: Store[Batch], series: Sequence[Field], time: Field, room: float
    ) -> None:
        self.series = (
            crossing(numbered(batches, field, room) for field in series) if series else None
        )
        coded = Store(room, (_coded_times(batch[time]) for batch in batches))
        self.times: Floats = np.unique(np.concatenate([values for values, _ in coded]))
        self.size = len(self.times) * (self.series.size if self.series else 1)
        self._places = Store[Integers](room)
        for batch, (values, codes) in zip(batches, coded, strict=True):
            places = np.append(self.times.searchsorted(values), -1).astype(np.int32)[codes]
            for column in (batch[field].codes for field in series):
                places[column < 0] = -1
            self._places.append(places)

    def __iter__(self) -> Iterator[tuple[Integers, Integers]]:
        """Yield each batch's series and times. A time is -1 where either is missing."""
        for at, places in enumerate(self._places):
            yield self.series.codes[at] if self.series else np.zeros_like(places), places


def numbered(batches: Store[Batch], field: Field, room: float) -> Ids:
    """Return one numbering of a category, in which a missing level passes for some other."""

    def chunks() -> Iterator[Coded]:
        for coded in (batch[field] for batch in batches):
            is_whole = coded.codes.min() >= 0
            yield coded if is_whole else Coded(coded.codes.clip(0), coded.levels or [""])

    return Ids.of(chunks, room)


def _coded_times(times: Numbers) -> tuple[Floats, Integers]:
    """Return the distinct times, and each row's among them or -1."""
    if coded := coded_integers(times):
        values = whole_numbers((coded := coded.compacted()).levels)
        assert values is not None
        if (is_used := count_codes(coded.codes, len(values)) > 0).all():
            return values.astype(float), coded.codes
        return values[is_used].astype(float), (np.cumsum(is_used) - 1)[coded.codes]
    is_known, codes = np.isfinite(times), np.full(len(times), -1)
    values, codes[is_known] = np.unique(times[is_known], return_inverse=True)
    return values.astype(float), codes
