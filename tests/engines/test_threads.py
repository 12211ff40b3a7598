"""The thread pool, and what it does to the process."""

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import lineal


def test_a_fit_gives_blas_its_threads_back():
    X = np.random.default_rng(0).normal(size=(50, 3))
    with threadpool_limits(2, "blas"):
        lineal.fit(X[:, 1:], X[:, 0], ridge=0.1)
        assert {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"} == {2}
