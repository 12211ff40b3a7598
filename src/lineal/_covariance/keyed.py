"""Sums of scores by a key, such as a time or a place. They add up over runs of rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lineal._native.codes import plain_sums_by_code
from lineal._native.dense import Columns
from lineal._native.doubledouble import Floats, Integers
from lineal._sources.batch import Coded, Numbers

# Parts wait to be added up until they have this many keys, and three times the longest.
_WAITING_KEYS = 2**18


@dataclass(frozen=True)
class KeyedSums:
    parts: tuple[tuple[Numbers, Floats], ...]

    @staticmethod
    def of(keys: Numbers, scores: Floats) -> KeyedSums:
        distinct, codes = np.unique(keys, return_inverse=True)
        return KeyedSums(((distinct, _summed(scores, codes, len(distinct))),))

    @staticmethod
    def of_levels(coded: Coded, scores: Floats) -> KeyedSums:
        from lineal._sources.levels import taken

        used, codes = np.unique(coded.codes, return_inverse=True)
        keys = np.array(list(taken(coded.levels, used)))
        return KeyedSums(((keys, _summed(scores, codes, len(used))),))

    def __add__(self, later: KeyedSums) -> KeyedSums:
        both = KeyedSums(self.parts + later.parts)
        sizes = [len(keys) for keys, _ in both.parts]
        is_due = sum(sizes) > max(_WAITING_KEYS, 3 * max(sizes)) or len(sizes) > 256
        return KeyedSums((both.total(),)) if is_due else both

    def total(self) -> tuple[Numbers, Floats]:
        """Return the distinct keys, in order, and their sums."""
        return KeyedSums.of(*map(np.concatenate, zip(*self.parts, strict=True))).parts[0]


def _summed(scores: Floats, codes: Integers, count: int) -> Floats:
    frame = np.zeros(scores.shape[1] + 1), np.ones(scores.shape[1] + 1)
    return plain_sums_by_code(Columns(scores, []), *frame, codes, count, None)[:, :-1]
