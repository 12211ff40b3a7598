"""NIST's certified linear regressions."""

import numpy as np
import pytest
from rational import digits
from support import REFERENCE, column, in_batches, reference_cases

import lineal


@pytest.mark.parametrize("arrival", ["at once", "small batches", "many files"])
@pytest.mark.parametrize("case", reference_cases("nist/certified.json"))
def test_certified_values(case, arrival, write):
    table = np.loadtxt(REFERENCE / "nist" / case["file"], delimiter=",", skiprows=1)
    y, X = table[:, 0], table[:, 1:]
    if case["degree"]:
        X = np.vander(X[:, 0], case["degree"] + 1, increasing=True)[:, 1:]
    data, target = X, y
    if arrival == "small batches":
        data, target = in_batches(X, y, [3, 1, 5]), None
    elif arrival == "many files":
        header = ",".join([*(f"x{j}" for j in range(X.shape[1])), "y"])
        data, target = [], "y"
        for number, pair in enumerate(in_batches(X, y, [3, 1, 5])):
            lines = [",".join(map(repr, row)) for row in np.column_stack(pair).tolist()]
            data.append(write("\n".join([header, *lines]), f"{number}.csv"))
    model = lineal.fit(data, target, intercept=case["intercept"])

    is_filip = case["file"] == "Filip.csv"
    estimates, stderr = column(model, "estimate"), column(model, "stderr")
    assert digits(estimates, case["float64_exact_coef"]) >= (12 if is_filip else 13)
    if float(case["residual_sd"]):
        assert digits(stderr, case["stderr"]) >= (7 if is_filip else 12)
        assert digits(model.to_dict()["r2"], case["r_squared"]) >= (7 if is_filip else 12)
    else:
        assert (stderr < 1e-12 * np.abs(estimates)).all()
