"""The compiled kernels on every layout, type and width. Small integers make every sum exact."""

import numpy as np
import pytest

from lineal._native import library
from lineal._native.dense import Columns, gram, precise_gram, residual_products
from lineal._native.doubledouble import DD

pytestmark = pytest.mark.usefixtures("level")


def among_nan(values):
    wider = np.pad(values.astype(float), ((0, 0), (3, 9)), constant_values=np.nan)
    return wider[:, 3:-9]


LAYOUTS = {
    "rows": lambda X: (X * 1.0, []),
    "columns": lambda X: (np.asfortranarray(X * 1.0), []),
    "a slice between NaN": lambda X: (among_nan(X), []),
    "every other value": lambda X: (np.repeat(X * 1.0, 2, 1)[:, ::2], []),
    "reversed": lambda X: (X[::-1].astype(float)[::-1], []),
    "one row, repeated": lambda X: (np.broadcast_to(X[0] * 1.0, X.shape), []),
    "float32": lambda X: (X.astype(np.float32), []),
    "int64": lambda X: (X, []),
    "vectors": lambda X: (X[:, :0], [c.astype("dfqibhB"[j % 7]) for j, c in enumerate(X.T)]),
    "both": lambda X: (X[:, :5] * 1.0, list(X[:, 5:].T)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [1, 128, 300])
def test_products(rows, layout):
    rng = np.random.default_rng(rows)
    for width in [*range(1, 36), 50, 101]:
        X, y = rng.integers(0, 9, (rows, width)), rng.integers(-9, 9, rows) * 1.0
        shift, scale = rng.integers(-3, 3, width + 2) * 1.0, 2.0 ** rng.integers(-2, 2, width + 2)
        shift[0], scale[0] = 0, 1
        matrix, vectors = LAYOUTS[layout](X)
        Z = (np.column_stack([np.ones(rows), matrix, *vectors, y]) - shift) * scale
        for chosen in (None, np.flatnonzero(np.arange(rows) % 3 != 1)):
            columns, own = (
                Columns(matrix, [*vectors, y], chosen),
                Z if chosen is None else Z[chosen],
            )
            roots = rng.integers(1, 4, len(own)) * 1.0
            assert (gram(columns, None, shift, scale).hi == own.T @ own).all()
            assert (gram(columns, roots, shift, scale).hi == own.T * roots**2 @ own).all()
            assert (precise_gram(columns, None, shift, scale).hi == own.T @ own).all()
            found = precise_gram(columns, 4 * roots**2, shift, scale, unit=0.5)
            assert (found.hi == own.T * roots**2 @ own).all()
            slopes, given = (
                rng.integers(-1, 2, (2, width + 2)) * 1.0,
                rng.integers(0, 3, (2, len(own))),
            )
            found = residual_products(
                columns, shift, scale, slopes, roots, residuals := DD.of(given)
            )
            assert (residuals.hi == given + slopes @ own.T).all()
            assert (found.hi == residuals.hi * roots @ own).all()
            found = residual_products(columns, shift, scale, slopes, 2.0, DD.zeros((2, 0)))
            assert (found.hi == 2 * slopes @ own.T @ own).all()


@pytest.mark.parametrize("width", [238, 239, 241, 263, 490])
def test_bands_of_panels(width):
    X = np.random.default_rng(width).integers(-9, 9, (301, width)) * 1.0
    Z = np.column_stack([np.ones(len(X)), X])
    for kernel in (gram, precise_gram):
        found = kernel(Columns(X, []), None, np.zeros(width + 1), np.ones(width + 1))
        assert (found.hi == Z.T @ Z).all()


@pytest.mark.parametrize("width", [4, 60])
@pytest.mark.parametrize("row", [0, 2500, 4999])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_one_bad_value_shows(value, row, width):
    X = np.ones((5000, width))
    X[row, -1] = value
    for kernel in (gram, precise_gram):
        found = kernel(Columns(X, []), None, np.zeros(width + 1), np.ones(width + 1))
        assert np.isnan(found.hi).all()


@pytest.mark.parametrize("width", [5, 40])
def test_returning_for_ctrl_c_changes_no_bit(width, monkeypatch):
    rng = np.random.default_rng(width)
    X, weights = rng.normal(size=(4500, width - 1)), rng.random(4500)
    columns, frame = Columns(X, []), (np.zeros(width), np.ones(width))

    def results():
        found = [kernel(columns, weights, *frame) for kernel in (gram, precise_gram)]
        found.append(residual_products(columns, *frame, frame[1][None], weights, DD.zeros((1, 0))))
        return [(total.hi.tolist(), total.lo.tolist()) for total in [*found, DD.of(X.T) @ X]]

    at_once = results()
    Z = np.column_stack([np.ones(len(X)), X])
    np.testing.assert_allclose(at_once[0][0], Z.T * weights**2 @ Z, atol=1e-10)
    monkeypatch.setattr(library, "_CALL_NANOSECONDS", 1)
    assert results() == at_once
