"""The shift and scale under which a block's columns are multiplied."""

from typing import NamedTuple

import numpy as np

from lineal._design.block import Block
from lineal._native.dense import Columns, choose_scaling
from lineal._native.doubledouble import Floats, Integers, exponent_of

_SAMPLE_ROWS = 256


class Scaling(NamedTuple):
    shift: Floats
    # Dividing by 2**exponent brings a column's values to within ±1.
    exponent: Integers


def sampled_scaling(columns: Columns, roots: Floats | None, step: int = 0) -> Scaling | None:
    """From every `step`th row, by default one or two hundred. None if they hold NaN or infinity."""
    found = choose_scaling(columns, roots, step or -(-columns.rows // _SAMPLE_ROWS))
    return found and Scaling(*found)


def suits(scaling: Scaling, squares: list[float], block: Block, rows: Integers | None) -> bool:
    """Whether no sum of squares has overflowed, or vanished though its column varies."""
    if not sum(squares) < 2.0**900:
        return False
    chosen = slice(None) if rows is None else rows
    vanished = [j for j, square in enumerate(squares) if square < 2.0**-800]
    return not any((block.column(j)[chosen] != scaling.shift[j]).any() for j in vanished)


def unit_scaled(values: Floats) -> tuple[Floats, int]:
    """Values brought to within ±1, and the exponent that was taken out."""
    exponent = int(exponent_of(np.abs(values).max()))
    return np.ldexp(values, -exponent), exponent
