"""What each kind of standard error costs, and how often it rejects a true null.

RSCRIPT names an R with estimatr and fixest.
"""

import os
import sys
import tempfile
import warnings
from functools import partial

import measure
import numpy as np
import pandas as pd

import lineal

TERMS = " + ".join(f"x{at}" for at in range(10))
TRIALS = 2000
_R = """rows <- read.csv(commandArgs(TRUE)[1], colClasses = "numeric"); formula <- y ~ {terms}
fixest::setFixest_nthreads(2); best <- Inf
for (turn in 1:{turns}) best <- min(best, system.time(model <- {call})[["elapsed"]])
cat(best, format(sqrt(vcov(model)["x1", "x1"]), digits = 15))"""


def clustered(rows, clusters=50, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((10, rows)).T, columns=TERMS.split(" + "))
    frame["g"] = (clusters * rng.random(rows) ** 2).astype(int)
    shock = np.sin(frame.g)
    return frame.assign(y=frame.x0 + frame.x1 * shock + shock + rng.standard_normal(rows))


def error_of(frame, **options):
    return lineal.fit(frame, formula=f"y ~ {TERMS}", **options)["x1"].stderr


def beside_plain_fit():
    frame = clustered(10**6)
    model = lineal.fit(frame, formula=f"y ~ {TERMS}", cluster="g")
    calls = {"lineal": partial(error_of, frame), "robust": partial(error_of, frame, se="hc1")}
    calls |= {se: partial(error_of, frame, se=se, cluster="g") for se in ("hc1", "cr2", "cr3")}
    calls["9,999 draws"] = partial(model.bootstrap, "x1 = 0")
    best, _ = measure.side_by_side(calls, pause=0.05)
    for name, seconds in best.items():
        measure.print_row("1,000,000 × 10, 50 clusters", name, seconds, best["lineal"], None, None)


def beside_r():
    """The error is the relative gap between the standard errors. estimatr takes minutes."""
    rng = np.random.default_rng(1)
    panel = clustered(10**6).assign(firm=np.arange(10**6) // 50, year=np.arange(10**6) % 50)
    lat, lon = rng.uniform(30, 48, 10**5), rng.uniform(-120, -75, 10**5)
    fixest = "fixest::feols(formula, rows, vcov = {})".format
    for work, frame, options, call in (
        (
            "CR2, 50,000 rows",
            clustered(50_000),
            {"se": "cr2", "cluster": "g"},
            "estimatr::lm_robust(formula, rows, clusters = g)",
        ),
        ("Driscoll-Kraay, 1M rows", panel, {"se": "dk", "time": "year"}, fixest("DK ~ year")),
        (
            "Conley, 100,000 points",
            clustered(10**5).assign(lat=lat, lon=lon),
            {"se": lineal.Conley("lat", "lon", km=100)},
            fixest('fixest::conley(100, distance = "spherical")'),
        ),
    ):
        best, found = measure.side_by_side({"lineal": partial(error_of, frame, **options)}, 5, 0.05)
        rival, own = call.partition("::")[0], best["lineal"]
        script = _R.format(terms=TERMS, turns=3 if rival == "fixest" else 1, call=call)
        measure.print_row(work, "lineal", own, own, None, None)
        if output := measure.in_r(script, frame):
            seconds, stderr = map(float, output.split())
            measure.print_row(work, rival, seconds, own, None, abs(stderr / found["lineal"] - 1))


def from_parquet():
    with tempfile.TemporaryDirectory() as folder:
        clustered(10**6).to_parquet(first := f"{folder}/rows.parquet", row_group_size=2**17)
        for files in (10, 100):
            for at in range(files):
                os.link(first, f"{folder}/{files}-{at}.parquet")
            command = [sys.executable, "-m", "lineal", "fit", f"{folder}/{files}-*.parquet"]
            command += ["--formula", f"y ~ {TERMS}", "--se", "cr2", "--cluster", "g"]
            seconds, peak, _ = measure.whole_process(command)
            measure.print_row(
                f"CR2, {files}M rows of Parquet", "lineal", seconds, seconds, peak, None
            )


def p_values(clusters, rng):
    """A tenth of the noise's variance is a cluster's, and the largest has 30 times the rows."""
    g = np.arange(clusters).repeat(np.geomspace(10, 300, clusters).astype(int))
    x, y = rng.normal(size=(2, clusters))[:, g] * [[1], [1 / 3]] + rng.normal(size=(2, len(g)))
    fit = partial(lineal.fit, {"x": x, "y": y, "g": g}, formula="y ~ x")
    found = {"classical": fit(), "robust": fit(se="hc1"), "clustered": (model := fit(cluster="g"))}
    found |= {se: model.with_se(se=se) for se in ("cr2", "cr3")}
    drawn = model.bootstrap("x = 0", draws=999, signs="webb" if clusters < 12 else "rademacher")
    return {name: one["x"].p for name, one in found.items()} | {"bootstrap": drawn["p"][0]}


def rejections():
    """The percentage of trials in which a test at 5% rejects a true null."""
    rng = np.random.default_rng(0)
    trials = {g: pd.DataFrame(p_values(g, rng) for _ in range(TRIALS)) for g in (8, 20, 50)}
    print(pd.DataFrame({g: 100 * (p <= 0.05).mean() for g, p in trials.items()}).round(1))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]]()
