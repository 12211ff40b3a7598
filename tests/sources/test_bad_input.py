"""Bad input gets a message that names its cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import lineal

X = np.arange(12.0).reshape(6, 2) ** 2
Y = np.array([1.0, 3, 2, 5, 4, 9])
FRAME = pd.DataFrame({"size": X[:, 0], "kind": list("aabbab"), "y": Y})


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


CASES = {
    r'no column "sise"\. Nearest: "size"': (FRAME, "y", {"features": ["sise"]}),
    r'no column "q"\. Its columns are "size", "kind", "y"': (FRAME, "q", {}),
    '2 columns that match "y"': (FRAME.rename(columns={"size": "y"}), "y", {}),
    'target must be numeric, but "kind" holds text': (FRAME, "kind", {}),
    'row 2: "size" is numeric but holds "big"': (
        FRAME.assign(size=[1, 2, "big", 4, 5, 6]),
        "y",
        {},
    ),
    '"y" is the target': (FRAME, "y", {"features": ["y"]}),
    '"size" is among the features twice': (FRAME, "y", {"features": ["size", "SIZE"]}),
    "no usable features": (FRAME[["y"]], "y", {}),
    "same index in different orders": (FRAME[["size"]], FRAME.y[::-1], {}),
    'row 3: "x1" is infinite': (changed(X, (3, 1), -np.inf), Y, {}),
    'row 2: "y" is infinite': (changed(X, 2, np.nan), changed(Y, 2, np.inf), {}),
    "row 0: .*weights.* is infinite": (X, Y, {"weights": changed(Y, 0, np.inf)}),
    "row 4: .* negative weight -1": (X, Y, {"weights": changed(Y, 4, -1)}),
    'row 5: "y" is missing': (X, changed(Y, 5, np.nan), {"missing": "error"}),
    'X has 6 rows, but "y" has 5 values': (X, Y[:5], {}),
    "X has 6 rows, but .*weights.* has 7 values": (X, Y, {"weights": np.ones(7)}),
    "lengths of the columns differ": ({"a": [1, 2], "y": [1]}, "y", {}),
    "X has no rows": (X[:0], Y[:0], {}),
    "frame has no rows": (FRAME[:0], "y", {}),
    "iterator has no rows": (iter([]), None, {}),
    "no rows to fit, only 6 rows with missing values": (X * np.nan, Y, {}),
    "no rows to fit, only 6 rows of weight 0": (X, Y, {"weights": 0 * Y}),
    "Batch 1 does not have as many columns": ([(X, Y), (X[:, :1], Y)], None, {}),
    "target must be one column": (X, X.reshape(2, 3, 2), {}),
    "must have rows and columns": (X.reshape(2, 3, 2), Y, {}),
    "real numbers, but it is complex128": (X + 1j, Y, {}),
    "a single value": (None, Y, {}),
    "not a rectangular array": ([[1, 2], [3]], [1, 2], {}),
    'row 1, column 0 holds "x"': ([[1], ["x"]], [1, 2], {}),
    "is sparse, which only X may be": (X, scipy.sparse.csr_array(X), {}),
    "No target": (X, None, {}),
    "nowhere.csv: no such file": ("nowhere.csv", "y", {}),
    "no file matches": ("nowhere*.csv", "y", {}),
    "ridge must be": (X, Y, {"ridge": -1}),
    "does not go with ridge": (X, Y, {"ridge": 1, "se": "classical"}),
    "solver must be one of": (X, Y, {"solver": "magic"}),
    "threads must be": (X, Y, {"threads": 0}),
    "no weights were given": (X, Y, {"weight_kind": "frequency"}),
    "200,000 terms.* GB": (np.broadcast_to(0.0, (6, 200_000)), Y, {"solver": "exact"}),
}


@pytest.mark.parametrize("message", CASES)
def test_the_cause_is_named(message):
    data, target, options = CASES[message]
    with pytest.raises(lineal.LinealError, match=message) as caught:
        lineal.fit(data, target, **options)
    assert isinstance(caught.value, ValueError)


def test_infinity_deep_in_a_large_matrix(path):
    large = np.random.default_rng(0).normal(size=(300_000, 2))
    large[250_001, 1] = np.inf
    with pytest.raises(lineal.InputError, match='row 250,001: "x1" is infinite'):
        lineal.fit(large, np.ones(len(large)))


def test_masked_values_are_missing():
    model = lineal.fit(np.ma.masked_equal(X, 4.0), Y)
    assert model.to_dict()["n_missing"] == 1
