"""A probe of rows that are gone, from their summary and the probes that it was saved with.

Write v = Uα + Δ, where S·U is known well. Then S·v = (SU)α + S·Δ has the summary's error on Δ
alone, and vᵀSv has it on Δ twice. So a dependency that every part has is still seen after a merge.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from lineal._design.design import Design, numerics_of
from lineal._native.doubledouble import DD, Floats, two_sum
from lineal._summary.summary import Probe, Summary


def recall(
    parts: Sequence[Summary], whole: Summary, design: Design, column: int, vector: Floats
) -> Probe:
    """A probe of `whole`, the sum of `parts`. `vector` explains `column` by earlier ones."""
    own = (part if design.intercept else part.uncentred() for part in parts)
    shares = [_share(part, whole, design, column, vector) for part in own]
    product = reduce(add, (share.product for share in shares))
    return Probe(vector, product, math.hypot(*(share.drift for share in shares)))


def _share(part: Summary, whole: Summary, design: Design, column: int, vector: Floats) -> Probe:
    at = np.array([*range(part.dense), *(whole.position[key] for key in part.keys)])
    change = part.exponent - whole.exponent[at]
    # Column j of the whole is 2**change[j] times that of the part, plus moved[j] times its ones.
    moved = DD.zeros(part.size)
    moved[: part.dense] = two_sum(part.shift, -whole.shift)
    moved = moved.ldexp(part.exponent[0] - whole.exponent[at])
    own = DD.of(np.ldexp(vector[at], change))
    own[:1] += (moved * vector[at]).sum()

    product, squares, drift = _from_anchors(
        part, [*part.probes.values(), *_sums(part, design)], own
    )
    found = DD.zeros(whole.size)
    found[at] = product.ldexp(change) + moved * product[:1]
    # vᵀSv is known better than S·v, and goes into the one entry that is used for nothing else.
    found[column : column + 1] += squares - (found * vector).sum()
    return Probe(vector, found, drift)


def _from_anchors(part: Summary, anchors: list[Probe], vector: DD) -> tuple[DD, DD, float]:
    known, known_product, drift = DD.zeros(part.size), DD.zeros(part.size), 0.0
    basis = np.array([anchor.vector * part.error for anchor in anchors]).reshape(-1, part.size).T
    norms = np.linalg.norm(basis, axis=0) + 1e-300
    # The second round takes up the rounding of the first.
    for _ in range(2 if anchors else 0):
        shares = np.linalg.lstsq(basis / norms, (vector - known).hi * part.error)[0] / norms
        for share, anchor in zip(shares, anchors, strict=True):
            known += DD.of(anchor.vector) * share
            known_product += anchor.product * share
            drift += abs(share) * anchor.drift
    rest, everything = vector - known, np.arange(part.size)
    rest_product = (part.matrix(everything, everything, precise=True) * rest[:, None]).sum()
    squares = ((vector + rest) * known_product + rest * rest_product).sum()
    return (
        known_product + rest_product,
        squares,
        drift + float(np.linalg.norm(rest.hi * part.error)),
    )


def _sums(part: Summary, design: Design) -> list[Probe]:
    """A category's levels add up to the column of ones, which lets the baseline change."""
    found = []
    for number, term in enumerate(design.coded_terms):
        if not numerics_of(term):
            levels = [at for key, at in part.position.items() if key[0] == number]
            vector = np.zeros(part.size)
            vector[0], vector[levels] = (
                -1.0,
                np.ldexp(1.0, part.exponent[levels] - part.exponent[0]),
            )
            found.append(Probe(vector, DD.zeros(part.size)))
    return found
