"""Errors by a survey's design, with primary units drawn with replacement in strata (Binder, 1983).

A stratum of n units, whose scores s add up to t, gives n/(n − 1)·(Σ s·sᵀ − t·tᵀ/n).
A unit none of whose rows is fitted has the score 0, and still counts in n.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lineal._covariance.covariance import ROW_DIGITS, Covariance, Meat, Scores
from lineal._covariance.keyed import KeyedSums
from lineal._design.block import Block
from lineal._design.design import Design
from lineal._diagnosis import Code
from lineal._errors import InputError, OptionError
from lineal._message import option
from lineal._native.doubledouble import Floats
from lineal._rows.census import WHOLE_SAMPLE
from lineal._sources.batch import Coded, Level, level_name
from lineal._summary.vcov import Vcov
from lineal._text import quote, quoted_listing


class Survey(Covariance):
    names, options, suits_few_clusters = ("survey",), ("cluster", "strata"), True

    def require_suitable(self, design: Design) -> None:
        if design.clusters[1:]:
            raise OptionError(
                "In a survey, " + option("cluster") + " is the one column of primary units. "
                "Later stages of sampling add nothing to their errors."
            )

    def labelled(self, classical: Vcov, design: Design) -> Vcov:
        strata = f", strata {design.strata.name}" if design.strata else ""
        units = "".join(f", units {field.name}" for field in design.clusters)
        return replace(classical, kind=self.name, title=f"by design{strata}{units}")

    def meat(self, scores: Scores) -> Meat:
        design, census = scores.design, scores.census
        sums = scores.over_runs(partial(_Sums.of, census))
        strata, totals = sums.by_stratum.total()
        sizes = np.array([census[stratum] for stratum in strata.tolist()])
        if lonely := [level_name(stratum) for stratum in strata[sizes == 1].tolist()]:
            unit = "primary unit" if design.clusters else "row"
            if not design.strata:
                raise InputError(f"The sample has one {unit}, and its errors need at least two.")
            raise InputError(
                f"{quote(design.strata.name)} has only one {unit} in {quoted_listing(lonely)}, so "
                "the variance there is unknown. Join such a stratum with a similar one."
            )
        units, products = float(scores.n), sums.products
        if sums.by_unit:
            units, products = len(each := sums.by_unit.total()[1]), each.T @ each
        matrix = products - totals.T / sizes @ totals
        # As svyglm counts: the design's, less the coefficients beyond a constant.
        df = int(units - len(strata) + 1 - (scores.n - scores.df_clustered))
        clusters = units if design.clusters else None
        labels = {"design_df": max(df, 0), "sampled": sum(census.values())}
        meat = Meat(matrix, clusters, digits=ROW_DIGITS, labels=labels)
        note = Code.UNDEFINED_ERRORS.saying(
            "The coefficients use up the design's degrees of freedom, so there are no tests."
        )
        return meat if df > 0 else meat._replace(notes=(note,))


@dataclass(frozen=True)
class _Sums:
    """Sums of scores that are multiplied by √(n/(n − 1)). Without units, Σ s·sᵀ over the rows."""

    by_stratum: KeyedSums
    by_unit: KeyedSums | None
    products: Floats

    @staticmethod
    def of(census: Mapping[Level, int], block: Block, scores: Floats) -> _Sums:
        strata = block.strata or Coded(np.zeros(block.rows, np.int8), [WHOLE_SAMPLE])
        sizes = np.array([max(census.get(level, 0), 2) for level in strata.levels])
        scores = scores * np.sqrt(sizes / (sizes - 1))[strata.codes, None]
        by_unit = KeyedSums.of_levels(block.clusters, scores) if block.clusters else None
        products = np.zeros(0) if by_unit else scores.T @ scores
        return _Sums(KeyedSums.of_levels(strata, scores), by_unit, products)

    def __add__(self, later: _Sums) -> _Sums:
        by_unit = self.by_unit and later.by_unit and self.by_unit + later.by_unit
        return _Sums(self.by_stratum + later.by_stratum, by_unit, self.products + later.products)
