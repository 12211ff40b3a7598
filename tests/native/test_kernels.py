"""The arithmetic that the error bounds rest on."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

from lineal._design.block import Block
from lineal._native import library
from lineal._native.dense import GRAM_ROUNDING, Columns, gram, precise_gram, residual_products
from lineal._native.doubledouble import DD, HIGH_ROUNDING, UNIT, eliminate, two_product
from lineal._native.groups import Groups
from lineal._native.sparse import sparse_gram
from lineal._summary.blocks import summarise_fast, summarise_high

as_fractions = np.vectorize(Fraction, otypes=[object])


def exact(values):
    return as_fractions(values.hi) + as_fractions(values.lo)


def random_dd(rng, shape):
    sizes = 10 ** rng.uniform(-3, 3, shape)
    return two_product(rng.standard_normal(shape), sizes)


def assert_within(found, truth, share):
    """Of the product of the two columns' norms."""
    norms = np.sqrt(truth.diagonal().astype(float))
    assert (abs(exact(found) - truth) <= share * np.outer(norms, norms)).all()


@pytest.mark.parametrize("length", [1, 7, 1000])
def test_matrix_products(length, level):
    rng = np.random.default_rng(length)
    a, b = random_dd(rng, (3, length)), random_dd(rng, (length, 2))
    a[0] = two_product(np.full(length, 1 - 2.0**-30), 1 - 2.0**-45)
    rows, columns = np.linalg.norm(a.hi, axis=1), np.linalg.norm(b.hi, axis=0)
    error = exact(a @ b) - exact(a) @ exact(b)
    assert (abs(error) < HIGH_ROUNDING / 8 * np.outer(rows, columns)).all()
    error = exact(a @ a.T) - exact(a) @ exact(a).T
    assert (abs(error) < HIGH_ROUNDING / 8 * np.outer(rows, rows)).all()


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (9, 130, 17), (300, 5, 270), (9000, 2, 1)])
def test_matrix_products_of_any_shape_and_size(shape, level):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, shape[:2]), rng.integers(-9, 9, shape[:0:-1]).T[::-1]
    found = DD(a * 2.0**600, a * 2.0**530) @ (b * 2.0**-600)
    assert (found.hi == a @ b).all() and (found.lo == a @ b * 2.0**-70).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_precise_cross_products_and_residuals(weighted, level):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)) * 10 ** rng.uniform(-3, 3, (300, 4)) + [0, 1e9, 0, -3]
    weights = 10 ** rng.uniform(-6, 0, 300) if weighted else np.ones(300)
    shift, scale = np.array([0, 0.1, 1e9, -7.3, 1e-5]), 2.0 ** np.array([0, -9, 3, 0, 1])
    Z = (as_fractions(np.column_stack([np.ones(300), X])) - as_fractions(shift)) * as_fractions(
        scale
    )
    truth, columns = Z.T * as_fractions(weights) @ Z, Columns(X, [])
    found = precise_gram(columns, weights if weighted else None, shift, scale)
    assert_within(found, truth, HIGH_ROUNDING / 8)
    slopes, norms = rng.normal(size=(2, 5)), np.sqrt(truth.diagonal().astype(float))
    found = residual_products(columns, shift, scale, slopes, weights, DD.zeros((2, 0)))
    error = abs(exact(found) - as_fractions(slopes) @ truth)
    assert (error < HIGH_ROUNDING / 8 * np.outer(abs(slopes) @ norms, norms)).all()


@pytest.mark.parametrize("rows, width", [(8, 60), (128, 60), (300_001, 6)])
def test_worst_case_rounding_of_the_precise_products(rows, width, level):
    """Equal values round the same way at every addition."""
    rng = np.random.default_rng(rows)
    row, shift, weight = rng.uniform(1, 2, width), rng.uniform(-0.1, 0.1, width + 1), 0.7
    z = as_fractions([1, *row]) - as_fractions(shift)
    columns = Columns(np.broadcast_to(row, (rows, width)), [])
    found = precise_gram(columns, np.full(rows, weight), shift, np.ones(width + 1))
    assert_within(found, np.outer(z, z) * Fraction(weight) * rows, HIGH_ROUNDING / 4)


