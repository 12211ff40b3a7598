"""Each solver's work and memory. The constants are fitted to `make bench SUITES=planner`."""

import math
from dataclasses import dataclass, replace

from lineal._solvers.work import Work

EXACT_TERMS = 1000
_SGD_EPOCHS = 5
_NO_WORK = Work()


@dataclass(frozen=True)
class Shape:
    rows: float
    terms: int
    # The columns that are stored densely, and the other values in a row.
    dense: int
    entries: float = 0.0
    # Whether the other values are levels of categories, not those of a sparse matrix.
    is_coded: bool = False
    is_table: bool = False
    # One reading of a file.
    reading: Work = _NO_WORK
    has_ridge: bool = False
    folds: int = 0
    is_precise: bool = False
    # Whether the rows lie with workers, so that no one of them sees them all.
    is_spread: bool = False

    @property
    def nonzeros(self) -> float:
        return self.rows * (self.dense + self.entries)

    @property
    def suits_dual(self) -> bool:
        is_wide = self.terms > max(self.rows, EXACT_TERMS)
        return is_wide and self.has_ridge and not (self.folds or self.is_precise or self.is_spread)


@dataclass(frozen=True)
class Cost:
    complexity: str
    operations: float
    memory: float
    once: Work
    each_pass: Work | None = None
    passes: int = 1

    @property
    def work(self) -> Work:
        return self.once + (self.each_pass or _NO_WORK).times(self.passes)


def costs(shape: Shape) -> dict[str, Cost]:
    return {
        "exact": dual_cost(shape) if shape.suits_dual else primal_cost(shape),
        "cg": _conjugate_cost(shape),
        "sgd": _descent_cost(shape),
    }


def primal_cost(shape: Shape) -> Cost:
    n, m, dense, entries = shape.rows, float(shape.terms), shape.dense + 2.0, shape.entries
    pairs = n * entries * (entries / 2 + (dense if shape.is_coded else 2.5))
    sums = Work(
        0.9 * n * dense**2, 8 * n * dense * 1.6, 12 * pairs if shape.is_coded else 2 * pairs
    )
    if entries and not shape.is_coded:
        as_dense = Work(n * m**2, 8 * n * m * 12)
        sums = (
            as_dense
            if 100 * entries**2 > m * (m + 100)
            else sums + Work(0, 900 * m**2, pairs * min(m / 1500, 2))
        )
    factoring = Work(2.4 * m**3, 900 * m**2 + 1900 * dense**2, 1.5e6 + 1e4 * m)
    work = shape.reading + sums.times(10 if shape.is_precise else 1) + factoring
    work += Work(16 * m**3, 400 * m**2).times(shape.folds)
    memory = 8 * m**2 * (8 + 4 * shape.folds)
    return Cost("O(nm² + m³)", n * dense**2 + 2 * pairs + m**3 / 3, memory, work)


def dual_cost(shape: Shape) -> Cost:
    n = shape.rows
    pairs = (n * shape.entries) ** 2 / max(shape.terms - shape.dense, 1)
    work = Work(
        n**2 * shape.dense + n**3 / 2,
        8 * n * shape.dense * 45 + 300 * n**2,
        15 * pairs + 10 * shape.nonzeros * (shape.entries > 0) + 300 * shape.terms,
    )
    memory = 8 * (2 * n**2 + 2 * shape.nonzeros * (shape.is_table or shape.entries > 0))
    conjugate = _conjugate_cost(shape)
    operations = n**2 * shape.dense + 2 * pairs + n**3 / 3
    return Cost("O(n²m + n³)", operations, memory + conjugate.memory, work + conjugate.once)


def _conjugate_cost(shape: Shape) -> Cost:
    """The passes are those for unrelated columns, whose spectrum follows from n and m alone."""
    ratio = min(shape.rows, shape.terms) / max(shape.rows, shape.terms)
    passes = round(min(46 / max(-math.log(ratio), 1e-9) + 4, 1000)) if ratio else 1
    # With more terms than rows, the penalty adds a second cluster of eigenvalues.
    passes = round(passes * (2.5 if shape.terms > shape.rows and shape.has_ridge else 1))
    passes *= 1 + 4 * shape.folds
    each = _pass(shape, dense_factor=1.6, sparse_factor=0.7 + min(shape.terms / 1e5, 1) / 2)
    once = _loading(shape) + each.times(6)
    return Cost("O(k · nonzeros)", 4 * passes * shape.nonzeros, _memory(shape), once, each, passes)


def _descent_cost(shape: Shape) -> Cost:
    repeated = replace(shape, rows=shape.rows * math.ceil(2048 / shape.rows))
    each = _pass(repeated, dense_factor=4.5, sparse_factor=9.0 + 10 * min(shape.terms / 1e5, 1))
    each += Work(0, 3000 * shape.terms, 10 * repeated.rows)
    operations = 8 * _SGD_EPOCHS * shape.nonzeros
    return Cost("O(T · nonzeros)", operations, _memory(shape), _loading(shape), each, _SGD_EPOCHS)


def _pass(shape: Shape, dense_factor: float, sparse_factor: float) -> Work:
    # The vectors of a wide matrix outgrow the fastest cache.
    dense_factor *= 1 + min(shape.dense / 6e4, 1)
    in_order = 8 * shape.rows * shape.dense * dense_factor + 600 * shape.terms
    return Work(0, in_order, shape.rows * (3 + shape.entries * sparse_factor) + 3e5).times(0.8)


def _loading(shape: Shape) -> Work:
    naming = shape.terms * 1e4 * shape.is_coded
    return shape.reading + Work(0, 8 * shape.nonzeros * (30 if shape.is_table else 3), naming)


def _memory(shape: Shape) -> float:
    """A table's rows wait on disk where memory is short, but for a few windows of them."""
    rows = min(48 * shape.nonzeros, 2**28) if shape.is_table else 0.0
    return rows + shape.terms * (1500.0 if shape.is_coded else 300.0)
