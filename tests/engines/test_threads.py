"""The thread pool, and what it does to the process."""

import subprocess
import sys

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import lineal


def test_a_fit_gives_blas_its_threads_back():
    X = np.random.default_rng(0).normal(size=(50, 3))
    with threadpool_limits(2, "blas"):
        lineal.fit(X[:, 1:], X[:, 0], ridge=0.1)
        assert {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"} == {2}


def test_a_fork_while_another_thread_works_out_a_property():
    script = """
import os, signal, threading, time, lineal
from lineal._design import coding

inside, real = threading.Event(), coding.sorted_levels
def slowly(*arguments):
    if not inside.is_set():
        inside.set()
        time.sleep(60)
    return real(*arguments)
coding.sorted_levels = slowly
data = {"g": list("aabb"), "y": [1, 2, 3, 5]}
threading.Thread(target=lineal.fit, args=(data, "y"), daemon=True).start()
inside.wait()
if not os.fork():
    signal.alarm(20)
    print(lineal.fit(data, "y").coef[0], flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.5\n"
