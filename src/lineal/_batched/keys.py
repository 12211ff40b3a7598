"""The keys of groups, as users see them."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from lineal._native.doubledouble import Integers
from lineal._sources.batch import Level, level_name
from lineal._sources.levels import whole_numbers


def key_column(levels: Sequence[Level], positions: Integers) -> np.ndarray:
    if (values := whole_numbers(levels)) is None:
        # Numbers that no one type holds exactly are given as text.
        is_text = any(isinstance(level, str) or abs(level) >= 2**53 for level in levels)
        values = np.array(list(map(level_name, levels)), object) if is_text else np.array(levels)
    is_missing = positions < 0
    keys = values[positions]
    return np.where(is_missing, np.array(None), keys) if is_missing.any() else keys


def as_held(key: object) -> object:
    """Return a key as it is held, which for a date is as text."""
    if isinstance(key, tuple):
        return tuple(map(as_held, key))
    key = key.astype("M8[us]").item() if isinstance(key, np.datetime64) else key
    return str(key).removesuffix(" 00:00:00") if isinstance(key, date) else key
