"""The summary of a block of rows: in float64, in double-double, or from a sparse matrix."""

from dataclasses import replace
from operator import add

import numpy as np

from lineal._design.block import Block
from lineal._engines.threads import reduce_pairwise, side_by_side
from lineal._native.dense import GRAM_ROUNDING, Columns, choose_scaling, gram, precise_gram
from lineal._native.doubledouble import DD, HIGH_ROUNDING, Floats, Integers, exponent_of, two_sum
from lineal._native.sparse import sparse_gram
from lineal._sources.batch import batch_rows
from lineal._summary.coded import Scaling, summary_of, unit_scaled
from lineal._summary.summary import Summary

# Values within 2**±100 can be squared and summed without scaling.
_SAFE_EXPONENT = 100
_SAMPLE_ROWS = 256
# The least that repays waking a thread.
_SHARE_COLUMNS, _SHARE_WORK = 32, 2**24
# BLAS does about this many multiply-adds in the time of one scattered double-double addition.
_PAIR_COST = 100
# A sample's shift stands unless it leaves over this share of a column's squares to its mean.
_MOST_OFFSET = 0.9


def summarise_fast(block: Block, rows: Integers | None = None, threads: int = 1) -> Summary | None:
    """Summarise all the rows, or some, in float64 and in place.

    Return None for NaN, infinity, magnitudes that a sample missed, or too much to make dense.
    """
    if rows is not None and (block.coded or not block.is_readable):
        block, rows = block.take(rows), None
    if block.is_sparse:
        if _suits_sparse_kernel(block):
            return _summarise_sparse(block)
        if block.rows > batch_rows(block.width):
            return None
        block = replace(block, matrix=block.matrix.toarray())
    roots, root_exponent = None, 0
    if block.weights is not None:
        weights = block.weights if rows is None else block.weights[rows]
        roots, root_exponent = unit_scaled(np.sqrt(weights))
    if not (scaling := _sampled_scaling(dense := block.in_place(rows), roots)):
        return None
    shift, exponent = scaling
    scaling = Scaling(shift, np.where(np.abs(exponent) > _SAFE_EXPONENT, exponent, 0))
    scale = np.ldexp(1.0, -scaling.exponent)
    shares = min(threads, dense.width // _SHARE_COLUMNS, dense.rows * dense.width**2 // _SHARE_WORK)
    sums = gram(dense, roots, shift, scale, max(shares, 1), side_by_side)
    if not _suits(scaling, sums.hi.diagonal().tolist(), block, rows):
        return None
    scaled = roots * roots if block.coded and roots is not None else None
    summary = summary_of(block, scaling, sums, scaled, root_exponent, GRAM_ROUNDING)
    return summary if np.isfinite(summary.error).all() else None


def _sampled_scaling(columns: Columns, roots: Floats | None, step: int = 0) -> Scaling | None:
    """Choose from every `step`th row, or a few hundred. Return None for NaN or infinity."""
    chosen = choose_scaling(columns, roots, step or -(-columns.rows // _SAMPLE_ROWS))
    return chosen and Scaling(*chosen)


def _suits(scaling: Scaling, squares: list[float], block: Block, rows: Integers | None) -> bool:
    """Tell whether no sum of squares has overflowed, or vanished though its column varies."""
    if not sum(squares) < 2.0**900:
        return False
    chosen = slice(None) if rows is None else rows
    vanished = [j for j, square in enumerate(squares) if square < 2.0**-800]
    return not any((block.column(j)[chosen] != scaling.shift[j]).any() for j in vanished)


def _suits_sparse_kernel(block: Block) -> bool:
    entries = np.diff(block.matrix.indptr) + 2.0
    is_cheaper = _PAIR_COST * (entries @ entries) < block.rows * block.width * (block.width + 100)
    return bool(is_cheaper) and not block.coded and len(block.targets) == 1


def _summarise_sparse(block: Block) -> Summary | None:
    """Sum at O(nonzeros²) a row. Return None for NaN, infinity, or values that need scaling."""
    weights = np.ones(block.rows) if block.weights is None else block.weights
    matrix = block.matrix if block.matrix.has_sorted_indices else block.matrix.sorted_indices()
    values, target = (np.asarray(v, np.float64) for v in (matrix.data, block.targets[0]))
    for sizes in map(np.abs, (values, target, weights)):
        least = sizes.min(where=sizes != 0, initial=1)
        if not 2.0**-200 < least <= sizes.max(initial=1) < 2.0**200:
            return None
    shift = np.zeros(block.width)
    shift[-1] = np.median(target[:101])
    gram = sparse_gram(matrix, values, two_sum(target, -shift[-1]), weights)
    scaling = Scaling(shift, np.zeros(block.width, int))
    return summary_of(block, scaling, gram, None, 0, (block.rows + 8) * 2.0**-104)


def summarise_high(block: Block, rows: Integers | None = None) -> Summary | None:
    """Summarise all the rows, or some, in double-double. Return None for NaN or infinity.

    The input is never rounded: at κ = 1e9 that is fatal.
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
    """Return a summary, or None if a sample misled it. A `step` of 1 takes no sample."""
    if block.is_sparse:
        block = replace(block, matrix=block.matrix.toarray())
    weights = block.weights if rows is None or block.weights is None else block.weights[rows]
    roots = None if weights is None else np.sqrt(weights)
    if not (scaling := _sampled_scaling(dense := block.in_place(rows), roots, step)):
        return None
    root_exponent = 0 if weights is None else int(exponent_of(weights.max())) // 2
    scale = np.ldexp(1.0, -scaling.exponent)
    sums = precise_gram(dense, weights, scaling.shift, scale, 2.0**-root_exponent)
    squares, totals = sums.hi.diagonal().tolist(), sums.hi[0].tolist()
    most = _MOST_OFFSET * squares[0]
    is_centred = all(totals[j] * totals[j] <= most * squares[j] for j in range(1, len(squares)))
    if not step and not (is_centred and _suits(scaling, squares, block, rows)):
        return None
    scaled = None
    if block.coded and weights is not None:
        scaled = DD.of(np.ldexp(weights, -2 * root_exponent))
    return summary_of(block, scaling, sums, scaled, root_exponent, HIGH_ROUNDING)
