"""From designed rows to their problem: folds, imputed means, and rows to stop early on."""

from dataclasses import replace
from numbers import Real

import numpy as np

from lineal._design.design import Design
from lineal._design.impute import pooled_fills, with_fills
from lineal._errors import OptionError
from lineal._problem.problem import Problem
from lineal._rows.fills import fills_by_fold
from lineal._rows.folds import FOLD, Folded, in_order
from lineal._rows.inputs import NewData, open_for
from lineal._rows.rows import Rows
from lineal._sources.batch import Field
from lineal._spec.spec import Spec


def dealt(rows: Rows, spec: Spec) -> Rows:
    """Return the rows with seeded folds, if they need some and no column makes them."""
    if not spec.folding or rows.design.folds:
        return rows
    source = Folded(rows.source, int(spec.folding.folds), int(spec.execution.seed))
    return Rows(source, replace(rows.design, folds=FOLD), rows.engine)


def in_ordered_folds(rows: Rows, column: Field, spec: Spec) -> Rows:
    assert spec.folding is not None
    return in_order(rows, column, int(spec.folding.folds))


def pose(rows: Rows, spec: Spec, held: float | Rows | None = None) -> Problem:
    """Return the problem of rows that have any folds. Imputing takes a pass over them."""
    fills = {}
    if rows.design.missing == "impute":
        fills = dict(fills_by_fold(rows))
        rows = rows.under(with_fills(rows.design, pooled_fills(rows.design, list(fills.values()))))
    if isinstance(held, Rows):
        design = rows.design
        held = held.under(replace(held.design, terms=design.terms, fills=design.fills))
    is_dealt = spec.folding is not None and rows.design.folds == FOLD
    return Problem(
        rows,
        held_out=held,
        seed=int(spec.execution.seed),
        fold_count=int(spec.folding.folds) if spec.folding and is_dealt else 0,
        fold_fills=fills,
        is_streamed=spec.covariance.needs_rows,
    )


def held_out(design: Design, spec: Spec) -> float | Rows | None:
    """Return the share or the rows that the option `validation` gives."""
    asked = spec.execution.validation
    if asked is None:
        return None
    if isinstance(asked, Real):
        if not 0 < float(asked) < 1:
            raise OptionError(f"A validation fraction is between 0 and 1, not {asked!r}.")
        return float(asked)
    new = NewData(asked)
    if isinstance(asked, tuple | list) and len(asked) == 2:
        is_pair = np.ndim(asked[1]) == 1 + (len(design.targets) > 1)
        new = NewData(*asked) if is_pair else new
    rows = open_for(design, {}, replace(new, threads=spec.execution.threads, progress=False), "")
    rows.source.name = "The validation X" if rows.source.name == "X" else rows.source.name
    return rows
