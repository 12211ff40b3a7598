"""Columns that are polynomials between edges, as splines are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lineal._native.doubledouble import Floats
from lineal._native.library import core, floats, plain, run


class Pieces(NamedTuple):
    """In piece p, column j is Σₖ table[p, j, k]·((x − origins[p]) / widths[p])ᵏ."""

    # Where each piece but the first begins.
    edges: Floats
    origins: Floats
    widths: Floats
    table: Floats

    def at(self, values: Floats) -> Floats:
        """Evaluate every column at `values`, as one row for each column."""
        count, columns, order = self.table.shape
        arrays = [plain(array) for array in (values, *self)]
        shapes = [(len(values),), (count - 1,), (count,), (count,), self.table.shape]
        out = np.empty((columns, len(values)))
        inputs = [floats(array, *shape) for array, shape in zip(arrays, shapes, strict=True)]
        output = floats(out, *out.shape, written=True)
        arguments = *inputs, count, columns, order, len(values), output
        run(core().evaluate_pieces, arguments, len(values), count + columns * order)
        return out

    def derivative(self) -> Pieces:
        slopes = self.table[..., 1:] * np.arange(1, self.table.shape[2])
        return self._replace(table=slopes / self.widths[:, None, None])
