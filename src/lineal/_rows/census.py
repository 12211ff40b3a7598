"""Counting a survey's primary units by stratum, among all its rows: fitted or not."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from lineal._design.design import Design
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece
from lineal._sources.batch import Coded, Field, Level
from lineal._sources.names import Names

# The one stratum of a sample that has none.
WHOLE_SAMPLE = ""


def with_census(rows: Rows, *also: Field) -> Rows:
    """Return kept rows whose design knows how many units each stratum has."""
    design = rows.design
    of_condition = design.where.inputs if design.where else ()
    rows = rows.stored(
        *also, *(f for f in of_condition if Names(rows.source.names, "").matches(f.name))
    )
    fields = [*filter(None, [design.strata]), *design.clusters] or [design.target_fields[0]]
    work = partial(_units, design.strata, design.clusters[0] if design.clusters else None)
    counts = Counter[tuple[Level, Level]]()
    for more in rows.under(Design((), ())).mapped(work, fields):
        counts.update(more)
    census = Counter[Level]()
    for (stratum, _), count in counts.items():
        census[stratum] += 1 if design.clusters else count
    return rows.under(replace(design, census=census))


def _units(strata: Field | None, units: Field | None, piece: Piece) -> Counter[tuple[Level, Level]]:
    """Count the rows of each stratum and unit."""
    from lineal._sources.levels import taken

    batch = piece.batch
    whole = Coded(np.zeros(batch.rows, np.int8), [WHOLE_SAMPLE])
    outer, inner = (batch[column] if column else whole for column in (strata, units))
    is_known = (outer.codes >= 0) & (inner.codes >= 0) & (batch.blank is None or ~batch.blank)
    pairs = outer.codes[is_known].astype(np.int64) * len(inner.levels) + inner.codes[is_known]
    pairs, sizes = np.unique(pairs, return_counts=True)
    codes, counts = np.divmod(pairs, len(inner.levels)), Counter[tuple[Level, Level]]()
    keys = zip(taken(outer.levels, codes[0]), taken(inner.levels, codes[1]), strict=True)
    for key, size in zip(keys, sizes.tolist(), strict=True):
        counts[key] += size
    return counts
