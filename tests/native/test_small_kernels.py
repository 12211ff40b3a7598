"""The kernels that spare a small fit its NumPy calls."""

import numpy as np
import pytest
import rational

from lineal._native.dense import Columns, choose_scaling
from lineal._native.doubledouble import DD
from lineal._native.quick import quick_solution


@pytest.mark.parametrize("step", [1, 7])
@pytest.mark.parametrize("chosen", [None, np.arange(99, 0, -2)], ids=["all", "some"])
def test_a_scaling_centres_and_bounds_its_sample(chosen, step, level):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (100, 7)) * [1, 1e-310, 1e-200, 2e307, 0, 0, 1] + [
        0,
        0,
        0,
        0,
        0,
        0.1,
        1e15,
    ]
    codes, rows = rng.integers(0, 9, 100), np.arange(100) if chosen is None else chosen
    roots = rng.uniform(0.1, 1, len(rows)) * 1e-170
    shift, exponent = choose_scaling(Columns(X, [codes], chosen), roots, step)
    sample, shares = np.column_stack([X, codes])[rows[::step]], (roots[::step] * 1e170) ** 2
    assert (shift[0], exponent[0], shift[5], shift[6]) == (0, 0, 0, 0.1)
    assert list(exponent[1:]) == list(np.frexp(np.abs(sample).max(axis=0))[1].clip(-1000))
    scaled, centre = np.ldexp(sample, -exponent[1:]), np.ldexp(shift, -exponent)[1:]
    mean = np.average(scaled, 0, shares)
    spread = np.sqrt(np.average((scaled - mean) ** 2, 0, shares))
    assert (np.abs(centre - mean) <= spread + 1e-15).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_no_scaling_suits_what_is_not_finite(bad, level):
    assert choose_scaling(Columns(np.array([[1.0], [bad], [2.0]]), []), None, 1) is None


@pytest.mark.parametrize("terms", [1, 9, 20])
def test_the_quick_solution(terms, level):
    rng = np.random.default_rng(terms)
    Z = np.column_stack([np.ones(60), rng.integers(-99, 99, (60, terms + 1))])
    offset, error = np.append(0.0, rng.integers(0, 9, terms + 1)), np.full(terms + 2, 1e-12)
    X, y = (Z + offset)[:, 1:-1], (Z + offset)[:, -1]
    found, answer = quick_solution(DD.of(Z.T @ Z), error, offset, 0 * error), rational.solve(X, y)
    np.testing.assert_allclose(found.estimates, [answer.intercept, *answer.coef], rtol=1e-14)
    sigma = found.residual / np.sqrt(59 - terms)
    np.testing.assert_allclose(found.deviations * sigma, answer.stderr, rtol=1e-12)
    correlation = np.atleast_2d(np.corrcoef(X.T))
    np.testing.assert_allclose(found.vif[1:], np.linalg.inv(correlation).diagonal())
    assert found.residual**2 + found.explained**2 == pytest.approx(60 * y.var())
    effects = np.abs(answer.coef) * X.std(axis=0) * np.sqrt(60)
    start = np.array([np.mean(Z[:, -1] - Z[:, 1:-1] @ answer.coef), *answer.coef, 1])
    assert (found.effect, found.stored) == pytest.approx(
        (effects.max(), np.linalg.norm(error * start)), 1e-9, 0
    )


def test_no_quick_solution_for_dependent_columns(level):
    assert quick_solution(DD.of(np.ones((3, 3))), *np.zeros((3, 3))) is None
