"""S·v from a block's own values, in double-double and O(rows × columns).

With v = (−β, 1), Z·v is the residual, so S·v = ZᵀW(Z·v) is free of the cancellation that makes
the same product from the rounded S useless just when β is nearly right.
"""

import numpy as np

from lineal._design.block import Block
from lineal._kernels.doubledouble import DD, Floats, Integers, two_sum
from lineal._kernels.groups import Groups
from lineal._summary.summary import Summary


def probe_products(
    block: Block, summary: Summary, vectors: Floats, use_compiled: bool
) -> DD | None:
    """A row for each vector. None if the block holds NaN or infinity."""
    # The weights' scale goes to the weights, which leaves the column of ones as it is.
    relative = np.where(summary.diagonal > 0, summary.exponent[0] - summary.exponent, 0)
    scale = np.ldexp(1.0, relative)
    weights = np.ldexp(1.0 if block.weights is None else block.weights, -2 * summary.exponent[0])
    coded: list[tuple[Integers, Floats, Groups]] = []
    for number, term in enumerate(block.coded):
        # A level that the summary lacks is on no row here, unless the data has changed.
        columns = summary.positions(number, term.levels, absent=0)[term.codes]
        entries = scale[columns] * (1.0 if term.values is None else term.values)
        coded.append((columns, entries, Groups(columns)))

    dense = slice(summary.dense)
    products = DD.zeros((len(vectors), summary.size))
    residuals = DD.zeros((len(vectors), block.rows if coded or not use_compiled else 0))
    for columns, entries, _ in coded:
        residuals += DD.of(vectors[:, columns]) * entries
    if use_compiled:
        from lineal._kernels.residuals import residual_products

        frame = summary.shift, scale[dense]
        products[:, dense] = residual_products(
            block.in_place(), *frame, vectors[:, dense], weights, residuals
        )
    else:
        values = block.dense(slice(None))
        shifted = two_sum(values, -summary.shift[:, None]).ldexp(relative[dense, None])
        for row, vector in enumerate(vectors):
            residuals[row] += (shifted * vector[dense, None]).sum()
            products[row, dense] = (shifted * (residuals[row] * weights)).T.sum()
    for row in range(len(vectors)):
        for _, entries, groups in coded:
            products[row, groups.codes] = groups.sum(residuals[row] * weights * entries)
    return products if np.isfinite(products.hi).all() else None


def probe_in_place(block: Block, summary: Summary, vectors: Floats) -> DD | None:
    """None also for a block that would have to be copied."""
    return probe_products(block, summary, vectors, True) if block.is_readable else None
