"""Print the tables of docs/performance.md: `python benchmarks/run.py [SUITE...]`."""

import json
import sys
import warnings
from functools import partial

import descent
import measure
import numpy as np
import planner
import problems
import rivals
import wide
from cluster import run as on_cluster

SHAPES = [(10_000_000, 10), (1_000_000, 100), (100_000, 1_000)]


def memory():
    measure.print_heading("Extra")
    for rows, columns in SHAPES:
        X, y = problems.dense(rows, columns)
        truths = {flag: problems.true_slopes(X, y, flag) for flag in (True, False)}
        calls = {name: partial(fit, X, y) for name, fit in rivals.IN_MEMORY.items()}
        best, slopes = measure.side_by_side(calls)
        for name, call in calls.items():
            error = problems.error(slopes[name], truths[name not in rivals.WITHOUT_INTERCEPT])
            work, peak = f"{rows:,} × {columns:,}", measure.extra_megabytes(call)
            measure.print_row(work, name, best[name], best["lineal"], peak, error)


def files(copies=1):
    measure.print_heading("Peak")
    for suffix in (".csv", ".parquet"):
        path, truth = problems.file_with_slopes(suffix, copies)
        commands = {"lineal": [sys.executable, "-m", "lineal", "fit", path, "-y", "y", "--json"]}
        if copies == 1:
            commands |= {n: [sys.executable, rivals.__file__, n, path] for n in rivals.ON_FILES}
        runs = {name: [] for name in commands}
        for _ in range(measure.ROUNDS if copies == 1 else 2):
            for name, command in commands.items():
                runs[name].append(measure.whole_process(command))
        work = f"{problems.FILE_ROWS * copies:,} rows, {path.stat().st_size / 1e9:.1f} GB {suffix}"
        for name, found in runs.items():
            seconds, _, output = min(found)
            slopes = json.loads(output)
            if name == "lineal":
                slopes = [row["estimate"] for row in slopes["coefficients"][1:]]
            peak, error = max(run[1] for run in found), problems.error(slopes, truth)
            measure.print_row(work, name, seconds, min(runs["lineal"])[0], peak, error)
        if copies > 1:
            path.unlink()


def flights():
    """The error is the largest relative gap to statsmodels, in estimates and standard errors."""
    measure.print_heading("Extra")
    warnings.simplefilter("ignore")
    frame = problems.flights()
    formula = "arr_delay ~ dep_delay + distance + carrier + origin + C(month)"
    for work, cluster in (("flights", None), ("flights, clustered", "tailnum")):
        calls = {n: partial(fit, frame, formula, cluster) for n, fit in rivals.WITH_FORMULA.items()}
        best, results = measure.side_by_side(calls)
        # The tools order and name the terms differently.
        tables = {name: np.array(sorted(map(tuple, rows))) for name, rows in results.items()}
        for name, call in calls.items():
            error = np.abs(tables[name] / tables["statsmodels"] - 1).max()
            peak = measure.extra_megabytes(call)
            measure.print_row(work, name, best[name], best["lineal"], peak, error)


SUITES = {
    "sgd": descent.run,
    "wide": wide.run,
    "cluster": on_cluster,
    "cv": wide.cross_validation,
    "planner": planner.run,
    "planner-figure": planner.figure,
    "memory": memory,
    "flights": flights,
    "files": files,
    "long-files": partial(files, copies=10),
}

if __name__ == "__main__":
    for suite in sys.argv[1:] or ["memory", "flights", "files", "sgd"]:
        SUITES[suite]()
