"""Each pass of gradient descent against plain NumPy on the standardised matrix."""

import pickle

import numpy as np
import pytest
import scipy.sparse

from lineal._native import library
from lineal._native.descent import (
    DescentRows,
    Pace,
    add_gradient,
    add_moments,
    descend,
    fill_weighted,
    sum_norms,
)

pytestmark = pytest.mark.usefixtures("level")
ROWS = 700
# The dense matrix, and the type of the sparse one's indices.
STORAGE = {
    "rows": (lambda X: X * 1.0, None),
    "columns": (lambda X: np.asfortranarray(X * 1.0), None),
    "float32 columns": (lambda X: np.asfortranarray(X, np.float32), None),
    "reversed bytes": (lambda X: X[::-1, ::-1].astype(np.uint8)[::-1, ::-1], None),
    "integers and sparse": (lambda X: X[:, :3], np.int32),
    "sparse": (lambda X: X[:, :0] * 1.0, np.int64),
}


class Problem:
    def __init__(self, storage, weighted):
        rng, (store, index) = np.random.default_rng(0), STORAGE[storage]
        dense, self.y = store(rng.integers(0, 9, (ROWS, 37))), rng.normal(size=ROWS)
        rest = rng.normal(size=(ROWS, 9 if index else 0))
        rest *= rng.random(rest.shape) < 0.2
        csr = scipy.sparse.csr_array(rest)
        indices = csr.indptr.astype(index) if index else (), csr.indices.astype(index)
        self.w = rng.uniform(0.5, 2, ROWS) if weighted else np.ones(ROWS)
        self.table = DescentRows(dense, *indices, csr.data, self.y, self.w if weighted else ())
        # A range, and then rows at random.
        self.order = np.concatenate([np.arange(5, 517), rng.permutation(ROWS)[:99]])
        X = np.column_stack([np.ones(ROWS), dense, rest, self.y])
        self.size, self.centre = X.shape[1] - 1, rng.normal(size=X.shape[1])
        self.centre[0] = self.centre[1 + dense.shape[1] : -1] = 0
        self.scale, self.theta = rng.uniform(0.01, 0.1, self.size), rng.normal(size=self.size)
        self.centred, self.w = (X - self.centre)[self.order], self.w[self.order]
        self.given = self.table, self.order, self.centre


@pytest.fixture(params=[(name, weighted) for name in STORAGE for weighted in (0, 1)], ids=str)
def problem(request, monkeypatch):
    # Every pass then takes several calls.
    monkeypatch.setattr(library, "_CALL_NANOSECONDS", 1)
    return Problem(*request.param)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_sums_over_rows(problem):
    p, d, w = problem, problem.centred, problem.w
    add_moments(*p.given, sums := np.zeros((3, p.size + 1)))
    assert_close(sums, [w @ d, w @ d**2, (w[:, None] * d**2).max(axis=0)])

    copied = pickle.loads(pickle.dumps(p.table))
    add_gradient(copied, *p.given[1:], p.theta, 0.5, sums := np.zeros(p.size + 1))
    residuals = d @ [*p.theta, -0.5]
    assert_close(sums, [*(w * residuals @ d[:, :-1]), w @ residuals**2])

    Z = d[:, :-1] * p.scale * np.sqrt(w)[:, None]
    fill_weighted(*p.given, p.scale, filled := np.zeros(Z.shape))
    assert_close(filled, Z)
    norms = (Z**2).sum(axis=1)
    assert_close(sum_norms(*p.given, p.scale), [norms.sum(), norms @ norms])


@pytest.mark.parametrize(
    "batch, is_capped, ridge", [(1, True, 0), (7, False, 0.01), (7, True, 1e-12)]
)
def test_steps(problem, batch, is_capped, ridge):
    p, count = problem, len(problem.order)
    steps = Pace(0.9 if batch == 1 else 0.2, batch, 5, 40, 1.0, 0.8, is_capped)
    penalty, drift = np.full(p.size, float(ridge)), np.sin(p.theta) * 1e-3 * bool(ridge)
    found = p.theta.copy(), np.zeros(p.size)
    descend(*p.given, p.scale, steps, penalty, drift, *found)

    Z, y = p.centred[:, :-1] * p.scale, p.centred[:, -1]
    theta, average, averaged = p.theta.copy(), np.zeros(p.size), steps.seen
    for step, first in enumerate(range(0, count, batch), start=1):
        rows, seen = slice(first, first + batch), steps.seen + min(first + batch, count)
        reach = steps.rate * steps.per_weight * p.w[rows] / (batch if is_capped else len(y[rows]))
        if is_capped:
            reach = np.minimum(reach, 1 / (Z[rows] ** 2).sum(axis=1))
        theta -= reach * (Z[rows] @ theta - y[rows]) @ Z[rows] + steps.rate * (
            penalty * theta + drift
        )
        if step % steps.period == 0 or first + batch >= count:
            average += (1 - (averaged / seen) ** 3) * (theta - average)
            averaged = seen
    assert_close(found, [theta, average])
