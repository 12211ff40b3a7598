"""The pass that makes the summary of some rows, and of each of their folds."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add

from lineal._design.block import Block
from lineal._rows.rows import Rows
from lineal._rows.total import Reducer, Total
from lineal._summary.blocks import summarise_fast, summarise_high
from lineal._summary.folds import FoldSummaries, require_few_folds, summarise_folds
from lineal._summary.summary import Summary

# Up to this many values in rows of that width, double-double takes only milliseconds.
_SMALL_VALUES, _SMALL_WIDTH = 2**18, 32
# Threads share the rows if each gets this many for a column, and otherwise share the products.
_ROWS_PER_COLUMN = 32


def suits_float64(rows: Rows) -> bool:
    """Return False for few rows, and for rows that give no second chance at full precision."""
    count, width = rows.source.rows, rows.design.width + 1 + len(rows.design.targets)
    # A table takes far longer to open than a matrix, which hides more arithmetic.
    weight = max(width / _SMALL_WIDTH, 1)
    weight *= 5 * weight if rows.design.whole_width else 1
    is_small = count is not None and count * width * weight <= _SMALL_VALUES
    return rows.source.repeatable and not is_small


def summed(rows: Rows, precise: bool) -> tuple[Total[Summary], FoldSummaries | None]:
    source, threads, shares = rows.source, rows.engine.threads, 0
    in_place: Callable[[Block], Summary | None] = summarise_high if precise else summarise_fast
    is_short = (source.rows or math.inf) < _ROWS_PER_COLUMN * rows.design.width * threads
    if is_short and not (precise or source.is_sparse or source.is_distributed):
        in_place, shares = partial(summarise_fast, threads=threads), not source.files
    if not rows.design.folds:
        total = rows.add_up(Reducer(summarise_high, in_place, copies_nothing=True), shares)
        summary = total.value and total.value.normalised()
        return Total(summary, total.tally, total.notes, {}, total.checksum), None
    on_small, by_fold = (partial(summarise_folds, f) for f in (summarise_high, in_place))
    folded = rows.add_up(Reducer(on_small, by_fold, copies_nothing=True), shares)
    summary = None
    if folds := folded.value:
        require_few_folds(len(folds.summaries))
        summary = reduce(add, folds.summaries.values()).normalised()
    return Total(summary, folded.tally, folded.notes, {}, folded.checksum), folds
