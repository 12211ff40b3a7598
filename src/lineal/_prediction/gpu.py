"""Predictions for a matrix that lies on a GPU, which stay there."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lineal._errors import InputError
from lineal._gpu.arrays import Array, as_cupy, cupy, gpu_of, like, on_device
from lineal._gpu.columns import GpuColumns
from lineal._native.doubledouble import DD, Floats


def predict_on_gpu(
    data: object, lines: Sequence[tuple[float, Floats | None]], on_host: Callable[[Array], Floats]
) -> Any:
    """Return an array of the data's library, with a column for each line if there are several.

    A line is an intercept, with slopes if they are all that a prediction takes. Otherwise, and for
    rows that may need a warning, `on_host` predicts a copy.
    """
    cp, matrix = cupy(), as_cupy(data)
    with on_device(gpu_of(matrix)):
        if not lines or any(s is None or s.shape != matrix.shape[1:] for _, s in lines):
            return like(cp.asarray(on_host(matrix)), data)
        each = [_times(matrix, intercept, slopes) for intercept, slopes in lines]
        values = cp.stack(each, axis=1) if each[1:] else each[0]
        if not cp.isfinite(values.sum()):
            rows = cp.flatnonzero(~cp.isfinite(values).reshape(len(values), -1).all(axis=1))
            with suppress(InputError):
                values[rows] = cp.asarray(on_host(matrix[rows]))
                return like(values, data)
            # The error must count the rows as the user does.
            values = cp.asarray(on_host(matrix))
        return like(values, data)


def _times(matrix: Array, intercept: float, slopes: Any) -> Array:
    if hasattr(matrix, "tocsr"):
        return matrix @ cupy().asarray(slopes) + intercept
    line = DD.of(np.append(intercept, slopes))
    return GpuColumns(matrix, []).times(np.zeros(len(line)), np.ones(len(line)), line)
