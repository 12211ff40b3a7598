"""The normal equations of several sets of rows, from their summaries alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

from lineal._data.passes import Total
from lineal._design.coding import terms_so_far
from lineal._design.design import Design
from lineal._engines.threads import reduce_pairwise
from lineal._machine import require_room_for
from lineal._solvers.ladder import Attempt, Exact, factor, factor_well
from lineal._summary.recall import recall
from lineal._summary.summary import Probe, Summary
from lineal._summary.system import Penalty


def solve_merged(
    solver: Exact, parts: Sequence[Total[Summary]], design: Design, penalty: Penalty, threads: int
) -> Attempt:
    total = reduce_pairwise(parts, add)
    assert total is not None
    assert total.value is not None
    require_room_for(terms_so_far(design, total.tally), "", matrices=8)
    summary = replace(total.value.normalised(), probes={})
    total = replace(total, value=summary)
    if summary.is_precise:
        attempt = factor_well(solver, total, design, penalty, threads)
    else:
        attempt = factor(total, design, penalty, threads, precise=False)
    summaries = [p.value if design.intercept else p.value.uncentred() for p in parts if p.value]
    if attempt.is_good or not any(part.probes or part.is_precise for part in summaries):
        return attempt
    probes = {}
    for column, vector in attempt.wanted_probes().items():
        whole = attempt.factors.system.summary
        shares = [recall(part, whole, design, column, vector) for part in summaries]
        product = reduce(add, (share.product for share in shares))
        probes[column] = Probe(vector, product, math.hypot(*(share.drift for share in shares)))
    return attempt.factored_again(attempt.factors.precise, probes) if probes else attempt
