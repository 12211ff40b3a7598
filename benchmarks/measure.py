"""Clocks and memory gauges, for Linux."""

import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

ROUNDS = 9
# A call that takes longer is timed once, after its warm-up.
SLOW_SECONDS = 3

# A child's peak memory starts from its parent's, so a small process starts the measured one.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * 1024 / 1e6, file=sys.stderr)
"""


def side_by_side(calls, rounds=ROUNDS, pause=0.2):
    """Each call's best time and result. They take turns, so that noise falls on all alike."""
    results = {name: call() for name, call in calls.items()}
    gc.collect()
    gc.freeze()  # or each collection below would search all the libraries
    best = dict.fromkeys(calls, float("inf"))
    for turn in range(rounds):
        for name, call in calls.items():
            if not turn or best[name] < SLOW_SECONDS:
                _settle(pause)
                best[name] = min(best[name], seconds_of(call))
    gc.unfreeze()
    return best, results


def _settle(pause=0.2):
    gc.collect()  # some rivals leave gigabytes in reference cycles
    time.sleep(pause)  # BLAS threads spin for a while after the previous call


def seconds_of(call):
    """A very short call is repeated for 20 ms."""
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < 0.02:
        call()
        count += 1
    return (time.perf_counter() - start) / count


def once(call, pause=0.2):
    """A call's seconds, how many megabytes it adds to resident memory, and its result."""
    import ctypes

    def gauge(name):
        return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    _settle(pause)
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before, start = gauge("VmRSS"), time.perf_counter()
    result = call()
    return time.perf_counter() - start, (gauge("VmHWM") - before) / 1e6, result


def extra_megabytes(call):
    return once(call)[1]


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def whole_process(command):
    """Seconds, peak megabytes and standard output."""
    launch = [sys.executable, "-c", _LAUNCHER, *map(os.fspath, command)]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    seconds, peak = map(float, done.stderr.split()[-2:])
    return seconds, peak, done.stdout


def processes(commands, rounds=5):
    """Each command's best seconds, its peak megabytes, and its output."""
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(whole_process(command))
    return {
        n: (min(found)[0], max(run[1] for run in found), found[0][2]) for n, found in runs.items()
    }


def in_r(script, frame, *arguments):
    """What R prints, given the frame as a CSV file. None without RSCRIPT or an Rscript."""
    import polars

    if not (rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript")):
        return None
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        polars.from_pandas(frame).write_csv(file.name)
        command = [rscript, "-e", script, file.name, *arguments]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def print_heading():
    print("\n| Work | Tool | Seconds | × lineal | MB | Error |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")


def print_row(work, tool, seconds, lineal_seconds, megabytes, error):
    cells = [f"{seconds:.3g}", f"{seconds / lineal_seconds:.2f}"]
    cells += [
        "" if megabytes is None else f"{megabytes:z,.0f}",
        "" if error is None else f"{error:.0e}",
    ]
    print(f"| {work} | {tool} | {' | '.join(cells)} |", flush=True)


def compare(work, calls, error, rounds=3):
    """Print a row for each call. `error` judges its result."""
    best, results = side_by_side(calls, rounds)
    for name, call in calls.items():
        peak = extra_megabytes(call)
        print_row(work, name, best[name], best["lineal"], peak, error(results[name]))
