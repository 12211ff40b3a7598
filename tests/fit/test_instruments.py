import numpy as np
import pandas as pd
import pytest
from statsmodels.sandbox.regression.gmm import IV2SLS

import lineal


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 7)), columns=list("wzvsuef"))
    frame["g"], frame["c"] = rng.integers(5, size=600), rng.integers(40, size=600)
    frame["u"] = frame.u * (1 + frame.z.abs()) + rng.normal(size=40)[frame.c] * frame.v
    frame["p"] = frame.z + frame.v + frame.w + 0.2 * frame.u + frame.e
    frame["q"] = frame.s - frame.v + frame.e + frame.f
    frame["y"] = frame.p + frame.w + frame.g + frame.u
    return frame.assign(k=rng.uniform(0.5, 2, 600), one=1.0)


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("y ~ w + p:w | p ~ z", r'a control.*"\| p \+ w:p ~ z \+ z:w"'),
        ("y ~ I(p^2) | p ~ z", r"a control.* ~ z \+ I\(z\^2\)"),
        ("y ~ p | exp(p) ~ z", "a control"),
        ("y ~ w | p ~ z + p:w", "an instrument"),
    ],
)
def test_a_term_made_of_an_instrumented_one_is_not_exogenous(rows, formula, said):
    with pytest.raises(lineal.LinealError, match=f"is instrumented, so it cannot be {said}"):
        lineal.fit(rows, formula=formula)


@pytest.mark.parametrize(
    ("formula", "instruments"),
    [("y ~ w | p + p:w ~ z + z:w", ["z", "zw"]), ("y ~ w + p | p:w ~ z:w", ["p", "zw"])],
)
def test_an_interaction_can_be_instrumented(rows, formula, instruments):
    rows = rows.assign(pw=rows.p * rows.w, zw=rows.z * rows.w)
    expected = IV2SLS(rows.y, rows[["one", "w", "p", "pw"]], rows[["one", "w", *instruments]]).fit()
    np.testing.assert_allclose(lineal.fit(rows, formula=formula).coef, expected.params[1:])


@pytest.mark.parametrize("control", ["g", "C(g)", "exp(w)"])
def test_a_term_that_is_absorbed_too_names_both_readings(rows, control):
    with pytest.raises(lineal.LinealError, match=r"To absorb it.*instrumented ~ instruments"):
        lineal.fit(rows, formula=f"y ~ p + {control} | z + {control}")


def test_an_absorbed_column_may_be_in_an_interaction(rows):
    X = np.column_stack([rows.w, rows.w * rows.g, np.eye(5)[rows.g]])
    model = lineal.fit(rows, formula="y ~ w + w:g | g")
    np.testing.assert_allclose(model.coef, np.linalg.lstsq(X, rows.y)[0][:2])
