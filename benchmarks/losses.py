"""Huber's loss and quantiles beside R and scikit-learn. RSCRIPT names an R with quantreg."""

import json
import os
import sys
import tempfile
from functools import partial

import measure
import numpy as np
import pandas as pd

import lineal

ROWS, LONG_ROWS, TERMS = 1_000_000, 100_000_000, 10
_IN_R = """
rows <- as.matrix(data.table::fread(commandArgs(TRUE)[1])); y <- rows[, "y"]
X <- cbind(1, rows[, colnames(rows) != "y"])
timed <- function(call) { seconds <- system.time(m <- call)[[3]]; list(seconds, coef(m)) }
cat(jsonlite::toJSON(digits = NA, list(
  rlm = timed(MASS::rlm(X, y)), pfn = timed(quantreg::rq.fit(X, y, 0.5, method = "pfn")))))
"""


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((TERMS, rows))
    frame = pd.DataFrame({f"x{at}": column for at, column in enumerate(columns)})
    return frame.assign(y=columns.sum(axis=0) + rng.standard_t(3, rows))


def rivals():
    """The error is the largest gap to lineal's slopes. scikit-learn has another scale."""
    from sklearn.linear_model import HuberRegressor

    frame = table(ROWS)
    fit = partial(lineal.fit, frame, "y")
    calls = {
        "huber": partial(fit, loss="huber"),
        "median": partial(fit, quantile=0.5, se="none"),
        "with errors": partial(fit, quantile=0.5),
    }
    best, models = measure.side_by_side(calls, 3)
    seconds, _, rival = measure.once(lambda: HuberRegressor().fit(frame.iloc[:, :-1], frame.y))
    others = [("huber", "scikit-learn", seconds, rival.coef_)]
    for tool, ((seconds,), estimates) in json.loads(measure.in_r(_IN_R, frame) or "{}").items():
        others.append(("huber" if tool == "rlm" else "median", tool, seconds, estimates[1:]))
    for work, seconds in best.items():
        measure.print_row(work, "lineal", seconds, seconds, None, None)
    for work, tool, seconds, slopes in others:
        gap = np.abs(models[work].coef - slopes).max()
        measure.print_row(work, tool, seconds, best[work], None, gap)


def long():
    """Whole processes. The files repeat ten million rows, so as to fit a small disk."""
    with tempfile.TemporaryDirectory() as folder:
        for part in range(10):
            table(ROWS, part).astype("float32").to_parquet(f"{folder}/{part}.parquet")
        for part in range(10, LONG_ROWS // ROWS):
            os.link(f"{folder}/{part % 10}.parquet", f"{folder}/{part}.parquet")
        for flags in (["--loss", "huber"], ["--quantile", "0.5"]):
            command = [sys.executable, "-m", "lineal", "fit", folder, "-y", "y", "--json", *flags]
            seconds, megabytes, printed = measure.whole_process(command)
            assert json.loads(printed)["converged"]
            measure.print_row(" ".join(flags), "lineal", seconds, seconds, megabytes, None)
