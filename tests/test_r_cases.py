"""Real data, against R's lm."""

import numpy as np
import pytest
from support import REFERENCE, column, reference_cases

import lineal

PER_TERM = ("stderr", "t", "p", "conf_low", "conf_high")
MEASURES = ("n", "n_missing", "df_resid", "rank", "sigma", "r2", "adj_r2", "f", "f_p")


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=1e-8)


@pytest.mark.parametrize(
    "case", [c for c in reference_cases("r/expected.json") if c.marks or c.values[0]["features"]]
)
def test_classical_results(case, path):
    file = REFERENCE / "r" / case["file"]
    options = {key: case[key] for key in ("features", "weights", "intercept")}
    model = lineal.fit(file, case["target"], **options)
    found = model.to_dict()
    names = [row["term"].replace("[", "").replace("]", "") for row in found["coefficients"]]
    assert names == case["terms"]
    assert_close(column(model, "estimate"), case["coef"])
    for key in PER_TERM:
        assert_close(column(model, key), case[key])
    for key in (*MEASURES, "loglik", "aic", "bic"):
        assert_close(found[key], case[key])
    assert_close(model.predict(file)[case["rows"]["index"]], case["rows"]["fitted"])
