"""A block's summary in double-double. The input is never rounded: at κ = 1e9 that is fatal."""

from dataclasses import replace
from operator import add

import numpy as np

from lineal._design.block import Block
from lineal._engines.threads import reduce_pairwise
from lineal._native.dense import precise_gram
from lineal._native.doubledouble import DD, HIGH_ROUNDING, Integers, exponent_of
from lineal._sources.batch import batch_rows
from lineal._summary.coded import summary_of
from lineal._summary.scaling import sampled_scaling, suits
from lineal._summary.summary import Summary

# A sample's shift stands unless it leaves over this share of a column's squares to its mean.
_MOST_OFFSET = 0.9


def summarise_high(block: Block, rows: Integers | None = None) -> Summary | None:
    """Of all the rows, or some. None if they hold NaN or infinity.

    A readable block is read in place, whatever its length. Any other is copied in pieces.
    """
    if rows is not None and block.coded:
        block, rows = block.take(rows), None
    if not all(term.values is None or np.isfinite(term.values).all() for term in block.coded):
        return None
    if block.is_readable and (summary := _summarise(block, rows, step=0)):
        return summary
    rows = np.arange(block.rows) if rows is None else rows
    pieces = np.array_split(rows, -(-len(rows) // batch_rows(block.width)))
    if not all(np.isfinite(block.dense(piece)).all() for piece in pieces):
        return None
    summaries = (_summarise(block.take(piece), None, step=1) for piece in pieces)
    return reduce_pairwise(filter(None, summaries), add)


def _summarise(block: Block, rows: Integers | None, step: int) -> Summary | None:
    """None if a sample has misled it. With a `step` of 1 there is no sample."""
    if block.is_sparse:
        block = replace(block, matrix=block.matrix.toarray())
    weights = block.weights if rows is None or block.weights is None else block.weights[rows]
    roots = None if weights is None else np.sqrt(weights)
    if not (scaling := sampled_scaling(dense := block.in_place(rows), roots, step)):
        return None
    root_exponent = 0 if weights is None else int(exponent_of(weights.max())) // 2
    scale = np.ldexp(1.0, -scaling.exponent)
    sums = precise_gram(dense, weights, scaling.shift, scale, 2.0**-root_exponent)
    squares, totals = sums.hi.diagonal().tolist(), sums.hi[0].tolist()
    most = _MOST_OFFSET * squares[0]
    is_centred = all(totals[j] * totals[j] <= most * squares[j] for j in range(1, len(squares)))
    if not step and not (is_centred and suits(scaling, squares, block, rows)):
        return None
    scaled = None
    if block.coded and weights is not None:
        scaled = DD.of(np.ldexp(weights, -2 * root_exponent))
    return summary_of(block, scaling, sums, scaled, root_exponent, HIGH_ROUNDING)
