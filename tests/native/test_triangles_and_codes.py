"""The float64 factorisation and the passes by code, beside NumPy and fractions."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

from lineal._engines.threads import side_by_side
from lineal._native import codes, stacks
from lineal._native.dense import Columns, gram
from lineal._native.descent import DescentRows, Krylov, conjugate_steps
from lineal._native.doubledouble import DD, add_outer, add_scaled
from lineal._native.effects import Band
from lineal._native.schur import SchurEntries, take_conjugate_step
from lineal._native.sparse import has_distinct_columns
from lineal._native.triangles import Root

exactly = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("size", [1, 7, 24, 57, 460])
def test_a_root_solves_as_numpy_does(size, level):
    rng = np.random.default_rng(size)
    X, added, right = (
        rng.normal(size=(2 * size, size)),
        rng.random(size),
        rng.normal(size=(size, 27)),
    )
    matrix, root = X.T @ X + np.diag(added), Root.of(X.T @ X, added)
    np.testing.assert_allclose(root.solve(right), np.linalg.solve(matrix, right), atol=1e-12)
    np.testing.assert_allclose(
        root.inverse(), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-12
    )
    matrix[-1, -1] = 0.0
    assert Root.of(matrix) is None


@pytest.mark.parametrize("rows", [100, 2100])
@pytest.mark.parametrize("width", [3, 31, 70])
def test_shares_of_the_products_change_no_bit(rows, width, level):
    X = np.random.default_rng(0).normal(size=(rows, width + 5))
    columns, frame = (
        Columns(X[:, :width], [X[:, width:]]),
        (np.zeros(width + 6), np.ones(width + 6)),
    )
    alone, shared = gram(columns, None, *frame), gram(columns, None, *frame, 3, side_by_side)
    assert (alone.hi == shared.hi).all() and (alone.lo == shared.lo).all()
    np.testing.assert_allclose(alone.hi[1:, 1:], X.T @ X, atol=1e-10)
    X[-1, -2] = np.inf
    assert np.isnan(gram(columns, None, *frame, 3).hi).all()


def test_the_steps_of_a_merge(level):
    rng = np.random.default_rng(0)
    a, b, more = (DD(v := rng.normal(size=s), v * 1e-17) for s in (11, 9, (11, 9)))
    total, scale = DD.zeros((11, 9)), 2.0 ** rng.integers(-9, 9, 11)
    add_outer(total, a, b)
    add_scaled(total, more, scale)
    found, a, b, more = (exactly(v.hi) + exactly(v.lo) for v in (total, a, b, more))
    expected = np.outer(a, b) + more * np.outer(exactly(scale), exactly(scale[:9]))
    assert np.abs(found / expected - 1).max() < 1e-28


@pytest.mark.parametrize("count", [5, 5000])
@pytest.mark.parametrize("width", [0, 3, 12])
def test_sums_by_code(width, count, level):
    rng = np.random.default_rng(width)
    X, own, factor = (
        rng.normal(7, 1, (300, width)),
        rng.integers(count - 5, count, 300),
        rng.random(300),
    )
    shift, scale = np.append(0, np.full(width, 7.1)), np.append(1, np.full(width, 0.25))
    terms = (exactly(np.column_stack([np.ones(300), X])) - exactly(shift)) * exactly(scale)
    expected = [
        exactly(factor[own == code]) @ terms[own == code] for code in range(count - 5, count)
    ]
    given = Columns(X, []), shift, scale, own, count, factor
    for precise, error in ((False, 1e-14), (True, 1e-28)):
        found = codes.sums_by_code(*given, precise)
        assert np.abs(exactly(found.hi[-5:]) + exactly(found.lo[-5:]) - expected).max() < error
        assert not found.hi[:-5].any()
    twice = codes.plain_sums_by_code(*given, codes.plain_sums_by_code(*given))
    np.testing.assert_allclose(np.roll(twice[-5:], 1, 1), 2 * np.array(expected, float), atol=1e-12)
    assert codes.count_codes(own, count).tolist() == np.bincount(own).tolist()


@pytest.mark.parametrize("shape", [(), (3,), (20,)])
def test_positions(shape, level):
    rng = np.random.default_rng(0)
    X, own, values = rng.normal(size=(300, 2)), rng.integers(0, 4, 300), rng.normal(size=300)
    right, first, second = (rng.normal(size=(rows, *shape)) for rows in (3, 4, 4))
    shift, scale, terms = [0, 1, 2], [1, 2, 4], [(own, None, first), (3 - own, values, second)]
    expected = (np.column_stack([np.ones(300), X]) - shift) * scale @ right + first[own]
    expected += (second[3 - own].T * values).T
    found = codes.positions_of(Columns(X, []), np.array(shift), np.array(scale), right, terms)
    np.testing.assert_allclose(found, (expected**2).sum(axis=1) if shape else expected)


def test_gathering_and_adding_by_codes(level):
    rng = np.random.default_rng(0)
    vectors = [rng.integers(99, size=50).astype(kind) for kind in ("f8", "f4", "i4", "i1")]
    rows, others = rng.integers(0, 50, 77), rng.integers(0, 3, 77)
    for found, vector in zip(codes.gathered(vectors, rows), vectors, strict=True):
        np.testing.assert_array_equal(found, vector[rows], strict=True)
    table, expected, columns = np.zeros((50, 6)), np.zeros((50, 6)), np.array([5, 0, 2])
    codes.add_by_codes(table, rows, columns, others, rows + 0.5)
    np.add.at(expected, (rows, columns[others]), rows + 0.5)
    assert table.tolist() == expected.tolist()


@pytest.mark.parametrize("kind", [np.int32, np.int64])
@pytest.mark.parametrize("mapper", [None, map, side_by_side])
def test_conjugate_steps_reach_the_ridge(mapper, kind, level):
    rng = np.random.default_rng(0)
    X, weights = (
        scipy.sparse.random_array((201, 30), density=0.2, format="csr", rng=rng),
        rng.random(201),
    )
    arrays = X.indptr.astype(kind), X.indices.astype(kind), X.data
    rows, used = DescentRows(np.empty((201, 0)), *arrays, weights, weights), np.arange(1, 201)
    Z, w = X.toarray()[1:], weights[1:]
    mean, gradient, theta = w @ Z / w.sum(), np.append(0, rng.normal(size=30)), np.zeros(31)
    curvature = 4 * (Z - mean).T * w @ (Z - mean) / w.sum() + 0.1 * np.eye(30)
    expected = np.linalg.solve(curvature, -gradient[1:])
    gain = -gradient[1:] @ expected / 2
    vectors = np.full(31, 2.0), np.append(0, 2 * mean), np.full(31, 0.1)
    gains = conjugate_steps(
        rows, used, Krylov(*vectors, w.sum(), 1e-12, 1), theta, gradient, gain + 1, 99, mapper
    )
    np.testing.assert_allclose(theta[1:], expected, atol=1e-10)
    assert (len(gains) < 40, gains.sum()) == (True, pytest.approx(gain))


def test_a_column_twice_in_a_row_is_found(level):
    for indices, is_distinct in (([2, 0, 0, 2], True), ([2, 0, 1, 1], False)):
        matrix = scipy.sparse.csr_array((np.ones(4), indices, [0, 2, 4]), (2, 3))
        assert has_distinct_columns(matrix) == is_distinct


@pytest.mark.parametrize("width", [2, 3, 5, 8, 13, 16, 17, 35])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_rows_stack_about_a_shift(width, is_weighted, level):
    rng = np.random.default_rng(width)
    rows, groups = rng.integers(-9, 9, (300, width - 1)).astype(float), rng.integers(-1, 4, 300)
    weights, shift = rng.integers(1, 4, 300) if is_weighted else None, np.arange(float(width))
    records = stacks.new_stack(4, width)
    stacks.stack_rows(records, Columns(rows[:, 1:], [rows[:, 0]]), groups, weights, shift)
    moved = np.column_stack([np.ones(300), rows[:, 1:], rows[:, 0]]) - shift
    for group, record in enumerate(records):
        factors = (groups == group) * (weights if is_weighted else 1)
        np.testing.assert_array_equal(
            record[stacks.record_places(width)], moved.T * factors @ moved
        )


@pytest.mark.parametrize("sizes", [[30], [5], [30, 4], [3, 4], [25, 20, 5, 3]], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_schur_complement_off_its_diagonal(sizes, is_weighted, level):
    rng, offsets = np.random.default_rng(0), np.cumsum([0, *sizes])
    groups, *levels = (rng.integers(size, size=200).astype(np.int32) for size in (60, *sizes))
    levels[0][groups < 20] = 1
    weights = rng.uniform(0.5, 2, 200) if is_weighted else None
    chunks = [([groups, *levels], weights)]
    band = Band.of(0, np.bincount(groups, minlength=60), offsets, chunks, is_weighted)
    few = np.flatnonzero(np.repeat(np.array(sizes) < 10, sizes))
    entries = SchurEntries(band.size, few, 2000, 10**6)
    assert entries.add(band)
    rows, columns, values = entries.above_diagonal()
    matrix = np.zeros((band.size, band.size))
    matrix[rows, columns] = matrix[columns, rows] = values
    matrix[:, few] = entries.border[:, : len(few)]
    matrix[few] = entries.border[:, : len(few)].T
    root = np.sqrt(weights if is_weighted else np.ones(200))[:, None]
    dummies = np.hstack([np.eye(size)[one] for size, one in zip(sizes, levels, strict=True)]) * root
    first = np.eye(60)[groups] * root
    swept = dummies - first @ np.linalg.lstsq(first, dummies)[0]
    is_off = ~np.eye(band.size, dtype=bool)
    np.testing.assert_allclose(matrix[is_off], (swept.T @ swept)[is_off], atol=1e-12)
    assert SchurEntries(band.size, few, 3, 10**6).add(band) == (max(sizes) < 10)


def test_conjugate_steps_solve_each_column_that_is_not_done(level):
    rng = np.random.default_rng(0)
    matrix = (half := rng.normal(size=(12, 6))).T @ half
    sums, inverse = rng.normal(size=(6, 8)), 1 / matrix.diagonal()
    state = np.zeros((6, 8)), sums.copy(), sums * inverse[:, None]
    squares = (sums * state[2]).sum(axis=0) * (np.arange(8) < 3)
    for _ in range(6):
        squares = take_conjugate_step(state, matrix @ state[2], inverse, squares)[1]
        squares[3:] = 0
    np.testing.assert_allclose(state[0][:, :3], np.linalg.solve(matrix, sums[:, :3]), 1e-8)
    assert not state[0][:, 3:].any()
