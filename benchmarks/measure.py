"""Clocks and memory gauges, for Linux."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5

# A child's peak memory starts from its parent's, so a small process starts the measured one.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * 1024 / 1e6, file=sys.stderr)
"""


def side_by_side(calls, rounds=ROUNDS):
    """Each call's best time and result. They take turns, so that noise falls on all alike."""
    results = {name: call() for name, call in calls.items()}
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.2)  # BLAS threads spin for a while after the previous call
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best, results


def extra_megabytes(call):
    """How far a call raises resident memory above its level at the start."""
    import ctypes

    def gauge(name):
        return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = gauge("VmRSS")
    call()
    return (gauge("VmHWM") - before) / 1e6


def whole_process(command):
    """Seconds, peak megabytes and standard output."""
    launch = [sys.executable, "-c", _LAUNCHER, *map(os.fspath, command)]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    seconds, peak = map(float, done.stderr.split()[-2:])
    return seconds, peak, done.stdout


def print_heading(memory):
    print(f"\n| Work | Tool | Seconds | × lineal | {memory} MB | Error |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")


def print_row(work, tool, seconds, lineal_seconds, megabytes, error):
    cells = [f"{seconds:.3g}", f"{seconds / lineal_seconds:.2f}", f"{megabytes:,.0f}"]
    print(f"| {work} | {tool} | {' | '.join(cells)} | {error:.0e} |", flush=True)


def compare(work, calls, error, rounds=3):
    """Print a row for each call. `error` judges its result."""
    best, results = side_by_side(calls, rounds)
    for name, call in calls.items():
        peak = extra_megabytes(call)
        print_row(work, name, best[name], best["lineal"], peak, error(results[name]))
