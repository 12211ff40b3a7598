"""The compiled kernels on every layout, type and width. Small integers make every sum exact."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from lineal._native.doubledouble import DD
from lineal._native.gram import gram
from lineal._native.residuals import residual_products
from lineal._native.tiles import Columns


def among_nan(values):
    wider = np.pad(values.astype(float), ((0, 0), (3, 9)), constant_values=np.nan)
    return wider[:, 3:-9]


LAYOUTS = {
    "rows": lambda X: (X * 1.0, []),
    "columns": lambda X: (np.asfortranarray(X * 1.0), []),
    "a slice between NaN": lambda X: (among_nan(X), []),
    "every other value": lambda X: (np.repeat(X * 1.0, 2, 1)[:, ::2], []),
    "reversed": lambda X: (X[::-1].astype(float)[::-1], []),
    "float32": lambda X: (X.astype(np.float32), []),
    "int64": lambda X: (X, []),
    "vectors": lambda X: (X[:, :0], [c.astype("dfqibh"[j % 6]) for j, c in enumerate(X.T)]),
    "both": lambda X: (X[:, :5] * 1.0, list(X[:, 5:].T)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [1, 128, 2200])
def test_products(rows, layout):
    rng = np.random.default_rng(rows)
    for width in [*range(1, 36), 50, 101]:
        X, y = rng.integers(0, 9, (rows, width)), rng.integers(-9, 9, rows) * 1.0
        shift, scale = rng.integers(-3, 3, width + 2) * 1.0, 2.0 ** rng.integers(-2, 2, width + 2)
        shift[0], scale[0] = 0, 1
        matrix, vectors = LAYOUTS[layout](X)
        Z = (np.column_stack([np.ones(rows), X, y]) - shift) * scale
        for chosen in (None, np.flatnonzero(np.arange(rows) % 3 != 1)):
            columns, own = (
                Columns(matrix, [*vectors, y], chosen),
                Z if chosen is None else Z[chosen],
            )
            roots = rng.integers(1, 4, len(own)) * 1.0
            assert (gram(columns, None, shift, scale).hi == own.T @ own).all()
            assert (gram(columns, roots, shift, scale).hi == own.T * roots**2 @ own).all()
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
    found = gram(Columns(X, []), None, np.zeros(width + 1), np.ones(width + 1))
    assert (found.hi == Z.T @ Z).all()


@pytest.mark.parametrize("width", [4, 60])
@pytest.mark.parametrize("row", [0, 2500, 4999])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_one_bad_value_shows(value, row, width):
    X = np.ones((5000, width))
    X[row, -1] = value
    assert np.isnan(gram(Columns(X, []), None, np.zeros(width + 1), np.ones(width + 1)).hi).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_with_narrower_vectors_and_no_fused_multiply_add():
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "2200 or bad_value or bands"]
    done = subprocess.run(command, env=generic, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
