"""S·v from a block's own values, in double-double and O(rows × columns).

With v = (−β, 1), Z·v is the residual, so S·v = ZᵀW(Z·v) is free of the cancellation that makes
the same product from the rounded S useless just when β is nearly right.
"""

import numpy as np

from lineal._design.block import Block
from lineal._native.dense import residual_products
from lineal._native.doubledouble import DD, Floats, Integers
from lineal._native.groups import Groups
from lineal._summary.summary import Summary


def probe_products(block: Block, summary: Summary, vectors: Floats) -> DD | None:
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
    residuals = DD.zeros((len(vectors), block.rows if coded else 0))
    for columns, entries, _ in coded:
        residuals += DD.of(vectors.take(columns, axis=1)) * entries
    products[:, dense] = residual_products(
        block.in_place(), summary.shift, scale[dense], vectors[:, dense], weights, residuals
    )
    for row in range(len(vectors)):
        for _, entries, groups in coded:
            products[row, groups.codes] = groups.sum(residuals[row] * weights * entries)
    return products if np.isfinite(products.hi).all() else None


def probe_in_place(block: Block, summary: Summary, vectors: Floats) -> DD | None:
    """None also for a block that would have to be copied."""
    return probe_products(block, summary, vectors) if block.is_readable else None
