"""The short way from plain arrays to designed rows. Most small fits take it."""

from functools import lru_cache
from typing import Any

import numpy as np

from lineal._design.design import WHOLE_MATRIX_TERM, Design, number_factor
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
    _, _, _, threads, progress = spec.execution
    return Rows(source, design, engine_for(source, "Fitting", threads, progress))


# Fits of matrices come in loops, so their designs are kept with what they have worked out.
@lru_cache(maxsize=8)
def _matrix_design(targets: tuple[str, ...], *roles: Any, **settings: Any) -> Design:
    return Design(tuple(map(number_factor, targets)), (WHOLE_MATRIX_TERM,), *roles, **settings)


def are_arrays(data: object, target: object, weights: object) -> bool:
    """Return whether they are plain arrays of numbers, with nothing to convert or refuse."""
    if (
        type(data) is not np.ndarray
        or data.ndim != 2
        or not data.size
        or data.dtype.kind not in "fiu"
    ):
        return False
    return all(
        type(vector) is np.ndarray and vector.shape == data.shape[:1] and vector.dtype.kind in "fiu"
        for vector in ([target] if weights is None else [target, weights])
    )
