"""A real table of ten million rows, as whole processes: fits, errors, predictions, the report."""

import json
import sys
import tempfile
from functools import partial

import measure
import numpy as np
import problems
import rivals

import lineal

LINEAL = [sys.executable, "-m", "lineal"]
FORMULA = "arr_delay ~ dep_delay + distance + carrier + origin + C(month)"


def fit_of(path, *options):
    return [*LINEAL, "fit", path, "--formula", FORMULA, "--json", *options]


def print_rows(work, commands, errors=None, rounds=5):
    found = measure.processes(commands, rounds)
    for name, (seconds, peak, output) in found.items():
        error = errors and errors(name, output)
        measure.print_row(work, name, seconds, found["lineal"][0], peak, error)


def fits():
    """The error is the largest relative gap to statsmodels on one copy of the rows."""
    rows = rivals.statsmodels_formula(problems.flights(), FORMULA, None)
    truth = np.sort([estimate for estimate, _ in rows])

    def error(name, output):
        found = json.loads(output)
        if name == "lineal":
            found = [row["estimate"] for row in found["coefficients"]]
        return np.abs(np.sort(found) / truth - 1).max()

    for suffix in (".csv", ".parquet"):
        path = problems.flights_file(suffix)
        query = [sys.executable, rivals.__file__, "DuckDB", path]
        print_rows(f"Flights × 30, {suffix}", {"lineal": fit_of(path), "DuckDB": query}, error)


def errors():
    path = problems.flights_file(".csv")
    kinds = {"HC1": ["--se", "hc1"], "HC3": ["--se", "hc3"], "clustered": ["--cluster", "tailnum"]}
    commands = {"lineal": fit_of(path)} | {k: fit_of(path, *flags) for k, flags in kinds.items()}
    piped = ["sh", "-c", 'cat "$0" | "$@"', path]
    commands["from a pipe"] = [*piped, *fit_of("-")]
    commands["from a pipe, clustered"] = [*piped, *fit_of("-", *kinds["clustered"])]
    print_rows("Flights × 30, errors", commands, rounds=3)


def many_clusters():
    X, y = problems.dense(2_000_000, 10)
    clusters = np.random.default_rng(0).permutation(len(y)) // 2
    calls = {
        "lineal": lambda: lineal.fit(X, y).cov(),
        "a million clusters": lambda: lineal.fit(X, y, cluster=clusters).cov(),
    }
    measure.compare("2,000,000 × 10, errors", calls, lambda _: None, measure.ROUNDS)


def predictions_and_report():
    """The error is the largest gap between the two tools' predictions."""
    import polars as pl

    path = problems.flights_file(".csv")
    with tempfile.TemporaryDirectory() as folder:
        model, table, own, other = (f"{folder}/{n}" for n in ("m.json", "t.json", "a.csv", "b.csv"))
        with open(table, "w") as file:  # noqa: PTH123
            file.write(measure.whole_process(fit_of(path, "-o", model))[2])
        commands = {
            "lineal": [*LINEAL, "predict", model, path, "-o", own],
            "streaming Polars": [sys.executable, rivals.__file__, "Polars", path, table, other],
        }
        read = partial(pl.read_csv, schema={"prediction": pl.Float64})
        gap = lambda *_: (read(own) - read(other))["prediction"].abs().max()  # noqa: E731
        print_rows("Flights × 30, predict", commands, gap, rounds=3)
        report = fit_of(path, "--report", f"{folder}/r.html")
        print_rows(
            "Flights × 30, report", {"lineal": fit_of(path), "with a report": report}, None, 3
        )
