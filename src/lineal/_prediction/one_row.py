"""The prediction of one ordinary row from a dict, without opening a source."""

import math

import numpy as np

from lineal._design.derived import with_derived
from lineal._errors import InputError
from lineal._native.doubledouble import Floats
from lineal._prediction.predictor import Predictor
from lineal._rows.extremes import CODES
from lineal._rows.far_values import is_far
from lineal._sources.batch import MISSING_LEVEL, Batch, Coded, Field, RowPlace
from lineal._sources.cells import MARKERS

# By the kind of a field, the values that any source reads as they are.
_TYPES: dict[str, tuple[type, ...]] = {
    "number": (float, int, np.float64),
    "text": (str,),
    "code": (int,),
    "boolean": (bool,),
}
_SCALARS = {type(None), *(one for types in _TYPES.values() for one in types)}
_NO_LEVELS = {"", MISSING_LEVEL, *MARKERS}
_PLACE, _FIRST = RowPlace("The frame", 0), np.zeros(1, np.int32)


def of_one_row(predictor: Predictor, data: dict[object, object]) -> Floats | None:
    """Return the prediction, or None if the row is unusual in any way or may get a warning."""
    design, ranges = predictor.coding.design, predictor.coding.tally.ranges
    options = design.read_options
    if design.lags or options.missing_codes or options.na or options.signs or options.suffixed:
        return None
    cells = {}
    for name, values in data.items():
        cell = values[0] if type(values) is list and len(values) == 1 else values
        if type(cell) not in _SCALARS or type(name) is not str:
            return None
        cells[name] = cell
    columns: dict[Field, object] = {}
    for field in design.predictor_fields:
        cell = cells.get(name := field.name)
        if not isinstance(cell, str | int | float) or type(cell) not in _TYPES.get(field.kind, ()):
            return None
        if isinstance(cell, str):
            # Text that a source would respell is a new level here. An expression would not tell.
            if cell in _NO_LEVELS or any(field in factor.inputs for factor in design.derived):
                return None
        elif not abs(cell) < 2**53:
            return None
        elif field.kind == "number":
            # Only the general way judges a code such as -999, unless training had values beyond.
            low, high = ranges.get(name, (-math.inf, math.inf))
            if not low <= cell <= high and (cell in CODES or is_far(cell, low, high)):
                return None
        is_number = field.kind == "number"
        columns[field] = np.array([cell], np.float64) if is_number else Coded(_FIRST, [cell])
    if not columns:
        return None
    with np.errstate(all="ignore"):
        try:
            values, gaps = predictor(with_derived(design.derived, Batch(1, columns, _PLACE)))
        except InputError:
            return None
    has_warning = next(gaps.diagnoses("", predictor.unseen), None) is not None
    return None if has_warning or not math.isfinite(values[0]) else values
