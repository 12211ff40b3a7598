"""The shift and scale under which a block's columns are multiplied."""

from typing import NamedTuple

import numpy as np

from lineal._design.block import Block
from lineal._native.doubledouble import Floats, Integers, exponent_of

_SAMPLE_ROWS = 256


class Frame(NamedTuple):
    shift: Floats
    # Dividing by 2**exponent brings a column's values to within ±1.
    exponent: Integers


def sampled_frame(
    block: Block, rows: Integers | None, roots: Floats | None, step: int | None = None
) -> Frame | None:
    """From every `step`th row, by default a few hundred. None if they hold NaN or infinity."""
    step = step or max((block.rows if rows is None else len(rows)) // _SAMPLE_ROWS, 1)
    sample = block.dense(slice(None, None, step) if rows is None else rows[::step])
    if not np.isfinite(sample).all():
        return None
    return frame_of(sample, None if roots is None else roots[::step])


def suits(frame: Frame, diagonal: Floats, block: Block, rows: Integers | None) -> bool:
    """Whether no sum of squares has overflowed, or vanished though its column varies."""
    if not diagonal.max() < 2.0**900:
        return False
    chosen = slice(None) if rows is None else rows
    vanished = np.flatnonzero(diagonal < 2.0**-800).tolist()
    return not any((block.column(j)[chosen] != frame.shift[j]).any() for j in vanished)


def frame_of(columns: Floats, root_weights: Floats | None) -> Frame:
    """For finite dense columns, one to a row."""
    low, high = columns.min(axis=1), columns.max(axis=1)
    exponent = np.maximum(exponent_of(np.maximum(high, -low)), -1000)
    exponent[0] = 0
    share = np.ones(columns.shape[1]) if root_weights is None else root_weights / root_weights.max()
    share = share**2 / (share @ share)
    scaled = columns * np.ldexp(1.0, -exponent)[:, None]
    mean = scaled @ share
    scaled -= mean[:, None]
    spread = np.sqrt(np.square(scaled, out=scaled) @ share)
    # A round shift is often the same from block to block, which makes merging cheap.
    grid = np.ldexp(0.5, exponent_of(1.5 * spread))
    centre = np.where(spread > 0, np.rint(mean / grid) * grid, mean)
    # Clipping makes a constant column exactly zero, whatever the rounding of its mean.
    shift = np.clip(np.ldexp(centre, exponent), low, high)
    shift[0] = 0.0
    return Frame(shift, exponent)


def unit_scaled(values: Floats) -> tuple[Floats, int]:
    """Values brought to within ±1, and the exponent that was taken out."""
    exponent = int(exponent_of(np.abs(values).max()))
    return np.ldexp(values, -exponent), exponent
