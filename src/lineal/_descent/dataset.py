"""Reading a source for gradient descent."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, contains

import numpy as np

from lineal._descent.moments import Moments, Roles
from lineal._descent.rows import KERNEL_DTYPES, MANY_ROWS, SAMPLE_ROWS, Packer, Rows
from lineal._descent.windows import Windows
from lineal._design.block import block_of, dense_columns, with_derived
from lineal._design.coding import Column, coded_levels, sorted_levels
from lineal._design.design import Design, numerics_of
from lineal._design.screen import Tally, complete_rows, looks_complete, tally_used, usable_rows
from lineal._errors import InputError
from lineal._executor import Executor
from lineal._native.doubledouble import Floats, Integers
from lineal._sources.base import Batch, Part, batch_rows
from lineal._sources.streams import joined
from lineal._summary.passes import Passes, Total, remarks_on
from lineal._summary.summary import LevelKey


@dataclass(frozen=True)
class Sample:
    windows: Windows
    moments: Moments


@dataclass(frozen=True)
class Dataset:
    training: Sample
    validation: Sample | None
    keys: tuple[LevelKey, ...]
    roles: Roles
    tally: Tally
    notes: tuple[str, ...]


class Reader:
    """Turns a source into windows of usable rows, and keeps the count of all of them."""

    def __init__(self, passes: Passes, quiet: Executor, keys: Sequence[LevelKey] = ()) -> None:
        self._passes, self._quiet, self._design = passes, quiet, passes.design
        self.packer = Packer(dense_count(passes.design), keys)
        self.total: Total[None] = Total()
        self._is_empty = False

    @property
    def size(self) -> int:
        """The number of parameters so far."""
        return 1 + self.packer.dense + (self._design.whole_width or len(self.packer.columns))

    @property
    def reads_matrices(self) -> bool:
        return bool(self._design.whole_width)

    def dataset(
        self,
        rng: np.random.Generator | None = None,
        shuffle: bool = False,
        held_out: float = 0.0,
        validation: Passes | None = None,
        room: float = 0,
    ) -> Dataset:
        """`room` is the bytes of unshuffled rows that may stay in memory."""
        training = Windows(self.packer, rng if shuffle else None, room)
        spare, found = Windows(self.packer, None), self.in_place(joining=True)
        if found is None:
            for table in self.tables(rng, held_out, spare):
                training.add(table)
        elif rng and held_out:
            rows, batch = found[0], found[2]
            is_held = _held_out(rng, rows.size, held_out)
            training.whole, spare.whole = (
                rows.using(rows.used[~is_held]),
                rows.using(rows.used[is_held]),
            )
            self.total = Total(
                tally=self._tally_in_place(batch, training.whole.used, self.total.tally)
            )
        else:
            training.whole = found[0]
        self.require_rows()
        if validation is not None:
            other = Reader(validation, self._quiet, tuple(self.packer.columns))
            if whole := other.in_place(joining=True):
                spare.whole = whole[0]
            else:
                for table in other.tables(learns=False):
                    spare.add(table)
        known = found[1] if found and not held_out else None
        checked = self._sample(spare, None, "validation") if held_out or validation else None
        keys, total = tuple(self.packer.columns), self.total.judged()
        roles = roles_of(self._design, total.tally, keys)
        return Dataset(
            self._sample(training, known, "training"),
            checked,
            keys,
            roles,
            total.tally,
            total.notes,
        )

    def in_place(
        self, trusting: bool = False, joining: bool = False
    ) -> tuple[Rows, Moments, Batch] | None:
        """A matrix in memory is read where it lies, and its unusable rows are just passed over.

        If `trusting`, only a sample of a large one is looked at, so a NaN may lie in wait. If
        `joining`, the batches of a sparse matrix are joined into one.
        """
        design = self._design
        batch = self._passes.source.whole(design.fields)
        if batch is None and joining and design.whole_width:
            batch = next(joined(batches), None) if (batches := list(self._batches())) else None
        if batch is None or not batch.rows or design.derived or design.coded_terms:
            return None
        batch = with_derived([design.target], batch)
        matrix, vectors = dense_columns(design, batch)
        if vectors or not (design.whole_width or matrix.dtype in KERNEL_DTYPES):
            return None
        self.total = Total()
        found = self._read_matrix(batch, trusting)
        self._is_empty = found is None
        return found and (*found, batch)

    def matrices(self) -> Iterator[tuple[Rows, Moments]]:
        """The batches of a sparse matrix, one by one."""
        for batch in () if self._is_empty else self._batches():
            if batch.rows and (found := self._read_matrix(batch, trusting=False)):
                yield found

    def _batches(self) -> Iterator[Batch]:
        for part in self._passes.source.parts(self._design.fields, 1):
            yield from part.batches()

    def _read_matrix(self, batch: Batch, trusting: bool) -> tuple[Rows, Moments] | None:
        design, rows = self._design, self.packer.in_place(self._design, batch)
        moments, dropped = self._estimate(rows) if trusting else None, Tally()
        moments = moments or Moments.of(rows, self.size, self._quiet)
        if not (looks_complete(design, batch) and np.isfinite(moments.variance).all()):
            screened = [
                usable_rows(design, piece, self._passes.refuse_missing)
                for piece in batch.split(batch_rows(rows.dense.shape[1]))
            ]
            rows = rows.using(np.flatnonzero(np.concatenate([usable for usable, _ in screened])))
            dropped = reduce(add, (tally for _, tally in screened))
            if not rows.size:
                self.total += Total(tally=dropped)
                return None
            moments = self.measure(rows)
        self.total += Total(tally=self._tally_in_place(batch, rows.used, dropped))
        return rows, moments

    def tables(
        self,
        rng: np.random.Generator | None = None,
        held_out: float = 0.0,
        spare: Windows | None = None,
        learns: bool = True,
    ) -> Iterator[Floats]:
        if self._is_empty or self.reads_matrices:
            return
        passes, design = self._passes, self._design
        # Screening may copy a part, so a table in memory is cut finely, whatever the threads.
        parts = passes.source.parts(design.fields, 64)
        screening = partial(screen, design, passes.refuse_missing)
        for results in passes.executor.map(parts, screening):
            for batch, dropped in results:
                self.total += dropped
                if rng and held_out and spare:
                    is_held = _held_out(rng, batch.rows, held_out)
                    batch, held = (batch.take(np.flatnonzero(m)) for m in (~is_held, is_held))
                if batch.rows:
                    self.total += Total(tally=tally_used(design, batch))
                    yield self.packer.pack(block_of(design, batch), learns)
                if rng and held_out and spare and held.rows:
                    spare.add(self.packer.pack(block_of(design, held), learns=False))

    def measure(self, rows: Rows) -> Moments:
        return measured(rows, self.size, self._quiet)

    def require_rows(self) -> None:
        if not self.total.tally.rows:
            raise self._passes.no_rows(self.total.tally)

    def _estimate(self, rows: Rows) -> Moments | None:
        """None where a sample may miss a column altogether, as it would a rare dummy."""
        if rows.size < MANY_ROWS or len(rows.indptr):
            return None
        moments = Moments.of(rows.sampled(SAMPLE_ROWS), self.size, self._quiet)
        is_fair = (moments.variance[1:] > 0).all()
        return replace(moments, rows=rows.size, weight=rows.weight) if is_fair else None

    def _sample(self, windows: Windows, known: Moments | None, role: str) -> Sample:
        windows.finish()
        found = [known] if known else [self.measure(rows) for rows in windows() if rows.size]
        if not found:
            raise InputError(f"No usable row is left for {role}.")
        return Sample(windows, reduce(add, found))

    def _tally_in_place(self, batch: Batch, used: Integers, dropped: Tally) -> Tally:
        column = self._design.weights
        weights = {column: batch[column][used]} if column else {}
        counted = tally_used(self._design, Batch(len(used), weights, batch.place))
        return replace(dropped, rows=0, weight=0.0, log_weight=0.0) + counted


def measured(rows: Rows, size: int, executor: Executor) -> Moments:
    moments = Moments.of(rows, size, executor)
    if not np.isfinite(moments.variance).all():
        raise InputError(
            "The squares of the data lie beyond float64. Rescale it, or use the exact solver."
        )
    return moments


def dense_count(design: Design) -> int:
    return 0 if design.whole_width else len(design.dense_terms)


def parameter_positions(
    design: Design, columns: Sequence[Column], keys: Sequence[LevelKey]
) -> Integers:
    """The parameter of each slope of the model; -1 for levels that no row has together."""
    dense = {term: index for index, term in enumerate(design.dense_terms, start=1)}
    coded = {term: index for index, term in enumerate(design.coded_terms)}
    sparse = {key: index for index, key in enumerate(keys, start=len(dense) + 1)}
    found = [
        sparse.get((coded[c.term], c.levels), -1) if c.levels else dense[c.term] for c in columns
    ]
    return np.array(found, dtype=np.intp)


def roles_of(design: Design, tally: Tally, keys: Sequence[LevelKey]) -> Roles:
    numeric_terms = [bool(numerics_of(term)) for term in design.coded_terms]
    leading = 1 + (design.whole_width or len(design.dense_terms))
    is_numeric = np.concatenate([np.ones(leading, bool), [numeric_terms[t] for t, _ in keys]]) > 0
    kept = coded_levels(design, sorted_levels(design, tally)).items()
    allowed = [
        list(map(set, levels))
        for term, levels in kept
        if levels
        for _ in range(math.prod(factor.degree or 1 for factor in term))
    ]
    has_slope = [all(map(contains, allowed[term], levels)) for term, levels in keys]
    is_free = np.concatenate([np.ones(leading, bool), has_slope]) > 0
    is_free[0] = design.intercept
    return Roles(dense_count(design), is_free, is_numeric)


def _held_out(rng: np.random.Generator, rows: int, share: float) -> np.typing.NDArray[np.bool_]:
    return rng.permutation(rows) < int(share * rows + rng.random())


def screen(design: Design, refuse_missing: bool, part: Part) -> list[tuple[Batch, Total[None]]]:
    results = []
    for batch in part.batches():
        remarks: Total[None] = remarks_on(design, batch)
        for piece in batch.split(batch_rows(len(design.products))) if batch.rows else [batch]:
            piece = with_derived([design.target, *design.derived], piece)
            complete, dropped = complete_rows(design, piece, refuse_missing)
            results.append((complete, remarks + Total(tally=dropped)))
            remarks = Total()
    return results
