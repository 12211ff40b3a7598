"""A block's summary in float64, read in place."""

from collections.abc import Iterator
from dataclasses import replace
from operator import add

import numpy as np

from lineal._design.block import Block
from lineal._engines.threads import reduce_pairwise
from lineal._kernels.doubledouble import DD, UNIT, Floats, Integers
from lineal._sources.batch import batch_rows
from lineal._summary.coded import summary_of
from lineal._summary.frame import Frame, frame_of, unit_scaled
from lineal._summary.sparse import suits_sparse_kernel, summarise_sparse
from lineal._summary.summary import Summary

_SAMPLE_ROWS = 256
_TILE_ROWS = 4096
# BLAS libraries sum a few hundred rows at a time in registers, and then add up those sums.
_BLAS_ROUNDING = 320 * UNIT
# Values within 2**±100 can be squared and summed without scaling.
_SAFE_EXPONENT = 100


def summarise_fast(block: Block, use_compiled: bool = False) -> Summary | None:
    """None if the block holds NaN or infinity, or magnitudes that a sample did not foretell.

    None, too, if it must be made dense and is too long for that.
    """
    if block.is_sparse:
        if suits_sparse_kernel(block):
            return summarise_sparse(block)
        if block.rows > batch_rows(block.width):
            return None
        block = replace(block, matrix=block.matrix.toarray())
    return _summarise(block, use_compiled and block.is_readable, None)


def summarise_chosen(block: Block, rows: Integers) -> Summary | None:
    """The same for some rows of a readable block without coded terms. They are not copied."""
    return _summarise(block, True, rows)


def _summarise(block: Block, use_compiled: bool, rows: Integers | None) -> Summary | None:
    chosen = slice(None) if rows is None else rows
    roots, root_exponent = None, 0
    if block.weights is not None:
        roots, root_exponent = unit_scaled(np.sqrt(block.weights[chosen]))
    sampled = slice(None, None, max((block.rows if rows is None else len(rows)) // _SAMPLE_ROWS, 1))
    sample = block.dense(sampled if rows is None else rows[sampled])
    if not np.isfinite(sample).all():
        return None
    shift, exponent = frame_of(sample, None if roots is None else roots[sampled])
    frame = Frame(shift, np.where(np.abs(exponent) > _SAFE_EXPONENT, exponent, 0))
    scale = np.ldexp(1.0, -frame.exponent)

    if use_compiled:
        from lineal._kernels import gram as compiled

        gram = compiled.gram(block.in_place(rows), roots, shift, scale)
        rounding = compiled.GRAM_ROUNDING
    else:
        gram = DD.of(reduce_pairwise(_tile_products(block, roots, shift, scale), add))
        rounding = _BLAS_ROUNDING
    if not _in_range(gram.hi.diagonal(), block, chosen, shift):
        return None
    columns = _weighted_columns(block, roots, shift, scale)
    summary = summary_of(block, frame, gram, columns, roots, root_exponent, rounding)
    return summary if np.isfinite(summary.error).all() else None


def _tile_products(
    block: Block, roots: Floats | None, shift: Floats, scale: Floats
) -> Iterator[Floats]:
    by_rows = abs(block.matrix.strides[0]) > abs(block.matrix.strides[1]) and block.matrix.size
    # Narrow tiles may be longer, which saves calls and still fits the cache.
    length = min(block.rows, _TILE_ROWS * (4 if block.width <= 32 else 1))
    buffer = np.empty((block.width, length), order="F" if by_rows else "C")
    needs_scaling = (scale != 1).any()
    for start in range(0, block.rows, length):
        rows = slice(start, start + length)
        tile = block.dense(rows, shift, buffer)
        if needs_scaling:
            tile *= scale[:, None]
        if roots is not None:
            tile *= roots[rows]
        product = tile @ tile.T  # NumPy calls syrk for this
        yield product
        if not np.isfinite(product.trace()):
            return


def _in_range(diagonal: Floats, block: Block, rows: slice | Integers, shift: Floats) -> bool:
    """Whether no sum of squares has overflowed, or vanished though its column varies."""
    if not (diagonal < 2.0**900).all():
        return False
    vanished = np.flatnonzero(diagonal < 2.0**-800).tolist()
    return not any((block.column(index)[rows] != shift[index]).any() for index in vanished)


def _weighted_columns(
    block: Block, roots: Floats | None, shift: Floats, scale: Floats
) -> Iterator[Floats]:
    yield np.ones(block.rows) if roots is None else roots
    for index in range(1, block.width):
        column = np.subtract(block.column(index), shift[index], dtype=np.float64) * scale[index]
        yield column if roots is None else column * roots