@pytest.mark.parametrize("size", [1, 12, 32])
def test_elimination(size, level):
    root = random_dd(np.random.default_rng(size), (size + 3, size + 5))
    given = (root.T @ root)[:size]
    rows = given.copy()
    assert eliminate(rows)
    upper, norms = np.triu(exact(rows)), np.linalg.norm(root.hi, axis=0)
    error = abs(upper[:, :size].T @ upper - exact(given))
    assert (error < HIGH_ROUNDING / 8 * np.outer(norms[:size], norms)).all()
    given[-1, size - 1] = -1.0
    assert not eliminate(given)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_cross_products(index, level, monkeypatch):
    monkeypatch.setattr(library, "_CALL_NANOSECONDS", 500)
    rng = np.random.default_rng(0)
    small = rng.normal(size=(60, 5)) * (rng.random((60, 5)) < 0.5)
    wide = rng.integers(1, 9, (60, 1100)) * (rng.random((60, 1100)) < 0.02) * 1.0
    for X, target, weights in (
        (small, random_dd(rng, 60), rng.random(60)),
        (wide, DD.of(wide[:, 0] + 1), np.arange(60.0)),
    ):
        matrix = scipy.sparse.csr_array(X)
        matrix.indptr, matrix.indices = matrix.indptr.astype(index), matrix.indices.astype(index)
        found = sparse_gram(matrix, matrix.data, target, weights)
        Z = np.column_stack([np.ones(60), X, target.hi])
        if X is wide:
            assert (found.hi == Z.T * weights @ Z).all()
        else:
            Z = np.column_stack([as_fractions(Z[:, :-1]), exact(target)])
            assert_within(found, Z.T * as_fractions(weights) @ Z, 68 * 2.0**-104)


@pytest.mark.parametrize("outlier, weight", [(3.0, 1.0), (1e250, 1.0), (1e6, 1e30)])
def test_a_row_that_the_sample_misses(outlier, weight):
    """It may set the scale, or with its weight the centre."""
    x, weights = np.sin(np.arange(1200.0)), np.ones(1200)
    x[2], weights[2] = outlier, weight
    rows, block = np.arange(0, 1200, 2), Block(x[:, None], [], [np.cos(x)], [], weights, None, None)
    summary = summarise_high(block, rows)
    Z = as_fractions(np.column_stack([np.ones(1200), x, np.cos(x)])[rows])
    Z = (Z - as_fractions(summary.shift)) / [Fraction(2) ** int(e) for e in summary.exponent]
    assert_within(summary.panel, Z.T * as_fractions(weights[rows]) @ Z, HIGH_ROUNDING)
    assert summary.panel.hi[0, 1] ** 2 < 0.9 * summary.diagonal[0] * summary.diagonal[1]
    x[4] = np.nan
    assert summarise_high(block, rows) is None and summarise_fast(block, rows) is None


def test_group_sums_are_accurate_for_each_group_on_its_own_scale():
    rng = np.random.default_rng(0)
    codes = rng.choice([2, 5, 70_000], 3000)
    values = random_dd(rng, 3000) * np.where(codes == 5, 1e-40, 1.0)
    groups = Groups(codes)
    for code, total in zip(groups.codes, exact(groups.sum(values)), strict=True):
        own = exact(values[codes == code])
        assert abs(total - own.sum()) < HIGH_ROUNDING / 8 * abs(own).sum()


def test_long_groups_are_summed_pairwise():
    total = Groups(np.zeros(10**6, int)).sum(np.full(10**6, 0.1)).hi[0]
    assert abs(total / math.fsum([0.1] * 10**6) - 1) < 40 * UNIT


@pytest.mark.parametrize("width", [2, 10, 40])
def test_worst_case_rounding_of_the_float64_products(width, level):
    """Equal values round the same way at every addition."""
    row = np.random.default_rng(width).uniform(1, 2, width)
    matrix = np.tile(row, (8192, 1))
    truth = np.outer(as_fractions(row), as_fractions(row)) * 8192
    found = gram(Columns(matrix, []), None, np.zeros(width + 1), np.ones(width + 1))
    assert (abs(exact(found[1:, 1:]) / truth - 1) < GRAM_ROUNDING).all()


def test_division_and_roots():
    a, b = (random_dd(np.random.default_rng(seed), 50) for seed in (1, 2))
    assert (abs(exact(a / b) * exact(b) / exact(a) - 1) < 2.0**-102).all()
    square = a * a
    assert (abs(exact(DD.sqrt(square)) ** 2 / exact(square) - 1) < 2.0**-102).all()
