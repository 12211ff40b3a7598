"""The wild cluster bootstrap-t, with the null imposed (Cameron, Gelbach and Miller, 2008).

Under a null that lies δ from the estimate, a cluster's score is s + δ·Kc, where K has the
cross-products of its positions, and c is the tested direction. So each draw's t is
(a + δb)/√(p + 2δq + δ²r), and those five numbers serve every null of the interval (Roodman,
Nielsen, MacKinnon and Webb, 2019).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from lineal._covariance.cluster_products import ClusterProducts
from lineal._covariance.clustered import Clustered
from lineal._covariance.covariance import Meat, Scores
from lineal._design.design import Design
from lineal._diagnosis import Code, Diagnosis
from lineal._engines.threads import blas_threads
from lineal._errors import InputError, OptionError, require_choice
from lineal._fitted import Fit
from lineal._flow.errors import solved_with
from lineal._flow.update import error_spec
from lineal._inference.hypotheses import one_restriction
from lineal._inference.wald import NO_VARIANCE, Coefficients, require_level
from lineal._message import option
from lineal._native.doubledouble import Floats
from lineal._refusals import Feature, require_compatible, require_suitable
from lineal._rows.inputs import NewData
from lineal._table import Table, finite
from lineal._text import quote

_WEBB = np.sqrt([0.5, 1, 1.5]).repeat(2) * [1, -1, 1, -1, 1, -1]
# With fewer clusters, signs give too few different draws.
_FEW_CLUSTERS = 9
_RUN_VALUES = 2**16
# Two draws, all signs alike, give the sample's own t. Rounding must not decide whether they count.
_TIE = 1 + 1e-9


class Drawing(NamedTuple):
    draws: int
    seed: int
    level: float
    signs: str


def bootstrap(
    fitted: Fit, hypothesis: object, new: NewData, drawing: Drawing, cluster: object = None
) -> tuple[Table, list[Diagnosis]]:
    draws, seed, level, signs = drawing
    require_level(level)
    require_choice("signs", signs, ("rademacher", "webb"))
    for name, value, least in (("draws", draws, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise OptionError(f"{name} must be a whole number from {least} up, not {value!r}.")
    text, combination, null = one_restriction(Coefficients(fitted), hypothesis)
    again, products = _with_products(fitted, new, cluster)
    directions, sizes = Coefficients(again).directions(combination[None])
    unit, count = sizes[0] * again.require_solution("tests").sigma(again.n), len(products.matrices)
    if count < 3:
        raise InputError(f"The bootstrap needs more than {count} clusters.")
    is_every = signs == "rademacher" and count < 63 and 2**count <= draws
    draws = 2**count if is_every else int(draws)
    with blas_threads(1):
        runs = _all_signs(count) if is_every else _drawn(count, draws, seed, signs)
        statistics = _Statistics(products, directions[:, 0], runs)
    if not statistics.variance > NO_VARIANCE:
        raise InputError(f"{quote(text)} cannot be tested: its clustered variance is zero.")
    estimate = float(combination @ fitted.estimates)
    ends = (estimate - unit * statistics.end(side, 1 - level) for side in (1, -1))
    p = float(statistics.are_beyond((estimate - null) / unit).mean()) if estimate != null else 1.0
    row = dict(zip(("estimate", "p", "conf_low", "conf_high"), (estimate, p, *ends), strict=True))
    how = f"all {draws:,} signs" if is_every else f"{draws:,} draws of {signs.title()}'s signs"
    caption = [f"Wild cluster bootstrap: {count:,} clusters, {how}"]
    table = Table({"hypothesis": [text]} | {k: [finite(v)] for k, v in row.items()}, caption)
    few = f"With only {count} clusters, few draws differ, so p may be far too small. Use "
    warning = Code.FEW_CLUSTERS.saying(few + option("signs", "webb") + ".")
    return table, [warning] * (count < _FEW_CLUSTERS and signs != "webb")


class _Keeping(Clustered):
    """The usual clustered errors, which keep the products of the first fit that asks for them."""

    products: ClusterProducts | None = None

    def require_suitable(self, design: Design) -> None:
        require_compatible({Feature.BOOTSTRAP: True, Feature.SEVERAL_WAYS: design.clusters[1:]})

    def meat(self, scores: Scores) -> Meat:
        columns = scores.design.clusters
        self.products = self.products or scores.cluster_products(columns, with_instruments=True)
        return super().meat(scores)


def _with_products(fitted: Fit, new: NewData, cluster: object) -> tuple[Fit, ClusterProducts]:
    design = fitted.read.design
    require_suitable(Feature.BOOTSTRAP, fitted)
    if not design.clusters and cluster is None:
        raise OptionError(
            "The bootstrap draws a sign for each cluster. Give " + option("cluster") + "."
        )
    asked = {"se": "cr3"} | ({} if cluster is None else {"cluster": cluster})
    spec = replace(error_spec(asked, replace(design, strata=None)), covariance=(kind := _Keeping()))
    again = solved_with(
        fitted, new, spec, "bootstrap(..., data)", "lineal bootstrap MODEL TEXT DATA"
    )
    if kind.products is None:
        raise InputError("The fit leaves no residuals to draw from.")
    return again, kind.products


def _all_signs(clusters: int) -> Iterator[Floats]:
    step = max(_RUN_VALUES // clusters, 1)
    for start in range(0, 2**clusters, step):
        numbers = np.arange(start, min(start + step, 2**clusters))
        yield 1.0 - 2 * (numbers[:, None] >> np.arange(clusters) & 1)


def _drawn(clusters: int, draws: int, seed: int, signs: str) -> Iterator[Floats]:
    rng, step = np.random.default_rng(seed), max(_RUN_VALUES // clusters, 16)
    for start in range(0, draws, step):
        shape = min(step, draws - start), clusters
        if signs == "webb":
            yield _WEBB[rng.integers(6, size=shape, dtype=np.uint8)]
        else:
            bits = np.unpackbits(np.frombuffer(rng.bytes(-(-math.prod(shape) // 8)), np.uint8))
            yield (1 - 2 * bits.view(np.int8)[: math.prod(shape)]).astype(float).reshape(shape)


class _Statistics:
    """The five numbers of each draw, with δ in units of the classical standard error."""

    def __init__(
        self, products: ClusterProducts, direction: Floats, runs: Iterator[Floats]
    ) -> None:
        layout = products.layout
        direction = np.pad(direction, (0, layout.effects))
        crossed = products.between(layout.of_model, layout.of_terms)
        scores = products.between(layout.of_model, np.array([-1]))[:, :, 0]
        self.variance = float(np.sum((scores @ direction) ** 2))
        refit, parts = direction @ crossed, []
        for signs in runs:
            moves = [signs @ each for each in (scores, crossed @ direction)]
            # The scores of the draw's own residuals, at the estimate and for each unit of δ.
            at, slope = (
                signs * (each @ direction) - move @ refit.T
                for each, move in zip((scores, crossed @ direction), moves, strict=True)
            )
            squares = (
                np.einsum("ij,ij->i", *pair) for pair in ((at, at), (at, slope), (slope, slope))
            )
            parts.append(np.array([*(move @ direction for move in moves), *squares]))
        self._numbers = np.hstack(parts)

    def are_beyond(self, distance: float, numbers: Floats | None = None) -> np.ndarray:
        """Tell which draws have a larger |t| than the sample has, for a null at that distance."""
        a, b, p, q, r = self._numbers if numbers is None else numbers
        squares = p + distance * (2 * q + distance * r)
        return np.asarray((a + distance * b) ** 2 > _TIE * distance**2 / self.variance * squares)

    def end(self, side: int, tail: float) -> float:
        """Return the distance on one side at which p falls to that tail, by bisection."""
        numbers, most = self._numbers, tail * self._numbers.shape[1] + 1e-9
        near, far = 0.0, 2 * side * math.sqrt(self.variance)
        while np.count_nonzero(self.are_beyond(far)) > most:
            near, far = far, 2 * far
            if far**2 > 1e12 * self.variance:
                return side * math.inf
        for turn in range(42):
            # Over so short a stretch, a draw that is alike at both ends stays so.
            if turn == 10:
                inner, outer = self.are_beyond(near), self.are_beyond(far)
                numbers, most = numbers[:, inner != outer], most - np.count_nonzero(inner & outer)
            is_accepted = (
                np.count_nonzero(self.are_beyond(middle := (near + far) / 2, numbers)) > most
            )
            near, far = (middle, far) if is_accepted else (near, middle)
        return far
