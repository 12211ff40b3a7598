"""The products of many swept dummies, at the cost of the effects' levels and not of the rows.

With dummies Z, effects D, and Z̃ = Z − Dα: Z̃ᵀZ̃ = ZᵀZ − αᵀDᵀ(Z + Z̃). For a dense column x̃ that is
swept row by row, x̃ᵀZ̃ = x̃ᵀZ − (Dᵀx̃)ᵀα. The products with Z are sums by code.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import add

import numpy as np

from lineal._engines.threads import reduce_pairwise, side_by_side
from lineal._native.codes import add_by_codes
from lineal._native.dense import GRAM_ROUNDING, Columns, gram
from lineal._native.doubledouble import DD, Floats
from lineal._native.effects import new_table
from lineal._rows.panel import Panel
from lineal._rows.wide import key_places
from lineal._summary.blocks import summarise_fast
from lineal._summary.summary import NO_PAIRS, Summary

_MANY_DUMMIES, _ROWS_A_LEVEL = 96, 4
# A dummy of which the effects leave a smaller share of squares would cancel.
_LEAST_SHARE = 1e-3


def repays_subtraction(panel: Panel) -> bool:
    levels = sum(ids.size for ids in panel.effects) * min(len(panel.effects), 2)
    return len(panel.keys) >= _MANY_DUMMIES and _ROWS_A_LEVEL * levels <= panel.rows


def by_subtraction(
    panel: Panel, tables: Sequence[Floats], left: Sequence[Floats], weights: Sequence[Floats]
) -> Summary | None:
    """Return the swept rows' summary, all dense, or None if it would lose too many digits.

    For each effect, `left` has the swept rows' sums by level, and `weights` the levels' weights.
    """
    edge = panel.width - len(panel.keys)
    of_dense, of_dummies = slice(edge - 1), slice(edge - 1, panel.width - 1)
    both = [sums[:, of_dummies].copy() for sums in left]
    if not (unswept := _with_dummies_unswept(panel, tables, both)):
        return None
    unswept = unswept.uncentred().widened(panel.keys)
    if np.abs(unswept.exponent[unswept.diagonal > 0]).max() > 300:
        return None
    products = unswept.full_matrix().ldexp(unswept.exponent[:, None] + unswept.exponent)
    before, sizes = products.hi.diagonal()[edge:].copy(), np.zeros(panel.width)
    for table, sums, total, weight in zip(tables, left, both, weights, strict=True):
        effects, divisor = table[:, of_dummies], np.where(weight > 0, weight, np.inf)[:, None]
        means, roots = total / divisor, np.sqrt(weight)
        # aᵀb + bᵀa is half of ‖a + b‖² − ‖a − b‖². One effect leaves no difference.
        for sign in (1, -1) if len(tables) > 1 else (1,):
            squares = _gram(means + sign * effects, roots, panel.threads)
            products[edge:, edge:] -= squares * (sign / 4)
            sizes[edge:] += squares.hi.diagonal() / 4
        products[edge:, 1:edge] -= effects.T @ sums[:, of_dense]
        products[edge:, 0] -= weight @ effects
    products[:edge, edge:] = products[edge:, :edge].T
    if not (products.hi.diagonal()[edge:] >= _LEAST_SHARE * before).all():
        return None
    error = np.hypot(np.ldexp(unswept.error, unswept.exponent), np.sqrt(GRAM_ROUNDING * sizes))
    scales = np.zeros(panel.width), np.zeros(panel.width, int), error
    return Summary(*scales, (), products, NO_PAIRS).normalised()


def _with_dummies_unswept(
    panel: Panel, tables: Sequence[Floats], sums: Sequence[Floats]
) -> Summary | None:
    """Summarise the swept dense columns beside the dummies. `sums` gain those by level."""
    edge, summaries = panel.width - len(panel.keys), []
    narrow = [new_table(len(table), edge) for table in tables]
    for some, table in zip(narrow, tables, strict=True):
        some[:, : edge - 1] = table[:, : edge - 1]
    dense = replace(panel, keys=(), shift=panel.shift[:edge])
    for run in dense.swept(range(len(panel.blocks)), narrow):
        coded = [term.take(run.rows) for term in panel.blocks[run.chunk].coded]
        codes = [ids.codes[run.chunk][run.rows] for ids in panel.effects]
        block = replace(run.block, coded=coded, effects=codes).without_dropped()
        if not block.rows:
            continue
        weights = np.ones(block.rows) if block.weights is None else block.weights
        for term, places in zip(block.coded, key_places(block, panel.keys), strict=True):
            values = weights if term.values is None else weights * term.values
            for total, levels in zip(sums, block.effects, strict=True):
                add_by_codes(total, levels, places, term.codes, values)
        summaries.append(summarise_fast(block))
    return None if None in summaries else reduce_pairwise(filter(None, summaries), add)


def _gram(matrix: Floats, roots: Floats, threads: int) -> DD:
    frame = np.zeros(matrix.shape[1] + 1), np.ones(matrix.shape[1] + 1)
    return gram(Columns(matrix, []), roots, *frame, threads, side_by_side)[1:, 1:]
