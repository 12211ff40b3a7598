"""This checkout beside another: `python benchmarks/regressions.py OTHER/src [GROUP...]`.

Each has a process that holds the data, and the two take turns. The other's core must be built.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import everyday
import lasso
import many
import measure
import numpy as np
import pandas as pd
import panels
import problems
import questions
import tables

import lineal
import lineal.sklearn

FEWEST_TURNS, MOST_TURNS, SECONDS = 7, 15, 4.0


def small():
    X, y = problems.dense(1000, 10)
    model, birds = lineal.fit(X, y), pd.read_csv(everyday.PENGUINS)
    formula = "body_mass_g ~ flipper_length_mm + species + sex"
    yield "1,000 × 10", lambda: lineal.fit(X, y).coef
    yield "1,000 × 10, table", lambda: lineal.fit(X, y).tidy()
    yield "1,000 × 10, ridge", lambda: lineal.fit(X, y, ridge=0.1).coef
    yield "predict a row", partial(model.predict, X[:1])
    yield "penguins", lambda: lineal.fit(birds, formula=formula).coef
    yield "penguins, HC1", lambda: lineal.fit(birds, formula=formula, se="hc1").tidy()
    yield "penguins, absorbed", lambda: lineal.fit(birds, formula=formula + " | island").tidy()


def estimators():
    for rows, columns, targets in everyday.SHAPES:
        X, y = problems.dense(rows, columns)
        y = y if targets == 1 else y[:, None] + problems.dense(rows, targets, 1)[0]
        for name in everyday.ESTIMATORS:
            call = partial(everyday.coefficients, lineal.sklearn, name, X, y)
            yield f"{name}, {rows:,} × {columns:,} × {targets}", call


def arrays():
    for shape in [(10_000_000, 10), (100_000, 1_000), (1_000_000, 100)]:
        X, y = problems.dense(*shape)
        yield "{:,} × {:,}".format(*shape), partial(lineal.fit, X, y)
    yield "with weights", partial(lineal.fit, X, y, weights=1 + np.arange(len(y)) % 3)
    yield "as float32", partial(lineal.fit, X.astype(np.float32), y)
    yield "as a frame", partial(lineal.fit, pd.DataFrame(X).add_prefix("x"), y)
    yield "high precision", partial(lineal.fit, X, y, solver=lineal.Exact("high"))
    yield "cross-validated ridge", partial(lineal.fit, X, y, ridge="cv")
    yield "SGD", partial(lineal.fit, X, y, solver="sgd")
    fitted = lineal.fit(X, y)._fitted
    yield "anova", lambda: lineal.Model(fitted).anova(2)
    yield "refit", lambda: lineal.Model(fitted).refit(drop="x1").digits
    X, y = problems.dense(2_000_000, 10)
    clusters = np.random.default_rng(0).permutation(len(y)) // 2
    yield "a million clusters", lambda: lineal.fit(X, y, cluster=clusters).cov()
    yield "predict 2,000,000 rows", partial(lineal.fit(X, y).predict, X)
    yield "spline", partial(questions.by_lineal, questions.curve(10**7))
    yield "sparse ridge", partial(lineal.fit, *problems.sparse(500_000, 100_000, 30), ridge=2e-6)
    flights = partial(lineal.fit, problems.flights(), formula=tables.FORMULA)
    yield "flights", flights
    yield "flights, clustered", partial(flights, cluster="tailnum")


def lassos():
    for shape in lasso.SHAPES:
        X, y = lasso.problem(shape)
        strengths = abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, 1e-2, 100)
        folds = np.arange(len(y)) % 5
        yield f"lasso, {shape}", partial(lasso.by_lineal, X, y, strengths, folds)


def batches():
    for count in (1_000, 100_000):
        yield f"{count:,} groups", partial(many.by_lineal, frame := many.rows_of(10**7, count))
    yield "groups, HC1", lambda: lineal.fit_by(frame, "y", by="g", se="hc1").tidy()
    series = many.rows_of(10**6).drop("g")
    yield "windows", lambda: lineal.rolling(series, "y", window=many.WINDOW)["x0"]


def effects():
    for name, (kind, formula, cluster) in panels.CASES.items():
        yield name, partial(lineal.fit, panels.workers(kind), formula=formula, cluster=cluster)


def commands():
    def command(*words):
        return partial(subprocess.run, words, check=True, capture_output=True)

    yield "--help", command(*tables.LINEAL, "--help")
    yield "from lineal import fit", command(sys.executable, "-c", "from lineal import fit")
    yield "penguins.csv", command(*tables.LINEAL, "fit", everyday.PENGUINS, "-y", "body_mass_g")
    for suffix in (".parquet", ".csv"):
        path = problems.file_with_slopes(suffix)[0]
        yield f"numbers, {suffix}", command(*tables.LINEAL, "fit", path, "-y", "y")
        yield f"flights, {suffix}", command(*tables.fit_of(path := problems.flights_file(suffix)))
    yield "flights, HC3", command(*tables.fit_of(path, "--se", "hc3"))
    yield "flights, clustered", command(*tables.fit_of(path, "--cluster", "tailnum"))
    with tempfile.TemporaryDirectory() as folder:
        model, page, output = (f"{folder}/{name}" for name in ("m.json", "r.html", "p.csv"))
        yield "flights, report", command(*tables.fit_of(path, "-o", model, "--report", page))
        yield "flights, predict", command(*tables.LINEAL, "predict", model, path, "-o", output)


GROUPS = {f.__name__: f for f in (small, estimators, arrays, lassos, batches, effects, commands)}


def serve(group):
    """Name each case, and time it whenever that is asked for."""
    warnings.simplefilter("ignore")
    for name, call in GROUPS[group]():
        print(json.dumps(name), flush=True)
        while input() == "time":
            time.sleep(0.15)  # The other's BLAS threads spin for a while.
            print(measure.seconds_of(call), flush=True)
    print("null", flush=True)


def ask(worker, request):
    print(request, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def compare(sources, group):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command, workers = [sys.executable, __file__, "serve", group], []
    for source in sources:
        workers.append(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": source}, **pipes))
        name = json.loads(workers[-1].stdout.readline())
    while name:
        turns = []
        while len(turns) < FEWEST_TURNS or (len(turns) < MOST_TURNS and np.sum(turns) < SECONDS):
            turns.append([ask(worker, "time") for worker in workers])
        other, this = np.min(turns, axis=0)
        print(f"| {name} | {other:.3g} | {this:.3g} | {this / other:.2f} |", flush=True)
        name, _ = (ask(worker, "next") for worker in workers)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        print("| Work | The other | This | Ratio |\n| --- | ---: | ---: | ---: |")
        for group in sys.argv[2:] or GROUPS:
            compare([sys.argv[1], str(Path(__file__).resolve().parents[1] / "src")], group)
