"""Kernels over the vectors of a table: their extremes, and the sum of their multiples."""

import numpy as np
import pytest

from lineal._native.dense import Columns, gram
from lineal._native.extremes import add_multiples, find_extremes, unknown_extremes

pytestmark = pytest.mark.usefixtures("level")


def vectors_of(rows, count):
    rng = np.random.default_rng(rows)
    kinds = ["f8", "f4", "i8", "i4", "i1"]
    return [rng.uniform(3 * at - 90, 100 - at, rows).astype(kinds[at % 5]) for at in range(count)]


@pytest.mark.parametrize("rows", [1, 7, 129, 1100])
@pytest.mark.parametrize(("count", "shares"), [(1, 1), (11, 1), (31, 1), (40, 3)])
def test_a_scan_and_the_cross_products_find_the_extremes(rows, count, shares):
    vectors = vectors_of(rows, count)
    expected = [[v.min() for v in vectors], [v.max() for v in vectors]]
    columns = Columns(np.empty((rows, 0)), vectors)
    np.testing.assert_array_equal(find_extremes(columns)[:2, :count], expected)
    columns.extremes = unknown_extremes(count)
    gram(columns, np.full(rows, 2.0), np.full(count + 1, 5.0), np.ones(count + 1), shares)
    np.testing.assert_array_equal(columns.extremes[:2, :count], expected)


def test_gaps_are_passed_over_and_a_third_value_is_noticed():
    two = np.resize([np.nan, -3.0, 4.0], 1201)
    three = np.append(two[:-1], 0.0)
    extremes = find_extremes(Columns(np.empty((1201, 0)), [two, three, two * np.nan]))
    expected = [[-3, -3, np.inf], [4, 4, -np.inf], [0, 1, 0]]
    np.testing.assert_array_equal(extremes[:, :3], expected)


@pytest.mark.parametrize("rows", [0, 3, 4100])
def test_multiples_are_added_as_numpy_adds_them(rows):
    vectors, slopes, sums = vectors_of(rows, 7), np.linspace(-1, 2, 7) / 3, np.ones(rows)
    lows, highs, _ = add_multiples(sums, vectors, slopes).extremes[:, :7]
    assert lows.tolist() == [vector.astype(float).min(initial=np.inf) for vector in vectors]
    assert highs.tolist() == [vector.astype(float).max(initial=-np.inf) for vector in vectors]
    products = (vector.astype(float) * slope for vector, slope in zip(vectors, slopes, strict=True))
    np.testing.assert_array_equal(sums, sum(products, np.ones(rows)))
