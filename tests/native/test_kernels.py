"""The arithmetic that the error bounds rest on."""

import math
from fractions import Fraction

import numpy as np
import pytest

from lineal._native import gram, tiles
from lineal._native.doubledouble import DD, HIGH_ROUNDING, UNIT, two_product
from lineal._native.groups import Groups
from lineal._summary import fast

as_fractions = np.vectorize(Fraction, otypes=[object])


def exact(values):
    return as_fractions(values.hi) + as_fractions(values.lo)


def random_dd(rng, shape):
    sizes = 10 ** rng.uniform(-3, 3, shape)
    return two_product(rng.standard_normal(shape), sizes)


@pytest.mark.parametrize("length", [1, 7, 4096])
def test_sliced_products(length):
    rng = np.random.default_rng(length)
    a, b = random_dd(rng, (3, length)), random_dd(rng, (length, 2))
    a[0] = two_product(np.full(length, 1 - 2.0**-30), 1 - 2.0**-45)
    rows, columns = np.linalg.norm(a.hi, axis=1), np.linalg.norm(b.hi, axis=0)
    error = exact(a @ b) - exact(a) @ exact(b)
    assert (abs(error) < HIGH_ROUNDING / 8 * np.outer(rows, columns)).all()
    error = exact(a.gram()) - exact(a) @ exact(a).T
    assert (abs(error) < HIGH_ROUNDING / 8 * np.outer(rows, rows)).all()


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
def test_worst_case_rounding_of_the_float64_products(width):
    """Equal values round the same way at every addition."""
    row = np.random.default_rng(width).uniform(1, 2, width)
    matrix = np.tile(row, (8192, 1))
    truth = np.outer(as_fractions(row), as_fractions(row)) * 8192
    assert (abs(as_fractions(matrix.T @ matrix) / truth - 1) < fast._BLAS_ROUNDING).all()
    found = gram.gram(tiles.Columns(matrix, []), None, np.zeros(width + 1), np.ones(width + 1))
    assert (abs(exact(found[1:, 1:]) / truth - 1) < gram.GRAM_ROUNDING).all()


def test_division_and_roots():
    a, b = (random_dd(np.random.default_rng(seed), 50) for seed in (1, 2))
    assert (abs(exact(a / b) * exact(b) / exact(a) - 1) < 2.0**-102).all()
    square = a * a
    assert (abs(exact(DD.sqrt(square)) ** 2 / exact(square) - 1) < 2.0**-102).all()
