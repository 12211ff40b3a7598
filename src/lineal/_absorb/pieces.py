"""One absorbed effect as a sum over pieces of rows: one pass, on any engine, and mergeable.

The products within levels are those within each piece, plus those of the pieces' means about
their common means. So the pieces' means are swept as rows, each with its level's weight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from lineal._absorb.sweep import Sweeper
from lineal._design.block import Block
from lineal._design.design import Design
from lineal._native.doubledouble import Integers
from lineal._rows.ids import Ids, crossing
from lineal._rows.panel import Panel
from lineal._sources.batch import Coded, Level
from lineal._store import Store
from lineal._summary.swept import Swept, keyed

# Pieces wait to be merged until they have this many levels, and twice those of the longest.
_WAITING_LEVELS = 2**18


@dataclass(frozen=True)
class SweptPieces:
    waiting: tuple[Swept, ...]

    @staticmethod
    def of(design: Design, block: Block) -> SweptPieces | None:
        if not (panel := Panel.of_block(design, block)):
            return None
        has_frequencies = design.weight_kind == "frequency" and block.weights is not None
        return SweptPieces((Sweeper(panel, has_frequencies).swept(precise=True),))

    def __add__(self, later: SweptPieces) -> SweptPieces:
        both = SweptPieces(self.waiting + later.waiting)
        sizes = [len(piece.effects[0].sizes) for piece in both.waiting]
        is_due = sum(sizes) > max(_WAITING_LEVELS, 2 * max(sizes)) or len(sizes) > 32
        return SweptPieces((both.merged(),)) if is_due else both

    def merged(self) -> Swept:
        if len(self.waiting) == 1:
            return self.waiting[0]
        first, effects = self.waiting[0], [piece.effects[0] for piece in self.waiting]
        within = reduce(add, (piece.summary for piece in self.waiting))
        shift = np.pad(first.shift[: within.dense], (0, len(within.keys)))
        used, blocks = [np.flatnonzero(effect.sizes) for effect in effects], Store[Block](math.inf)
        for piece, effect, rows in zip(self.waiting, effects, used, strict=True):
            at = np.array([*range(1, within.dense), *map(within.position.get, piece.summary.keys)])
            means, weights = np.zeros((len(rows), within.size - 1)), effect.weights[rows]
            means[:, at - 1] = effect.table[rows] + (piece.shift[1:] - shift[at])
            blocks.append(Block(means[:, :-1], [], [means[:, -1]], [], weights, None, None))
        columns = zip(*(effect.labels for effect in effects), strict=True)
        ids = crossing(_numbered(labels, used) for labels in columns)
        sizes = np.zeros(ids.size, np.int64)
        for codes, effect, rows in zip(ids.codes, effects, used, strict=True):
            np.add.at(sizes, codes, effect.sizes[rows])
        count = sum(map(len, used))
        panel = Panel(blocks, (), np.zeros(within.size), [ids], [], count)
        between = Sweeper(panel).swept(precise=True)
        of_means = keyed(between.summary, within.keys)
        # The pieces have counted the weights already.
        of_means.panel[0], of_means.panel[:, 0] = 0.0, 0.0
        effect = replace(between.effects[0], sizes=sizes)
        return Swept((within + of_means).normalised(), shift, (effect,))


def _numbered(labels: Sequence[Sequence[Level]], used: Sequence[Integers]) -> Ids:
    return Ids.of(list(map(Coded, used, labels)).__iter__, math.inf)
