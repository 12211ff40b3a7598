"""What passes over the rows cost."""

from lineal._solvers.solver import Shape
from lineal._solvers.work import Work


def pass_work(
    shape: Shape, dense_factor: float, sparse_factor: float, python_share: float = 1
) -> Work:
    # The vectors of a wide matrix outgrow the fastest cache.
    dense_factor *= 1 + min(shape.dense / 6e4, 1)
    in_order = 8 * shape.rows * shape.dense * dense_factor + 600 * shape.terms * python_share
    scattered = shape.rows * (3 + shape.entries * sparse_factor) + 3e5 * python_share
    return Work(0, in_order, scattered).times(0.8)


def loading_work(shape: Shape) -> Work:
    naming = shape.terms * 1e4 * shape.is_coded
    return shape.reading + Work(0, 8 * shape.nonzeros * (30 if shape.is_table else 3), naming)


def resident_memory(shape: Shape) -> float:
    """Estimate the bytes held. All but a few windows of a table's rows can wait on disk."""
    rows = min(48 * shape.nonzeros, 2**28) if shape.is_table else 0.0
    return rows + shape.terms * (1500.0 if shape.is_coded else 300.0)
