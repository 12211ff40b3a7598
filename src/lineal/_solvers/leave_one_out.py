"""Each row's error under the ridge fit of all the other rows, without refitting."""

from collections.abc import Iterator

import numpy as np

from lineal._data.data import Data
from lineal._design.block import Block
from lineal._engines.threads import blas_threads
from lineal._errors import InputError
from lineal._machine import usable_memory
from lineal._native.doubledouble import Floats
from lineal._solvers.dual import Scaled
from lineal._solvers.exact import Exact
from lineal._solvers.products import ridge_inverses

_TILE_VALUES = 2**21


def left_out_errors(data: Data, alphas: Floats) -> Iterator[Floats]:
    """y − ŷ for successive rows, by target and by alpha, which is the ridge times the weight.

    The design has no categories, and every row is usable.
    """
    rows, design = data.source.rows or 0, data.design
    if 64 * min(rows, design.width) ** 2 > usable_memory():
        raise InputError("X is too large for leave-one-out in this memory. Give cv=5.")
    if rows < 2:
        raise InputError("Leave-one-out needs two rows, and n_samples=1.")
    return (_by_rows if rows <= design.width + design.intercept else _by_columns)(data, alphas)


def _by_columns(data: Data, alphas: Floats) -> Iterator[Floats]:
    """The error is the residual over 1 − leverage."""
    sums, count = Exact().sample(data), len(data.design.targets)
    products, units, shift = sums.about_intercept()[1], sums.units, sums.whole.shift
    weight, intercept = data.reading.tally.weight, data.design.intercept
    roots = np.sqrt(sums.weight / weight) * units[:-count]
    inverses = list(ridge_inverses(products[:-count, :-count], roots, alphas))

    def errors_of(block: Block, rows: slice) -> Floats:
        values = block.dense(rows, shift)[sums.columns[1:]].T * units - sums.means
        shares = np.full(len(values), 1.0) if block.weights is None else block.weights[rows]
        errors, shares = np.empty((len(values), count, len(alphas))), shares[:, None] / weight
        # This stands if no feature varies.
        errors[:] = values[:, -count:, None] / (1 - intercept * shares[:, None])
        for served, basis, divisors in inverses:
            positions = values[:, :-count] @ basis
            leverage = shares * (sums.weight * positions**2 @ (1 / divisors) + intercept)
            slopes = (basis.T @ products[:-count, -count:])[:, :, None] / divisors[:, None]
            residuals = values[:, -count:, None] - np.tensordot(positions, slopes, 1)
            errors[:, :, served] = residuals / (1 - leverage[:, None])
        return errors / units[-count:, None]

    step = max(_TILE_VALUES // max(len(units), count * len(alphas)), 64)
    for block in data.mapped(lambda piece: piece.block, shares=1):
        with blas_threads(data.engine.threads):
            yield from (errors_of(block, slice(at, at + step)) for at in range(0, block.rows, step))


def _by_rows(data: Data, alphas: Floats) -> Iterator[Floats]:
    """With G = (ZZᵀ + alpha)⁻¹, the error is Gy over diag G. Here 1 − leverage would cancel."""
    rows, intercept = data.by_target()[0].resident(), data.design.intercept
    mean = rows.moments.mean[1:-1] * intercept
    scaled = Scaled(list(rows.windows()), mean, np.ones(len(mean)))
    kernel, roots = scaled.kernel(), scaled.roots[:, None]
    targets = np.vstack(list(data.mapped(lambda piece: np.transpose(piece.block.targets))))
    unit = roots / np.linalg.norm(roots)
    targets = roots * (targets - intercept * unit.T**2 @ targets)
    # Centring makes √w a null vector, which the intercept fits with no penalty. Lifting it above
    # all the other eigenvalues sets it apart, to be dropped.
    lift = 2 * np.trace(kernel) or 1.0
    values, vectors = np.linalg.eigh(kernel + intercept * lift * unit * unit.T)
    kept = slice(len(values) - intercept)
    vectors, inverses = vectors[:, kept], 1 / (values[kept, None].clip(0) + alphas)
    duals = np.tensordot(vectors, (vectors.T @ targets)[:, :, None] * inverses[:, None], 1)
    yield duals / (vectors**2 @ inverses)[:, None] / roots[:, None]
