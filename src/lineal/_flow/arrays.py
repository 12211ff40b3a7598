"""The short way from plain arrays to designed rows. Most small fits take it."""

from functools import lru_cache
from typing import Any

import numpy as np

from lineal._design.design import WHOLE_MATRIX_TERM, Design, number_factor
from lineal._gpu.arrays import as_cupy, cupy, is_on_gpu
from lineal._rows.inputs import WEIGHTS_VECTOR
from lineal._rows.rows import Rows, engine_for
from lineal._sources.attached import WithTargets
from lineal._sources.batch import Field, Numbers
from lineal._sources.memory.arrays import Matrix, matrix_names
from lineal._spec.spec import Spec

# Beyond this, handling a matrix's columns one by one would take longer than fitting them.
NAMED_COLUMNS = 2000


def on_arrays(
    matrix: Matrix,
    names: tuple[str, ...],
    targets: Numbers,
    weights: Numbers | None,
    spec: Spec,
) -> Rows:
    """Return what `open_rows` would make of arrays, without a step for each column."""
    source = WithTargets(
        matrix, names, targets, {} if weights is None else {WEIGHTS_VECTOR: weights}
    )
    width = matrix.matrix_width or 0
    columns = () if matrix.names == matrix_names(width) else tuple(matrix.names)
    is_named = bool(columns) or not (matrix.is_sparse or width > NAMED_COLUMNS)
    design = _matrix_design(
        names,
        bool(spec.terms.intercept),
        None if weights is None else Field(WEIGHTS_VECTOR, "number"),
        spec.weighting.weight_kind,
        matrix_width=width,
        missing=spec.terms.missing,
        deferred=columns if is_named else None,
    )
    *_, threads, progress, device = spec.execution
    return Rows(source, design, engine_for(source, "Fitting", threads, progress, device))


# Fits of matrices come in loops, so their designs are kept with what they have worked out.
@lru_cache(maxsize=8)
def _matrix_design(targets: tuple[str, ...], *roles: Any, **settings: Any) -> Design:
    return Design(tuple(map(number_factor, targets)), (WHOLE_MATRIX_TERM,), *roles, **settings)


def of_plain_arrays(data: Any, target: Any, spec: Spec) -> Rows | None:
    """Return the rows of plain arrays of numbers, which have nothing to convert or refuse."""
    weights: Any = spec.weighting.weights
    kind, source = np.ndarray, Matrix
    if type(data) is not kind and is_on_gpu(data) and is_on_gpu(target):
        from lineal._sources.memory.gpu import GpuMatrix

        kind, source = cupy().ndarray, GpuMatrix
        data, target = as_cupy(data), as_cupy(target, "The target")
        weights = as_cupy(weights, "The weights") if is_on_gpu(weights) else weights
    for array in (data, target) if weights is None else (data, target, weights):
        if type(array) is not kind or not (array.ndim and array.size and array.dtype.kind in "fiu"):
            return None
    targets, rows = target[:, None] if target.ndim == 1 else target, len(data)
    if not (data.ndim == targets.ndim == 2 and len(targets) == rows):
        return None
    if weights is not None and weights.shape != (rows,):
        return None
    names = tuple(f"y{at}" for at in range(targets.shape[1])) if targets.shape[1] > 1 else ("y",)
    return on_arrays(source(data), names, targets, weights, spec)
