"""Choosing a library, and what the wrappers refuse before a pointer crosses."""

import numpy as np
import pytest
import scipy.sparse

import lineal
from lineal._native import library
from lineal._native.codes import (
    count_codes,
    gathered,
    plain_sums_by_code,
    positions_of,
    sums_by_code,
)
from lineal._native.csv import parse_columns
from lineal._native.dense import Columns, choose_scaling, gram, precise_gram, residual_products
from lineal._native.descent import DescentRows, Pace, add_gradient, descend, fill_weighted
from lineal._native.doubledouble import DD, add_outer, add_scaled, eliminate
from lineal._native.quick import quick_solution
from lineal._native.triangles import Root

X, THREE, FOUR, ALL = np.ones((4, 2)), np.ones(3), np.ones(4), np.arange(4)
UNALIGNED = np.zeros(33, np.uint8)[1:].view(np.float64)
READ_ONLY = np.frombuffer(bytes(32))


def table(indptr=(), indices=(), target=FOUR):
    indptr, indices = np.array(indptr, np.int32), np.array(indices, np.int32)
    return DescentRows(X[:, : 0 if len(indptr) else 2], indptr, indices, indices * 1.0, target, ())


def gradient(rows, order=ALL, centre=FOUR, slopes=THREE, sums=None):
    add_gradient(rows, order, centre, slopes, 1.0, np.zeros(4) if sums is None else sums)


REFUSED = {
    "a short vector": lambda: Columns(X, [THREE]),
    "no matrix": lambda: Columns(FOUR, []),
    "a row beyond the end": lambda: Columns(X, [], np.array([4])),
    "a negative row": lambda: Columns(X, [], np.array([-1])),
    "a mask for rows": lambda: Columns(X, [], np.ones(4, bool)),
    "short roots": lambda: gram(Columns(X, []), THREE, THREE, THREE),
    "a long shift": lambda: precise_gram(Columns(X, []), None, FOUR, THREE),
    "short residuals": lambda: residual_products(
        Columns(X, []), THREE, THREE, THREE[None], 1.0, DD.zeros((1, 3))
    ),
    "no step": lambda: choose_scaling(Columns(X, []), None, 0),
    "sums of another size": lambda: quick_solution(DD.of(X), THREE, THREE, THREE),
    "unequal factors": lambda: DD.of(X) @ X,
    "unequal parts": lambda: DD(X, X.astype(np.float32)) @ X.T,
    "no square": lambda: eliminate(DD.of(X)),
    "strided rows": lambda: eliminate(DD.of(X).T),
    "a short target": lambda: table(target=THREE),
    "an order beyond the end": lambda: gradient(table(), order=ALL + 1),
    "too few parameters": lambda: gradient(table(), ALL, THREE, THREE[:2], np.zeros(3)),
    "float32 sums": lambda: gradient(table(), sums=np.zeros(4, np.float32)),
    "unaligned sums": lambda: gradient(table(), sums=UNALIGNED),
    "read-only sums": lambda: gradient(table(), sums=READ_ONLY),
    "a short output": lambda: fill_weighted(table(), ALL, FOUR, THREE, np.zeros((3, 3))),
    "no batch": lambda: descend(table(), ALL, FOUR, THREE, Pace(1, 0, 1, 0, 1, 1, 1), *[THREE] * 4),
    "a short indptr": lambda: table([0, 1], [0]),
    "a falling indptr": lambda: table([0, 9, 1, 1, 1], [0]),
    "a long indptr": lambda: table([0, 1, 1, 1, 2], [0]),
    "a large index": lambda: gradient(table([0, 1, 1, 1, 1], [2])),
    "a negative index": lambda: gradient(table([0, 1, 1, 1, 1], [-1])),
    "a column beyond the end": lambda: parse_columns(b"1,2\n", 1, 2, [(2, False)], ",", ".", []),
    "a code beyond the end": lambda: count_codes(ALL, 3),
    "a negative code": lambda: sums_by_code(Columns(X, []), THREE, THREE, -ALL, 4, None, False),
    "short codes": lambda: plain_sums_by_code(Columns(X, []), THREE, THREE, ALL[:3], 4, FOUR),
    "a short table": lambda: positions_of(
        Columns(X, []), THREE, THREE, THREE, [(ALL, None, THREE)]
    ),
    "a row to gather beyond the end": lambda: gathered([FOUR, THREE], ALL),
    "a short right side": lambda: Root.of(np.eye(4)).solve(X[:3]),
    "a short outer factor": lambda: add_outer(DD.of(X.copy()), DD.of(THREE), DD.of(THREE[:2])),
    "a short scale": lambda: add_scaled(DD.of(X.copy()), DD.of(X), THREE),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(case):
    with pytest.raises(ValueError, match=r"A kernel|damaged|cannot multiply"):
        REFUSED[case]()


def test_unaligned_and_swapped_input_is_copied():
    columns = Columns(X.astype(">f8"), [UNALIGNED])
    assert gram(columns, UNALIGNED + 1, FOUR * 0, FOUR).hi[0].tolist() == [4, 4, 4, 0]
    assert not (DD.of(X.T) @ UNALIGNED[:, None]).hi.any()
    gradient(table(), centre=UNALIGNED, slopes=UNALIGNED[:3])


def test_addresses_are_those_that_numpy_gives():
    for array in (X, X[::-1, 1:], READ_ONLY):
        assert library.address(array) == array.ctypes.data


@pytest.mark.parametrize("solver", ["cg", "sgd"])
def test_a_damaged_sparse_matrix(solver):
    matrix = scipy.sparse.csr_array(np.eye(4))
    matrix.indices[-1] = 10**9
    with pytest.raises(lineal.InputError, match="damaged"):
        lineal.fit(matrix, ALL, solver=solver, ridge=1.0)


def test_the_level_that_is_named_is_loaded(level):
    assert f"core-{level}." in library.core()._name


def test_a_level_that_the_machine_lacks(level, monkeypatch):
    for name in {"avx512", "avx2", "baseline", "neon", "mmx"} - set(library.levels()):
        monkeypatch.setenv("LINEAL_SIMD", name)
        with pytest.raises(lineal.LinealError, match=f"LINEAL_SIMD is '{name}'.*{level}"):
            lineal.fit(X, ALL, ridge=1.0)


def test_a_missing_library(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_FOLDER", tmp_path)
    with pytest.raises(lineal.LinealError, match="Install lineal again"):
        library._load.__wrapped__("baseline")
