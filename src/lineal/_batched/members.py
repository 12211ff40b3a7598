"""The members of a batch one at a time: each is its rows, fitted the one way."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lineal._design.tally import Tally
from lineal._engines.threads import Threads
from lineal._fitted import Fit
from lineal._flow.pose import dealt, in_ordered_folds
from lineal._flow.prepare import Opened
from lineal._flow.targets import fit_targets
from lineal._native.groups import Groups
from lineal._rows.panel import KEPT_BYTES, room_for
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece, any_of
from lineal._rows.total import NOTHING, Total
from lineal._sources.batch import Batch, Field, Level
from lineal._sources.spooled import Excerpt, detached
from lineal._sources.streams import joined
from lineal._spec.spec import Spec
from lineal._store import Store

Key = tuple[Level, ...]


def excerpt(rows: Rows, batches: Callable[[], Iterable[Batch]], count: int) -> Rows:
    """Return some of the rows, as those of one model."""
    design = replace(rows.design, by=()) if rows.design.by else rows.design
    return Rows(Excerpt(rows.source, batches, count), design, Threads(rows.engine.threads))


def fit_member(opened: Opened, spec: Spec, target: int = 0) -> Fit:
    """Return the fit that a member's rows would get alone, with folds among them."""
    rows, order = opened.rows, opened.fold_order
    rows = in_ordered_folds(rows, order, spec) if order else dealt(rows, spec)
    if len(rows.design.targets) == 1:
        return opened._replace(rows=rows).solved(spec).finish(0)
    draft, at = fit_targets(opened._replace(rows=rows), spec)[target]
    return draft.finish(at)


def split_by_group(rows: Rows, *also: Field) -> tuple[dict[Key, Rows], Total[None]]:
    """Return each group's rows; and the reading's notes, with the rows that have no key."""
    design, reading, store = rows.design, NOTHING, Store[Batch](room_for(rows.source))
    places: dict[Key, list[int]] = {}
    counts: dict[Key, int] = {}
    for batches in _in_lots(rows.raw(*also), len(design.fields) + len(also)):
        reading = sum((Piece(design, batch).remarks() for batch in batches), reading)
        filled = (b if b.blank is None else b.take(np.flatnonzero(~b.blank)) for b in batches)
        lot = replace(detached(next(joined(list(filled))), rows.source.name), notes=())
        keys = [lot[field].compacted() for field in design.by]
        gaps = {field.name: key.codes < 0 for field, key in zip(design.by, keys, strict=True)}
        kept = np.flatnonzero(~any_of(gaps.values(), lot.rows))
        by_column = +Counter({name: int(mask.sum()) for name, mask in gaps.items()})
        reading += Total(
            tally=Tally(missing_rows=lot.rows - len(kept), missing_by_column=by_column)
        )
        codes = np.zeros(len(kept), np.int64)
        for key in keys:
            codes = np.unique(codes * len(key.levels) + key.codes[kept], return_inverse=True)[1]
        for members in Groups(codes).members() if len(kept) else ():
            name = tuple(key.levels[key.codes[kept[members[0]]]] for key in keys)
            places.setdefault(name, []).append(
                store.append(detached(lot.take(kept[members]), rows.source.name))
            )
            counts[name] = counts.get(name, 0) + len(members)
    groups = {
        key: excerpt(rows, partial(map, store.__getitem__, places[key]), counts[key])
        for key in sorted(places)
    }
    return groups, reading.judged()


def _in_lots(batches: Iterable[Batch], width: int) -> Iterator[Sequence[Batch]]:
    """Yield as many batches as may be sorted at once, so that a group comes in few pieces."""
    lot, rows = [], 0
    for batch in batches:
        lot.append(batch)
        if 8 * width * (rows := rows + batch.rows) > KEPT_BYTES // 2:
            yield lot
            lot, rows = [], 0
    if rows:
        yield lot
