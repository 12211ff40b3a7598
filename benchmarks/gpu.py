"""Fits on a GPU, beside its floor and its libraries: `python benchmarks/gpu.py`.

It needs CuPy and PyTorch, and 40 GB on the GPU. Times are medians, with the work on the host.
"""

import statistics
import time
import warnings

import cupy
import cupyx.scipy.sparse
import numpy as np
import torch

import lineal

SHAPES = [(100_000_000, 10), (10_000_000, 100), (1_000_000, 1000)]


def timed(call, rounds=9):
    """The median milliseconds after a warm-up, and the result. A slow call is timed once."""
    result, times = call(), []
    while len(times) < rounds and sum(times) < 2000:
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        call()
        cupy.cuda.Device().synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), result


def free_memory():
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def ceilings():
    """Bytes read and written by a copy, and float64 operations of a product, in a millisecond."""
    values, square = cupy.random.rand(2**29), cupy.random.rand(8192, 8192)
    copy = cupy.empty_like(values)
    bandwidth = 2 * values.nbytes / timed(lambda: cupy.copyto(copy, values))[0]
    return bandwidth, 2 * 8192**3 / timed(lambda: square @ square)[0]


def problem(rows, width):
    rng = cupy.random.default_rng(width)
    X = rng.standard_normal((rows, width))
    return X, X @ rng.standard_normal(width) + rng.standard_normal(rows)


def error_of(slopes, X, y, intercept=None):
    """The size of a Newton step from the slopes, over the largest of them."""
    slopes = cupy.asarray(slopes).ravel()
    residuals = y - X @ slopes - (intercept or 0)
    residuals -= 0 if intercept is None else residuals.mean()
    return float(abs(cupy.linalg.solve(X.T @ X, residuals @ X)).max() / abs(slopes).max())


def beside_rivals(X, y, floor):
    """The rivals fit no intercept, which spares them a copy."""
    ours, model = timed(lambda: lineal.fit(X, y))
    error = error_of(model.coef, X, y, model.intercept)
    print(f"  lineal: {ours:.1f} ms, {ours / floor:.2f} × the floor of {floor:.1f}; {error:.0e}")
    tensors = torch.from_dlpack(X), torch.from_dlpack(y)[:, None]
    rivals = {
        "solve(X.T @ X, X.T @ y)": lambda: cupy.linalg.solve(X.T @ X, X.T @ y),
        "torch.linalg.lstsq": lambda: torch.linalg.lstsq(*tensors).solution.clone(),
        "cupy.linalg.lstsq": lambda: cupy.linalg.lstsq(X, y)[0],
    }
    for name, call in rivals.items():
        try:
            theirs, slopes = timed(call)
            print(f"  {name}: {theirs:.1f} ms, {theirs / ours:.2f} ×; {error_of(slopes, X, y):.0e}")
        except (RuntimeError, MemoryError, OverflowError) as failure:
            print(f"  {name} fails: {str(failure)[:80]}")
        free_memory()
    return model


def variants(X, y, model):
    weights, high = abs(y) + 1, lineal.Exact(precision="high")
    by_columns, short, host = cupy.asfortranarray(X), X.astype("f4"), (X.get(), y.get())
    calls = {
        "with its table": lambda: lineal.fit(X, y).tidy(),
        "weights": lambda: lineal.fit(X, y, weights=weights),
        "by columns": lambda: lineal.fit(by_columns, y),
        "float32": lambda: lineal.fit(short, y),
        "hc1": lambda: lineal.fit(X, y, se="hc1"),
        "double-double": lambda: lineal.fit(X, y, solver=high),
        "cg": lambda: lineal.fit(X, y, solver="cg"),
        "predict": lambda: model.predict(X),
        "from the host": lambda: lineal.fit(*host, device="cuda"),
        "on the CPU": lambda: lineal.fit(*host),
    }
    print("  " + "; ".join(f"{name} {timed(call, 3)[0]:.1f}" for name, call in calls.items()))


def sparse(rows=5_000_000, width=200_000, entries=40):
    rng, shape = cupy.random.default_rng(0), (rows, width)
    columns = rng.integers(0, width, rows * entries, dtype=np.int32)
    starts = cupy.arange(rows + 1, dtype=np.int32) * entries
    X = cupyx.scipy.sparse.csr_matrix((rng.random(len(columns)), columns, starts), shape)
    X.sum_duplicates()
    y = X @ rng.standard_normal(width) + rng.standard_normal(rows)
    host = X.get(), y.get()
    (ours, a), (theirs, b) = (
        timed(lambda data=data: lineal.fit(*data, ridge=1e-6, solver="cg"), 3)
        for data in ((X, y), host)
    )
    gap = abs(a.coef - b.coef).max() / abs(b.coef).max()
    print(f"sparse {shape}: CG {ours:.0f} ms; on the CPU {theirs:.0f} ms; they differ by {gap:.0e}")


def small():
    for rows in (1000, 100_000):
        on_gpu = problem(rows, 10)
        host = [array.get() for array in on_gpu]
        ours, theirs = (timed(lambda d=data: lineal.fit(*d))[0] for data in (on_gpu, host))
        print(f"{rows:,} × 10: {ours:.2f} ms; on the CPU {theirs:.2f} ms")


def run():
    bandwidth, rate = ceilings()
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{name}: {bandwidth / 1e9:.2f} TB/s, {rate / 1e9:.1f} TFLOP/s in float64")
    for rows, width in SHAPES:
        print(f"{rows:,} × {width:,}")
        free_memory()
        X, y = problem(rows, width)
        floor = max((X.nbytes + y.nbytes) / bandwidth, rows * width**2 / rate)
        variants(X, y, beside_rivals(X, y, floor))
    sparse()
    small()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run()
