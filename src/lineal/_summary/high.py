"""A block's summary in double-double. The input is never rounded: at κ = 1e9 that is fatal."""

from collections.abc import Iterator
from operator import add

import numpy as np

from lineal._design.block import Block
from lineal._engines.threads import reduce_pairwise
from lineal._kernels.doubledouble import DD, HIGH_ROUNDING, exponent_of, two_sum
from lineal._kernels.sliced import MAX_LENGTH
from lineal._summary.coded import summary_of
from lineal._summary.frame import frame_of
from lineal._summary.summary import Summary


def summarise_high(block: Block) -> Summary | None:
    """None if the block holds NaN or infinity."""
    values = block.dense(slice(None))
    coded_values = (term.values for term in block.coded if term.values is not None)
    if not all(np.isfinite(array).all() for array in (values, *coded_values)):
        return None
    roots, root_exponent = None, 0
    if block.weights is not None:
        # Each root is taken near 1, where its square neither overflows nor underflows.
        half = exponent_of(block.weights) // 2
        root_exponent = int(half.max())
        roots = DD.of(np.ldexp(block.weights, -2 * half)).sqrt().ldexp(half - root_exponent)
    frame = frame_of(values, None if roots is None else roots.hi)
    scale = np.ldexp(1.0, -frame.exponent)[:, None]
    values *= scale
    shift = frame.shift[:, None] * scale

    def weighted(columns: slice, rows: slice) -> DD:
        shifted = two_sum(values[columns, rows], -shift[columns])
        return shifted if roots is None else shifted * roots[rows]

    def tile_products() -> Iterator[DD]:
        length = min(max(2**16 // block.width, 1024), MAX_LENGTH)
        for start in range(0, block.rows, length):
            yield weighted(slice(None), slice(start, start + length)).gram()

    gram = DD.of(reduce_pairwise(tile_products(), add))
    columns = (weighted(slice(j, j + 1), slice(None))[0] for j in range(block.width))
    return summary_of(block, frame, gram, columns, roots, root_exponent, HIGH_ROUNDING)
