"""The planner's choices and estimates beside measured times, and the figure of costs."""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import problems

import lineal

FIGURE = Path(__file__).parent.parent / "docs" / "solver-costs.svg"
# Rows, columns, and entries in a row if sparse. All have alpha = 1.
GRID = [
    (2_000_000, 20, None),
    (200_000, 300, None),
    (50_000, 1_000, None),
    (60_000, 2_000, None),
    (20_000, 4_000, None),
    (3_000, 3_000, None),
    (2_000, 5_000, None),
    (500, 50_000, None),
    (4_000, 30_000, None),
    (2_000_000, 300, 10),
    (500_000, 2_000, 20),
    (200_000, 5_000, 30),
    (4_000, 4_000, 30),
    (2_000, 100_000, 100),
    (10_000, 200_000, 50),
    (500_000, 100_000, 30),
]
LONGEST_SECONDS = 30


def timed(call):
    """The best of two or three runs, and the result."""
    times = []
    while len(times) < 2 or (len(times) < 3 and sum(times) < 6):
        time.sleep(0.2)
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return min(times), result


def seconds_per_pass(fit, solver, passes):
    """The median time between two reports to the progress bar."""
    times = []
    with patch(
        "lineal._engines.progress.Progress.bar", lambda *_: nullcontext(lambda *said: note(said))
    ):

        def note(said):
            if len(said) > 1:
                times.append(time.perf_counter())

        fit(solver=solver(passes))
    return np.median(np.diff(times))


def run():
    print(
        "\n| Shape | Auto | Auto, s | Exact, s | CG, s | Auto ÷ best allowed "
        "| Estimate ÷ time: exact | Estimate ÷ time: CG pass | Estimate ÷ time: SGD epoch |"
    )
    print("| --- | --- |" + " ---: |" * 7)
    for rows, columns, entries in GRID:
        X, y = problems.sparse(rows, columns, entries) if entries else problems.dense(rows, columns)
        fit, plan = partial(lineal.fit, X, y, ridge=1 / rows), lineal.plan(X, y, ridge=1 / rows)
        exact, cg, sgd = plan.estimates.values()
        seconds = {"auto": timed(fit)[0], "cg": timed(partial(fit, solver="cg"))[0]}
        if exact["fits"] and exact["seconds"] < LONGEST_SECONDS:
            seconds["exact"] = timed(partial(fit, solver="exact"))[0]
        is_free = "cheapest" in plan.reason or "memory" in plan.reason
        best = min(seconds.get(name, 1e9) for name in (["exact", "cg"] if is_free else ["exact"]))
        ratios = [
            "exact" in seconds and exact["seconds"] / seconds["exact"],
            cg["seconds_per_pass"] / seconds_per_pass(fit, lambda k: lineal.CG(0, k), 40),
            sgd["seconds_per_pass"]
            / seconds_per_pass(fit, lambda k: lineal.SGD(epochs=k, tol=1e-30), 6),
        ]
        cells = [
            seconds["auto"],
            seconds.get("exact"),
            seconds["cg"],
            seconds["auto"] / best,
            *ratios,
        ]
        shape = f"{rows:,} × {columns:,}" + (f", {entries} a row" if entries else "")
        shown = " | ".join(f"{cell:.2f}" if cell else "-" for cell in cells)
        print(f"| {shape} | {plan.solver} | {shown} |", flush=True)


def figure():
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    labels = {"exact": "exact, O(nm² + m³)", "cg": "CG, O(k·nm)", "sgd": "SGD to 1e-3, O(T·nm)"}
    sweeps = {
        "rows n (m = 300)": [(n, 300) for n in (10_000, 30_000, 100_000, 300_000, 1_000_000)],
        "terms m (n = 50,000)": [(50_000, m) for m in (30, 100, 300, 600, 1_000, 2_000, 4_000)],
    }
    drawing, panels = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    for axis, (panel, (title, shapes)) in enumerate(zip(panels, sweeps.items(), strict=True)):
        times = {name: [] for name in labels}
        for shape in shapes:
            fit = partial(lineal.fit, *problems.dense(*shape))
            for name, found in times.items():
                found.append(timed(partial(fit, solver=name))[0])
        sizes = [shape[axis] for shape in shapes]
        for name, found in times.items():
            panel.loglog(sizes, found, "o-", label=labels[name])
            print(title, name, [f"{seconds:.3g}" for seconds in found])
        panel.set(xlabel=title, ylabel="seconds")
        ratios = np.log(np.divide(times["exact"], times["cg"]))
        for at in np.flatnonzero((ratios[:-1] < 0) & (ratios[1:] >= 0))[-1:] if axis else ():
            crossing = np.exp(np.interp(0, ratios[at : at + 2], np.log(sizes[at : at + 2])))
            panel.axvline(crossing, color="grey", linestyle=":")
            panel.annotate(
                f" CG is faster\n from m ≈ {round(crossing, -1):,.0f}",
                (crossing, min(times["exact"])),
            )
    panels[0].legend()
    drawing.savefig(FIGURE, metadata={"Date": None, "Creator": None})
