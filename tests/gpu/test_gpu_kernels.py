"""The CUDA kernels against exact arithmetic. These need a real GPU."""

from fractions import Fraction

import numpy as np
import pytest

from lineal._gpu import kernels, staging
from lineal._gpu.columns import GpuColumns
from lineal._native.dense import GRAM_ROUNDING
from lineal._native.doubledouble import DD, HIGH_ROUNDING

as_fractions = np.vectorize(Fraction, otypes=[object])


def exact(values):
    return as_fractions(values.hi) + as_fractions(values.lo)


def whole_numbers(rows, width, dtype="f8", order="C"):
    """Their products are exact in float64, in any order."""
    rng = np.random.default_rng(width)
    X, y = rng.integers(0, 9, (rows, width)).astype(dtype, order), rng.normal(size=rows).round()
    shift, scale = rng.integers(-3, 3, width + 2) * 1.0, 2.0 ** rng.integers(-2, 2, width + 2)
    shift[0], scale[0] = 0, 1
    Z = (np.column_stack([np.ones(rows), X, y]) - shift) * scale
    return X, y, (shift, scale), Z, rng.integers(1, 4, rows) * 1.0


def assert_products(columns, frame, Z, roots):
    assert (columns.gram(None, *frame).hi == Z.T @ Z).all()
    assert (columns.gram(roots, *frame).hi == Z.T * roots**2 @ Z).all()
    assert (columns.precise_gram(4 * roots, *frame, 0.5).hi == Z.T * roots @ Z).all()
    slopes = np.arange(2.0 * Z.shape[1]).reshape(2, -1) % 5
    found = columns.residual_products(*frame, slopes, roots, DD.zeros((2, 0)))
    assert (found.hi == slopes @ Z.T * roots @ Z).all()
    assert (columns.times(*frame, DD.of(slopes[0])).get() == Z @ slopes[0]).all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("width", [1, 14, 15, 45, 100, 127, 300])
def test_every_shape(width, order, real_gpu):
    for rows in (1, 37, 5001):
        X, y, frame, Z, roots = whole_numbers(rows, width, order=order)
        assert_products(GpuColumns(real_gpu.put(X), [real_gpu.put(y)]), frame, Z, roots)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "i4", "i2", "i1", "u1", "u4", "?"])
def test_every_type(dtype, real_gpu):
    X, y, frame, Z, roots = whole_numbers(3000, 5, dtype)
    assert_products(GpuColumns(real_gpu.put(X), [real_gpu.put(y)]), frame, Z, roots)


@pytest.mark.parametrize("is_on_host", [False, True])
def test_views_vectors_and_chosen_rows_in_runs(is_on_host, real_gpu, monkeypatch):
    monkeypatch.setattr(staging, "HOST_VALUES", 1)
    monkeypatch.setattr(staging, "GPU_VALUES", 1)
    X, y, frame, Z, roots = whole_numbers(9000, 6)
    X, y = (X, y) if is_on_host else map(real_gpu.put, (X, y))
    assert_products(GpuColumns(X[::-2], [y[::-2]]), frame, Z[::-2], roots[::-2])
    chosen = np.flatnonzero(roots > 1)
    columns = GpuColumns(X[:, :2], [X[:, 2], X[:, 3:], y], chosen)
    assert_products(columns, frame, Z[chosen], roots[chosen])


@pytest.mark.parametrize("capability, memory", [(7, 2**16), (8, 99 * 2**10)])
def test_the_instructions_and_tiles_of_older_gpus(capability, memory, real_gpu, monkeypatch):
    limits = kernels._limits(0)
    older = {"capability": capability, "block_memory": memory}
    older = limits | {name: min(value, limits[name]) for name, value in older.items()}
    monkeypatch.setattr(kernels, "_limits", lambda _: older)
    X, y, frame, Z, roots = whole_numbers(3001, 150)
    assert_products(GpuColumns(real_gpu.put(X), [real_gpu.put(y)]), frame, Z, roots)


@pytest.mark.parametrize("rows, width", [(128, 60), (30_000_001, 6), (2_000_001, 130)])
def test_worst_case_rounding(rows, width, real_gpu):
    """Equal values round the same way at every addition."""
    import cupy

    rng = np.random.default_rng(rows)
    row, shift = rng.uniform(1, 2, width), np.append(0, rng.uniform(-0.1, 0.1, width))
    z, ones = as_fractions([1, *row]) - as_fractions(shift), np.ones(width + 1)
    X = cupy.broadcast_to(cupy.asarray(row), (rows, width))
    columns, weights = GpuColumns(X[:, :-1], [X[:, -1]]), cupy.full(rows, 0.7)
    truth = np.outer(z, z) * Fraction(0.7) * rows
    fast = exact(columns.gram(weights, shift, ones)) / Fraction(0.7)
    assert abs(fast / truth - 1).max() < GRAM_ROUNDING
    precise = exact(columns.precise_gram(weights, shift, ones))
    assert abs(precise / truth - 1).max() < HIGH_ROUNDING / 4
    probed = exact(columns.residual_products(shift, ones, ones[None], weights, DD.zeros((1, 0))))
    assert abs(probed / truth.sum(axis=0) - 1).max() < HIGH_ROUNDING / 4


def test_subnormal_float32_is_not_flushed(real_gpu):
    X = real_gpu.put(np.full((4, 1), 2.0**-140, np.float32))
    found = GpuColumns(X, [X[:, 0]]).gram(None, np.zeros(3), np.array([1, 2.0**140, 2.0**140]))
    assert (found.hi == 4).all()
