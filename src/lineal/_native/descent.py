"""Passes for gradient descent, on standardised columns that are never stored.

Parameters run over the intercept, the dense columns and the sparse columns. Column j counts as
zⱼ = (xⱼ − centre[j]) · scale[j]. Sparse columns have no centre, and the target's comes last.
Each pass takes the rows that `order` lists.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import Floats, Integers
from lineal._native.library import KINDS, Kernel, address, core, floats, plain, row_numbers, run
from lineal._native.sparse import Csr

_COLUMN_ROWS = 512


class DescentRows:
    """A dense matrix beside a CSR one, checked once. `indptr` and `weights` may be empty."""

    def __init__(
        self,
        dense: np.ndarray,
        indptr: Integers,
        indices: Integers,
        values: Floats,
        target: Floats,
        weights: Floats,
    ) -> None:
        self._inputs = dense, indptr, indices, values, target, weights
        if dense.dtype not in KINDS or not dense.flags.aligned:
            dense = dense.astype(np.float64)
        (self._rows, self._width), (down, across) = dense.shape, dense.strides
        vectors = plain(target), plain(weights) if len(weights) else None
        self._arrays = dense, vectors
        self._sparse = Csr(indptr, indices, values, self._rows) if len(indptr) else None
        self._layout = struct.pack(
            "11q",
            *(address(dense), across, KINDS[dense.dtype], down, self._width),
            *(self._sparse.fields if self._sparse else (0, 0, 0, 0)),
            *(floats(vector, self._rows) for vector in vectors),
        )
        self.is_by_columns = self._width > 0 and abs(down) < abs(across) and not self._sparse
        self.row_cost = 10 + self._width + (3 * self._sparse.row_entries if self._sparse else 0)

    def __reduce__(self) -> tuple[type["DescentRows"], tuple[np.ndarray, ...]]:
        """Pickle the arrays alone, since addresses mean nothing in a copy."""
        return DescentRows, self._inputs

    def run(
        self, kernel: Kernel, order: Integers, size: int, rest: Sequence[object], batch: int = 1
    ) -> None:
        """Run a kernel whose items are batches of rows, on `size` parameters."""
        if size <= self._width:
            raise ValueError("A kernel needs a parameter for the intercept and for each column.")
        if self._sparse:
            self._sparse.require_width(size - 1 - self._width)
        order = row_numbers(order, self._rows)
        arguments, items = (self._layout, address(order), size, *rest), -(-len(order) // batch)
        run(kernel, arguments, items, batch * self.row_cost, _COLUMN_ROWS if batch == 1 else 1)

    def sparse_layout(self, order: Integers, size: int) -> tuple[Integers, Integers]:
        """Return the table and the checked `order`, for a kernel that reads only sparse rows."""
        if self._width or not self._sparse:
            raise ValueError("This kernel needs sparse rows alone.")
        self._sparse.require_width(size - 1)
        return np.frombuffer(self._layout, np.uint8), row_numbers(order, self._rows)


def add_moments(rows: DescentRows, order: Integers, shift: Floats, sums: Floats) -> None:
    """Accumulate Σw·d, Σw·d² and max w·d² for d = x − shift. The target is the last column."""
    shift = plain(shift)
    arguments = floats(shift, len(shift)), floats(sums, 3, len(shift), written=True)
    rows.run(core().add_moments, order, len(shift) - 1, arguments)


def add_gradient(
    rows: DescentRows,
    order: Integers,
    centre: Floats,
    slopes: Floats,
    target_share: float,
    sums: Floats,
) -> None:
    """Add Σw·r·(x − centre) for r = (x − centre)·slopes − target_share·y, and last Σw·r²."""
    size, centre, slopes = len(slopes), plain(centre), plain(slopes)
    kernel = core().add_gradient_by_columns if rows.is_by_columns else core().add_gradient
    inputs = floats(centre, size + 1), floats(slopes, size), target_share
    rows.run(kernel, order, size, (*inputs, floats(sums, size + 1, written=True)))


class Krylov(NamedTuple):
    """The loss of centred, scaled sparse columns, and when to stop descending it."""

    scale: Floats
    # Of the scaled columns.
    means: Floats
    penalty: Floats
    weight: float
    # On the gradient, relative to √(2·loss).
    tolerance: float
    # The root mean square of the target.
    total: float


def conjugate_steps(
    rows: DescentRows,
    order: Integers,
    problem: Krylov,
    theta: Floats,
    gradient: Floats,
    loss: float,
    most: int,
    mapper: Callable[..., Iterable[None]] | None = None,
) -> Floats:
    """Take up to `most` steps, moving `theta` and `gradient` in place. Return each one's gain.

    `mapper` does two tasks at once, or else in their order.
    """
    size, gains, inputs = len(theta), np.full(most, np.nan), list(map(plain, problem[:3]))
    (layout, order), scratch = rows.sparse_layout(order, size), np.zeros((4, size))
    fields = [address(layout), address(order), len(order), size]
    fields += [floats(vector, size) for vector in inputs]
    fields += [floats(vector, size, written=True) for vector in (theta, gradient, *scratch)]
    numbers = *problem[3:], loss, gradient @ gradient, 0.0
    packed = struct.pack("14q6d32x", *fields, address(gains), *numbers)
    state = np.frombuffer(bytearray(packed), np.int64)
    # The second thread may outlast this call, and `state` points into these.
    referents = rows, layout, order, inputs, scratch, theta, gradient

    def work(is_helper: bool, _alive: object = referents) -> None:
        if is_helper:
            core().help_with_steps(address(state))
            return
        try:
            run(core().conjugate_steps, (address(state),), most, len(order) * rows.row_cost + size)
        finally:
            state[-1] = True

    list((mapper or map)(work, [False, True] if mapper else [False]))
    return np.asarray(gains[~np.isnan(gains)])


def sum_norms(
    rows: DescentRows, order: Integers, centre: Floats, scale: Floats
) -> tuple[float, float]:
    """Return Σw‖z‖² and Σ(w‖z‖²)²."""
    size, centre, scale, sums = len(scale), plain(centre), plain(scale), np.zeros(2)
    arguments = floats(centre, size + 1), floats(scale, size), address(sums), None
    rows.run(core().measure_rows, order, size, arguments)
    return float(sums[0]), float(sums[1])


def fill_weighted(
    rows: DescentRows, order: Integers, centre: Floats, scale: Floats, out: Floats
) -> None:
    """Write √w·z for each row into the zeroed matrix `out`."""
    size, centre, scale = len(scale), plain(centre), plain(scale)
    frame = floats(centre, size + 1), floats(scale, size)
    written = floats(out, len(order), size, written=True)
    rows.run(core().measure_rows, order, size, (*frame, None, written))


class Pace(NamedTuple):
    rate: float
    batch: int
    # Every `period` steps, θ joins the average with a weight that grows as the rows seen, squared.
    period: int
    seen: int
    target_share: float
    per_weight: float
    # Whether to keep any single row from moving θ past the point that fits it.
    is_capped: bool


def descend(
    rows: DescentRows,
    order: Integers,
    centre: Floats,
    scale: Floats,
    steps: Pace,
    penalty: Floats,
    drift: Floats,
    theta: Floats,
    average: Floats,
) -> None:
    """Step θ ← θ − rate·(mean of w·r·z over a batch + penalty·θ + drift), batch after batch."""
    if min(steps.batch, steps.period) < 1:
        raise ValueError("A kernel needs a batch and a period of at least 1.")
    centre, scale, penalty, drift = map(plain, (centre, scale, penalty, drift))
    size, is_lazy = len(scale), bool(penalty.any() or drift.any())
    settings = struct.pack("d3q2d4q", *steps, is_lazy, floats(penalty, size), floats(drift, size))
    moved = floats(theta, size, written=True), floats(average, size, written=True)
    arguments = floats(centre, size + 1), floats(scale, size), len(order), settings, *moved
    rows.run(core().descend, order, size, arguments, steps.batch)
