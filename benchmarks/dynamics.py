"""Event studies, trends and lags beside fixest and pyfixest. RSCRIPT names an R with fixest."""

import resource
import sys
import warnings
from functools import partial

import measure
import numpy as np
import pandas as pd

import lineal

ROWS, PERIODS, TRIALS, MOST_BYTES = 5_000_000, 20, 1000, 20 * 2**30
PANEL = {"unit": "unit", "time": "year"}
TRENDS = "y ~ x + z | unit[year] + year"
_R = """library(fixest); setFixest_nthreads(2)
rows <- read.csv(commandArgs(TRUE)[1], colClasses = "numeric")
seconds <- system.time(model <- feols({}, rows, cluster = ~unit))[["elapsed"]]
cat(seconds, format({}, digits = 15))"""


def staggered(rows, seed=0):
    """Ten cohorts, and a sixth of the units never treated. The effect grows with time."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(rows), PERIODS)
    start = rng.choice([*range(5, 15), 99, 99], rows // PERIODS)[unit]
    x, z, noise = rng.standard_normal((3, rows))
    effect = (year >= start) * (1 + (year - start) / 5 + start / 10)
    # The noise of a unit is correlated over time.
    y = np.sin(unit) + np.cos(year) + effect + noise + np.roll(noise, 1) * (year > 0)
    columns = {"unit": unit, "year": year, "start": start, "on": (year >= start) * 1.0}
    return pd.DataFrame(columns | {"x": x, "z": z, "y": y, "effect": effect})


def by_did(method, frame):
    return lineal.did(frame, "y", **PANEL, treated="on", method=method).stats.att


def by_did2s(frame):
    import pyfixest

    stages = {"first_stage": "~ 0 | unit + year", "second_stage": "~ on"}
    return pyfixest.did2s(frame, "y", **stages, treatment="on", cluster="unit").coef()["on"]


def with_trends(frame):
    return lineal.fit(frame, formula=TRENDS, cluster="unit")["x"].estimate


def timed(call, rows):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    call(staggered(2000))
    return measure.once(partial(call, staggered(rows)))


def rivals(*words):
    """The error is the relative gap in the average effect, or in a slope.

    With more rows, the rivals' event studies do not fit in 20 GB.
    """
    sunab = _R.format("y ~ sunab(start, year) | unit + year", 'aggregate(model, "att")[1]')
    imputed, of_cohorts = partial(by_did, "imputation"), partial(by_did, "cohorts")
    for work, rows, call, rival in (
        ("unit trends", ROWS, with_trends, _R.format(TRENDS, 'coef(model)["x"]')),
        ("did by imputation", 100_000, imputed, by_did2s),
        ("did by imputation", ROWS, imputed, None),
        ("did by cohorts", 1_000_000, of_cohorts, sunab),
        ("did by cohorts", ROWS, of_cohorts, None),
    ):
        if not all(word in work for word in words):
            continue
        work, (own, peak, value) = (
            f"{rows:,} rows, {work}",
            measure.in_own_process(timed, call, rows),
        )
        measure.print_row(work, "lineal", own, own, peak, None)
        if callable(rival):
            seconds, peak, other = measure.in_own_process(timed, rival, rows)
            measure.print_row(work, "pyfixest", seconds, own, peak, abs(other / value - 1))
        elif rival and (output := measure.in_r(rival, staggered(rows))):
            seconds, other = map(float, output.split())
            measure.print_row(work, "fixest", seconds, own, None, abs(other / value - 1))


def lags():
    """Beside the same fit on a lag that is a column already."""
    frame = staggered(ROWS)
    frame["before"] = frame.x.shift().where(frame.year > 0)
    for effects in ("", " | unit + year"):
        fit = partial(lineal.fit, frame, cluster="unit", **PANEL)
        terms = {"lineal": "before", "with lag(x)": "lag(x)"}
        calls = {
            name: partial(fit, formula=f"y ~ z + {term}{effects}") for name, term in terms.items()
        }
        best, _ = measure.side_by_side(calls, 3, 0.05)
        for name, seconds in best.items():
            measure.print_row(f"y ~ z + x{effects}", name, seconds, best["lineal"], None, None)


def coverage():
    """How often the 95% interval holds the true effect, with 200 units."""
    covers = []
    for frame in map(partial(staggered, 200 * PERIODS), range(TRIALS)):
        row = {}
        for method in ("cohorts", "imputation"):
            model = lineal.did(frame, "y", **PANEL, treated="on", method=method)
            gap, first = model.stats.att - frame.effect[frame.on == 1].mean(), model["since[0]"]
            row[method, "att"] = abs(gap) <= 1.972 * model.stats.att_stderr
            truth = frame.effect[frame.year == frame.start].mean()
            row[method, "since[0]"] = first.conf_low <= truth <= first.conf_high
            row[method, "pretrend"] = (model.stats.pretrend_p or 0) > 0.05
        covers.append(row)
    print(100 * pd.DataFrame(covers).mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](*sys.argv[2:])
