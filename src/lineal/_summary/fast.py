"""A block's summary in float64, read in place."""

from dataclasses import replace

import numpy as np

from lineal._design.block import Block
from lineal._engines.threads import side_by_side
from lineal._native.dense import GRAM_ROUNDING, gram
from lineal._native.doubledouble import Integers
from lineal._sources.batch import batch_rows
from lineal._summary.coded import summary_of
from lineal._summary.scaling import Scaling, sampled_scaling, suits, unit_scaled
from lineal._summary.sparse import suits_sparse_kernel, summarise_sparse
from lineal._summary.summary import Summary

# Values within 2**±100 can be squared and summed without scaling.
_SAFE_EXPONENT = 100
# The least that repays waking a thread.
_SHARE_COLUMNS, _SHARE_WORK = 32, 2**24


def summarise_fast(block: Block, rows: Integers | None = None, threads: int = 1) -> Summary | None:
    """Of all the rows, or some. None for NaN, infinity, or magnitudes that a sample missed.

    None, too, if the block must be made dense and is too long for that.
    """
    if rows is not None and (block.coded or not block.is_readable):
        block, rows = block.take(rows), None
    if block.is_sparse:
        if suits_sparse_kernel(block):
            return summarise_sparse(block)
        if block.rows > batch_rows(block.width):
            return None
        block = replace(block, matrix=block.matrix.toarray())
    roots, root_exponent = None, 0
    if block.weights is not None:
        weights = block.weights if rows is None else block.weights[rows]
        roots, root_exponent = unit_scaled(np.sqrt(weights))
    if not (scaling := sampled_scaling(dense := block.in_place(rows), roots)):
        return None
    shift, exponent = scaling
    scaling = Scaling(shift, np.where(np.abs(exponent) > _SAFE_EXPONENT, exponent, 0))
    scale = np.ldexp(1.0, -scaling.exponent)
    shares = min(threads, dense.width // _SHARE_COLUMNS, dense.rows * dense.width**2 // _SHARE_WORK)
    sums = gram(dense, roots, shift, scale, max(shares, 1), side_by_side)
    if not suits(scaling, sums.hi.diagonal().tolist(), block, rows):
        return None
    scaled = roots * roots if block.coded and roots is not None else None
    summary = summary_of(block, scaling, sums, scaled, root_exponent, GRAM_ROUNDING)
    return summary if np.isfinite(summary.error).all() else None
