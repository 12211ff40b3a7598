"""Least squares in exact rational arithmetic: the right answers for the tests."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass
class Answer:
    intercept: float
    coef: np.ndarray
    # The intercept's first, if there is one.
    stderr: np.ndarray
    sigma: float
    exact_coef: list
    spread: np.ndarray


def solve(X, y, weights=None, intercept=True, ridge=0.0, standardize=False):
    X = np.asarray(X, dtype=float).reshape(len(y), -1)
    columns = [_integers(column) for column in (np.ones(len(y)), *X.T, y)]
    w, w_unit = _integers(np.ones(len(y)) if weights is None else weights)
    weighted = [values * w for values, _ in columns]
    gram = [[None] * len(columns) for _ in columns]
    for i, (_, unit) in enumerate(columns):
        for j, (values, other_unit) in enumerate(columns[: i + 1]):
            gram[i][j] = gram[j][i] = int(weighted[i] @ values) * unit * other_unit * w_unit
    total = gram[0][0]
    variance = [gram[j][j] / total - (gram[0][j] / total) ** 2 for j in range(len(gram))]

    used = range(0 if intercept else 1, len(gram) - 1)
    matrix = np.array([[gram[i][j] for j in used] for i in used])
    for row, j in enumerate(used):
        if j:
            matrix[row, row] += total * Fraction(ridge) * (variance[j] if standardize else 1)
    inverted = inverse(matrix)
    beta = list(inverted @ [gram[i][-1] for i in used])
    vector = {**dict(zip(used, beta, strict=True)), len(gram) - 1: -1}
    rss = sum(a * b * gram[i][j] for i, a in vector.items() for j, b in vector.items())
    df = (len(y) if weights is None else int(np.count_nonzero(weights))) - len(beta)
    noise = rss / df if df else Fraction(0)
    slopes = beta[1:] if intercept else beta
    return Answer(
        float(beta[0]) if intercept else 0.0,
        np.array([float(slope) for slope in slopes]),
        np.array([root(noise * value) for value in inverted.diagonal()]),
        root(noise),
        slopes,
        np.array([root(value) for value in variance[1:-1]]),
    )


def inverse(matrix):
    size = len(matrix)
    rows = np.hstack([matrix, np.eye(size, dtype=int).astype(object)])
    for k in range(size):
        rows[k] /= rows[k, k]
        for i in range(size):
            if i != k:
                rows[i] -= rows[i, k] * rows[k]
    return rows[:, size:]


def slope_digits(coef, answer):
    """The quantity that `Model.digits` bounds from below."""
    spreads = [Fraction(spread) for spread in answer.spread]
    triples = list(zip(coef, answer.exact_coef, spreads, strict=True))
    error = max(abs(Fraction(found) - exact) * spread for found, exact, spread in triples)
    size = max(abs(exact) * spread for _, exact, spread in triples)
    return -math.log10(error / size) if error else math.inf


def digits(found, exact):
    """The fewest significant digits on which two lists agree."""
    found, exact = np.asarray(found, dtype=float), np.asarray(exact, dtype=float)
    error = np.max(np.abs(found - exact) / np.abs(exact))
    return -math.log10(error) if error else math.inf


def _integers(values):
    """Floats as Python integers times one power of two."""
    mantissa, exponent = np.frexp(np.asarray(values, dtype=float))
    lowest = int(exponent[mantissa != 0].min()) if mantissa.any() else 0
    whole = np.ldexp(mantissa, 53).astype(np.int64).astype(object)
    return whole << np.maximum(exponent - lowest, 0).astype(object), Fraction(2) ** (lowest - 53)


def root(value):
    if not value:
        return 0.0
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** half), half)
