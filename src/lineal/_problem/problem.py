"""The rows of a fit, as solvers see them: a summary, resident rows, or a stream of windows."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from lineal._design.block import Block
from lineal._design.coding import Coding, terms_so_far
from lineal._design.design import Design, Factor, Fill
from lineal._design.tally import Tally
from lineal._engines.threads import Threads, reduce_pairwise
from lineal._errors import InputError
from lineal._machine import require_room_for, usable_cores, usable_memory
from lineal._native.doubledouble import Floats
from lineal._rows.loader import Loader
from lineal._rows.resident import Resident
from lineal._rows.rows import Rows
from lineal._rows.screen import Piece
from lineal._rows.total import NOTHING, Reducer, T, Total
from lineal._sources.batch import Level
from lineal._sources.source import Nothing
from lineal._sources.wrapped import Held
from lineal._summary.fast import summarise_fast
from lineal._summary.folds import Fold, FoldSummaries, require_few_folds, summarise_folds
from lineal._summary.high import summarise_high
from lineal._summary.probe import probe_in_place, probe_products
from lineal._summary.recall import recall
from lineal._summary.summary import Probe, Summary

# Up to this many values in rows of that width, double-double takes only milliseconds.
_SMALL_VALUES, _SMALL_WIDTH = 2**18, 32
# Threads share the rows if each gets this many for a column, and otherwise share the products.
_ROWS_PER_COLUMN = 32
# The most of a table's rows that stay in memory. The rest wait in temporary files.
_KEPT_BYTES, _KEPT_SHARE = 2**31, 0.25


@dataclass
class Problem(Rows):
    """It keeps what it has read, so solving it again reads no row again."""

    # Rows that are gone, each known by its summary or by the state of a descent.
    earlier: tuple[Total[Any], ...] = ()
    # Rows for a descent to stop early on: a share of these, or others.
    held_out: float | Rows | None = None
    seed: int = 0
    # The data of several targets that this is one of, and which.
    joint: tuple[Problem, int] | None = None
    # The folds that were asked for, unless a column makes them.
    fold_count: int = 0
    # The means that each fold alone would impute.
    fold_fills: Mapping[Level, Sequence[Fill]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        # The tally and notes of the source's own rows, once a solver has read them.
        self.reading = NOTHING
        self._sums: Total[Summary] | None = None
        self._stack: FoldSummaries | None = None
        self._is_precise = False
        self._resident: Resident | None = None
        self._memos: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be made again."""
        return vars(self) | {"_memos": {}} | ({"_sums": None} if self.joint else {})

    def whole(self) -> Piece | None:
        return self.memo(id(self.design), lambda: (self.design, Rows.whole(self)))[1]

    def remembers(self, *key: Any) -> bool:
        return key in self._memos

    def memo(self, key: Any, make: Callable[[], T]) -> T:
        """What a solver has made of the rows, for the next one to ask."""
        if key not in self._memos:
            self._memos[key] = make()
        return self._memos[key]  # type: ignore[no-any-return]

    @staticmethod
    def of_summaries(design: Design, totals: Iterable[Total[Summary]]) -> Problem:
        return Problem(Nothing(), design, Threads(usable_cores()), earlier=tuple(totals))

    def by_target(self) -> list[Problem]:
        return list(map(self.of_target, range(len(self.design.targets))))

    def of_target(self, at: int) -> Problem:
        """The targets share one summary."""
        if len(self.design.targets) == 1:
            return self
        return replace(
            self,
            design=replace(self.design, targets=(self.design.targets[at],)),
            earlier=tuple(self._of_target(total, at) for total in self.earlier),
            joint=(self, at),
        )

    def of_targets(self, places: Sequence[int]) -> Problem:
        """To be read by themselves, and so on their own rows."""
        targets = tuple(self.design.targets[at] for at in places)
        return replace(self, design=replace(self.design, targets=targets))

    def keep_rows(self) -> None:
        """So that a pass may be left off and begun again, and text is parsed once."""
        source = self.source
        if (source.is_text or not source.repeatable) and not (
            source.is_distributed or source.is_kept
        ):
            from lineal._sources.spooled import Spooled

            self.source = Spooled(source, self.design.fields, is_needed=True)
            deque(self.mapped(bool), maxlen=0)

    def name_columns(self) -> None:
        """From now on, a dense matrix is read as the terms that its model has."""
        self.design = self.design.named

    def kept_sums(self, probes: Mapping[int, Probe]) -> Problem:
        """Its summary as it stands, without the rows."""
        assert self._sums and self._sums.value
        if self.joint and not probes and self._is_precise == self.joint[0]._is_precise:
            joint, at = self.joint
            shared = joint.memo(("kept", self._is_precise), partial(joint.kept_sums, {})).of_target(
                at
            )
            shared.reading = self.reading
            return shared
        kept = Problem(
            Nothing(), self.coding(self._sums.tally).design, Threads(self.engine.threads)
        )
        summary = replace(self._sums.value, probes=probes) if probes else self._sums.value
        kept._sums, kept._is_precise = Total(summary, self._sums.tally), True
        kept.reading = self.reading
        return kept

    def kept_rows(self) -> Problem:
        """With a copy of rows that lie in one matrix."""
        whole = self.whole()
        assert whole is not None
        kept = Problem(Held(whole.batch), self.design, Threads(self.engine.threads))
        kept.reading = self.reading
        return kept

    @property
    def suits_float64(self) -> bool:
        """Rows that cannot be read again get full precision at once: there is no second chance."""
        rows, width = self.source.rows, self.design.width + 1 + len(self.design.targets)
        # A table takes far longer to open than a matrix, which hides more arithmetic.
        weight = max(width / _SMALL_WIDTH, 1)
        weight *= 5 * weight if self.design.whole_width else 1
        is_small = rows is not None and rows * width * weight <= _SMALL_VALUES
        # What earlier rows needed a probe for, these need double-double for.
        had_probes = any(total.value and total.value.probes for total in self.earlier)
        return self.source.repeatable and not is_small and not had_probes

    def summary(self, precise: bool) -> tuple[Summary, Coding]:
        """Of the earlier rows too. `precise` sums the source's rows in double-double."""
        total = own = self.own_sums(precise)
        if self.earlier:
            total = reduce_pairwise([*self.earlier, own], add) or own
            require_room_for(terms_so_far(self.design, total.tally), "", matrices=8)
        if (summary := total.value) is None:
            raise self.no_rows(total.tally)
        if self.earlier:
            summary = replace(summary.normalised(), probes={})
        return summary, self.coding(total.tally)

    @property
    def folds(self) -> list[Fold]:
        """Those that the last `summary` is the sum of, in the order of their names."""
        if self.joint:
            joint, at = self.joint
            return [
                fold._replace(summary=joint._summary_of(fold.summary, at)) for fold in joint.folds
            ]
        if not self._stack:
            return []
        summaries, rows = self._stack.summaries, self._stack.rows
        return [
            Fold(name, summaries[name], rows[name], self.fold_fills.get(name, ()))
            for name in sorted(summaries)
        ]

    def require_row_for_each_fold(self) -> None:
        if self.fold_count > (rows := self.reading.tally.rows):
            raise InputError(
                f"There are more folds ({self.fold_count:,}) than rows to fit ({rows:,})."
            )

    def probe(self, whole: Summary, wanted: Mapping[int, Floats]) -> dict[int, Probe]:
        """`whole` times each vector, better than `whole` knows it: from the rows if it can be.

        Gives none if that cannot be had.
        """
        if not self.earlier and self.source.repeatable:
            vectors = np.array(list(wanted.values()))
            products = partial(probe_products, summary=whole, vectors=vectors)
            in_place = partial(probe_in_place, summary=whole, vectors=vectors)
            reducer = Reducer(products, in_place, copies_nothing=True)
            again = self.add_up_again(reducer, self.reading)
            return {column: Probe(vectors[at], again[at]) for at, column in enumerate(wanted)}
        parts = [total.value for total in (*self.earlier, self._sums) if total and total.value]
        if not self.earlier or not any(part.probes or part.is_precise for part in parts):
            return {}
        return {
            column: recall(parts, whole, self.design, column, v) for column, v in wanted.items()
        }

    def resident(self, shuffle: bool | None = None) -> Resident:
        """The rows with their first target, kept for many passes.

        For steps from row to row, give `shuffle`: the rows then come to this process, and only
        a window of them stays in memory.
        """
        if self._resident is not None:
            return self._resident
        if self.source.is_on_spark:
            raise InputError(
                "A solver that keeps the rows, as CG and SGD do, does not go with a Spark frame. "
                "It takes the exact solver, with few enough terms for its memory."
            )
        if len(self.design.targets) > 1:
            self._resident, self.reading = (first := self.of_target(0)).resident(), first.reading
            return self._resident
        if self.source.is_distributed and shuffle is None:
            from lineal._rows.scattered import scatter

            self._resident, self.reading = scatter(self)
            return self._resident
        room = min(_KEPT_BYTES, _KEPT_SHARE * usable_memory()) if shuffle is None else 0
        loader, is_random = Loader(self), shuffle or self.held_out
        rng = np.random.default_rng([self.seed, 0]) if is_random else None
        self._resident = loader.resident(rng, bool(shuffle), self.held_out, room)
        self.reading = loader.total.judged()
        return self._resident

    def coding(self, tally: Tally) -> Coding:
        """For a model of these rows. Its folds are no part of it."""
        design = self.design
        return Coding(
            replace(design, folds=None, orders_folds=False) if design.folds else design, tally
        )

    def is_float32(self, factor: Factor) -> bool:
        is_read = not self.earlier and not factor.expression
        return is_read and self.source.profile(factor.field.name).float32

    @property
    def has_float32(self) -> bool:
        factors = self.design.named.factors
        if self.design.whole_width:
            return self.design.deferred is not None and self.is_float32(factors[0])
        return any(map(self.is_float32, factors))

    def own_sums(self, precise: bool) -> Total[Summary]:
        """Of the source's rows alone, which may be none."""
        if self._sums is None or precise > self._is_precise:
            self._sums = sums = self._summarise(precise)
            self._is_precise = precise
            self.reading = Total(None, sums.tally, sums.notes, checksum=sums.checksum)
        return self._sums

    def _summarise(self, precise: bool) -> Total[Summary]:
        if self.joint:
            joint, at = self.joint
            return joint._of_target(joint.own_sums(precise), at)
        on_small: Callable[[Block], Any] = summarise_high
        in_place: Callable[[Block], Any] = summarise_high if precise else summarise_fast
        width, threads, shares = self.design.width, self.engine.threads, 0
        is_short = (self.source.rows or math.inf) < _ROWS_PER_COLUMN * width * threads
        if is_short and not (precise or self.source.is_sparse or self.source.is_distributed):
            in_place, shares = partial(summarise_fast, threads=threads), not self.source.files
        if self.design.folds:
            on_small, in_place = (partial(summarise_folds, f) for f in (on_small, in_place))
        total = self.add_up(Reducer(on_small, in_place, copies_nothing=True), shares)
        summary = total.value
        if summary and self.design.folds:
            self._stack = summary
            require_few_folds(len(summary.summaries))
            summary = reduce(add, summary.summaries.values())
        return Total(summary and summary.normalised(), total.tally, total.notes, {}, total.checksum)

    def _of_target(self, total: Total[Summary], at: int) -> Total[Summary]:
        return replace(total, value=total.value and self._summary_of(total.value, at))

    def _summary_of(self, summary: Summary, at: int) -> Summary:
        shared = summary.dense - len(self.design.targets)
        return summary.of_dense(np.append(np.arange(shared), shared + at))
