import numpy as np
import pytest
from scipy import special

from lineal._inference.distributions import f_tail, t_beyond, t_tails

DEGREES = [0.5, 1, 2, 3, 7.25, 30, 199, 201, 1e4, 1e7, 1e10, 1e13, 1e80]


@pytest.mark.parametrize("df", DEGREES)
def test_t(df):
    sizes = [0, *np.geomspace(1e-6, 1e8, 150), *np.linspace(0.9, 1.1, 21), np.inf]
    found = [t_tails(-float(t), df) for t in sizes]
    np.testing.assert_allclose(found, 2 * special.stdtr(df, -np.array(sizes)), 1e-10, 1e-290)
    for tails in (0.9, 0.5, 0.05, 1e-3, 1e-12):
        assert t_beyond(tails, df) == pytest.approx(-special.stdtrit(df, tails / 2), rel=1e-11)


@pytest.mark.parametrize("df_model", [1, 2, 5, 300, 20_000])
@pytest.mark.parametrize("df", DEGREES[:-4])
def test_f(df, df_model):
    sizes = [0, *np.geomspace(1e-4, 1e6, 100), *np.linspace(0.9, 1.1, 21), np.inf]
    found = [f_tail(float(f), df_model, df) for f in sizes]
    np.testing.assert_allclose(found, special.fdtrc(df_model, df, sizes), 1e-9, 1e-250)


def test_what_is_undefined():
    undefined = [
        t_tails(np.nan, 3),
        t_tails(1, 0),
        t_tails(np.inf, 0),
        t_beyond(0.05, 0),
        f_tail(1, 0, 5),
    ]
    assert np.isnan(undefined).all()
