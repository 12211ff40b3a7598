"""A sparse block's summary in double-double, at O(nonzeros²) a row."""

import numpy as np

from lineal._design.block import Block
from lineal._native.doubledouble import two_sum
from lineal._native.sparse import sparse_gram
from lineal._summary.coded import summary_of
from lineal._summary.scaling import Scaling
from lineal._summary.summary import Summary

# BLAS does about this many multiply-adds in the time of one scattered double-double addition.
PAIR_COST = 100


def suits_sparse_kernel(block: Block) -> bool:
    entries = np.diff(block.matrix.indptr) + 2.0
    is_cheaper = PAIR_COST * (entries @ entries) < block.rows * block.width * (block.width + 100)
    return bool(is_cheaper) and not block.coded and len(block.targets) == 1


def summarise_sparse(block: Block) -> Summary | None:
    """None if the block holds NaN, infinity, or magnitudes whose products need scaling."""
    weights = np.ones(block.rows) if block.weights is None else block.weights
    matrix = block.matrix if block.matrix.has_sorted_indices else block.matrix.sorted_indices()
    values, target = (np.asarray(v, np.float64) for v in (matrix.data, block.targets[0]))
    for sizes in map(np.abs, (values, target, weights)):
        if (
            not 2.0**-200
            < sizes.min(where=sizes != 0, initial=1)
            <= sizes.max(initial=1)
            < 2.0**200
        ):
            return None
    shift = np.zeros(block.width)
    shift[-1] = np.median(target[:101])
    gram = sparse_gram(matrix, values, two_sum(target, -shift[-1]), weights)
    scaling = Scaling(shift, np.zeros(block.width, int))
    return summary_of(block, scaling, gram, None, 0, (block.rows + 8) * 2.0**-104)
