"""Absorbed effects and instruments beside fixest and pyfixest. RSCRIPT names an R with fixest."""

import json
import os
import signal
import sys
import tempfile
import warnings
from concurrent.futures import BrokenExecutor
from contextlib import suppress

import measure
import numpy as np
import pandas as pd

import lineal

MOST_SECONDS = 50
ROWS, YEARS, WORKERS_A_FIRM = 5_000_000, 10, 23
TERMS = "x1 + x2 + x3 + x4 + x5"
THREE = f"y ~ {TERMS} | worker + firm + year"
CASES = {
    "Three effects, firms at random": ("random", THREE, "firm"),
    "Three effects, 5% of workers move": ("movers", THREE, "firm"),
    "Three effects, a chain": ("chain", THREE, "firm"),
    "One effect of a million levels": ("million", f"y ~ {TERMS} | worker", "firm"),
    "Instruments with two effects": ("random", "y ~ x2 + x3 + x4 | worker + firm | x1 ~ z", "firm"),
}
_FIXEST = """
given <- commandArgs(TRUE); library(fixest); setFixest_nthreads(0); setFixest_notes(FALSE)
rows <- data.table::fread(given[1])
fit <- function(rows) feols(as.formula(given[2]), rows, cluster = given[3], lean = TRUE)
invisible(fit(rows[1:50000])); best <- Inf
for (turn in 1:2) if (turn == 1 || best < 15) best <- min(best, system.time(m <- fit(rows))[[3]])
cat(jsonlite::toJSON(list(best, I(coef(m)[order(sub("fit_", "", names(coef(m))))])), digits = NA))
"""


def workers(kind, rows=ROWS, first=0, total=ROWS):
    """Rows from `first` on, sorted by worker as such files are."""
    rng, place, firms = (
        np.random.default_rng(first),
        first + np.arange(rows),
        total // YEARS // WORKERS_A_FIRM,
    )
    worker, year = np.divmod(place, YEARS)
    firm = place % firms if kind == "chain" else rng.integers(firms, size=rows)
    if kind == "movers":
        old, new, moved = firm.reshape(-1, YEARS).T[:3].repeat(YEARS, axis=1)
        moves = (rng.random(rows // YEARS) < 0.05).repeat(YEARS)
        firm = np.where(moves & (year > moved % (YEARS - 1)), new, old)
    if kind == "million":
        worker = rng.integers(10**6, size=rows)
    shared, values = np.sin(worker) + np.cos(firm) + year / YEARS, rng.standard_normal((7, rows))
    frame = {f"x{at + 1}": values[at] + shared / 2 for at in range(5)} | {"z": values[5]}
    frame["x1"] += values[5] + values[6] / 2
    frame["y"] = sum(frame[f"x{at}"] / at for at in range(1, 6)) + shared + values[6]
    return pd.DataFrame(frame | {"worker": worker, "firm": firm, "year": year})


def by_lineal(rows, formula, cluster):
    table = lineal.fit(rows, formula=formula, cluster=cluster).tidy()
    return table["estimate"][np.argsort(table["term"])]


def by_pyfixest(rows, formula, cluster, **options):
    import pyfixest

    options |= {"vcov": {"CRV1": cluster}, "lean": True, "store_data": False, "copy_data": False}
    return pyfixest.feols(formula, rows, **options).coef().sort_index().to_numpy()


def by_pyfixest_lsmr(*arguments):
    import pyfixest

    return by_pyfixest(*arguments, demeaner=pyfixest.LsmrDemeaner())


def by_pyfixest_diagonal(*arguments):
    import pyfixest

    return by_pyfixest(*arguments, demeaner=pyfixest.LsmrDemeaner(preconditioner="diagonal"))


def timed(fit, kind, *arguments):
    warnings.simplefilter("ignore")
    rows = workers(kind)
    fit(workers("random", 50_000, total=50_000), *arguments)
    signal.alarm(MOST_SECONDS)
    try:
        runs = [measure.once(lambda: fit(rows, *arguments))]
    except ValueError:  # It did not converge.
        return None
    runs += [measure.once(lambda: fit(rows, *arguments)) for _ in range(2 * (runs[0][0] < 6))]
    return min(runs, key=lambda run: run[0])


def in_time(*arguments):
    """None for a fit that does not end."""
    with suppress(BrokenExecutor):
        return measure.in_own_process(timed, *arguments)


def by_fixest(kind, *arguments):
    if not (output := measure.in_r(_FIXEST, workers(kind), *arguments)):
        return None
    (seconds,), slopes = json.loads(output)
    return seconds, None, np.array(slopes)


def run():
    """The error is the largest relative gap to lineal's slopes, which the tests check."""
    for work, case in CASES.items():
        fits = {"lineal": by_lineal, "pyfixest": by_pyfixest, "pyfixest, LSMR": by_pyfixest_lsmr}
        fits["pyfixest, diagonal LSMR"] = by_pyfixest_diagonal
        found = {name: in_time(fit, *case) for name, fit in fits.items()}
        found["fixest"], (own, _, slopes) = by_fixest(*case), found["lineal"]
        for name, result in found.items():
            if result:
                error = None if name == "lineal" else np.abs(result[2] / slopes - 1).max()
                measure.print_row(work, name, result[0], own, result[1], error)


def from_parquet(kinds=("random", "movers", "chain")):
    """Whole processes, at 5 and 50 million rows."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    for kind in kinds:
        seconds = []
        for total in (ROWS, 10 * ROWS):
            with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
                parts = (pa.table(workers(kind, ROWS, at, total)) for at in range(0, total, ROWS))
                with ParquetWriter(file.name, (first := next(parts)).schema) as writer:
                    writer.write_table(first)
                    for part in parts:
                        writer.write_table(part)
                os.sync()
                command = [sys.executable, "-m", "lineal", "fit", file.name, "--formula", THREE]
                own, peak, _ = measure.processes({"": [*command, "--cluster", "firm"]}, 2)[""]
            seconds.append(own)
            measure.print_row(
                f"{total:,} rows of Parquet, {kind}", "lineal", own, seconds[0], peak, None
            )
