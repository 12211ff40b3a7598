"""The transforms of a target that can be undone."""

import math

import numpy as np

from lineal._design.design import Factor
from lineal._formula.syntax import Call, Name
from lineal._native.doubledouble import Floats

# What turns each logarithm into a natural one.
LOG_UNITS = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


def transform_of(target: Factor) -> str | None:
    """Return the function that a target is of one column, if it can be undone."""
    match target.expression:
        case Call(function, (Name(),), ()) if function == "sqrt" or function in LOG_UNITS:
            return function
    return None


def undone(transform: str, values: Floats) -> Floats:
    """Return values in the column's own units. Their order is kept, so no root is below 0."""
    with np.errstate(all="ignore"):
        if transform == "sqrt":
            return np.square(np.maximum(values, 0.0))
        return np.expm1(values) if transform == "log1p" else np.exp(LOG_UNITS[transform] * values)
